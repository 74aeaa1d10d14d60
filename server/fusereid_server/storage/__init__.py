"""Storing crops and shortlisting them. A back end decides nothing."""
