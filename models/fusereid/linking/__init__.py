"""From crops to sightings to identities, with no labels. `docs/linking.md` explains the method."""
