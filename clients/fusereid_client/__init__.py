"""Talking to a fusereid server."""
