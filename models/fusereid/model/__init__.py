"""Running a model: bundles, decoding, the embedder and its features."""
