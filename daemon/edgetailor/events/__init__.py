"""Events: their store, their snapshots, and the alerts that tell of them."""
