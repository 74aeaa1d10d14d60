"""Learning from a site's unlabelled cameras."""
