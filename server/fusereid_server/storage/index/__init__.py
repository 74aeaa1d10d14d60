"""Filtering and shortlisting in memory, with faiss, for a store that cannot do so itself."""
