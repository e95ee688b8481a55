"""What running a model needs. Only `devices` loads torch."""
