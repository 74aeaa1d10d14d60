"""The gallery: SQLite is the record, and everything in memory is rebuilt from it."""
