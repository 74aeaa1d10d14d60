"""Stored crops, and search over them, on either back end."""
