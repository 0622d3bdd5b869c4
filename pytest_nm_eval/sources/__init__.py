"""The ways in which cases come into a corpus."""
