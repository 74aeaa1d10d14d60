"""Self-training on a site's unlabelled crops."""
