"""A served gallery's sightings and identities: keeping them up, storing them, reading them and correcting them."""
