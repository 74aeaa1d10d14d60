"""The back end for several servers: Redis 8 vector sets, on one node or a cluster."""
