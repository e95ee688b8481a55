"""From images or foreign weights to a trained network."""
