"""Uploaded bytes to features."""
