"""The default back end: a folder with SQLite as the record and faiss as the index."""
