"""Which frames are new, and which condition they show."""
