"""The edgetailor daemon and its command line."""
