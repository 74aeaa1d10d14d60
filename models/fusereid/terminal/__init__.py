"""The command's entry, and what it shows."""
