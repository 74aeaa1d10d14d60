"""Crops on disk: folders, tables and benchmark layouts."""
