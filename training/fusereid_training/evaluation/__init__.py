"""Scoring a bundle. It needs no torch."""
