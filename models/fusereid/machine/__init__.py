"""Files, cores and the allocator."""
