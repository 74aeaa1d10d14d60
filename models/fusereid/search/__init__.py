"""From a shortlist to a ranked answer, one step to a file."""
