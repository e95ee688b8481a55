"""The learner's process, and the daemon's hold on it."""
