"""The shapes in which review tools print their findings."""
