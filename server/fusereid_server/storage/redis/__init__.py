"""A gallery in Redis 8, on one node or a cluster."""
