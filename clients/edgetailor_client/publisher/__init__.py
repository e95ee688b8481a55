"""Sends a camera, a stream, a video or a folder to the daemon."""
