"""Cases on disk: reading, writing, object pools and sets."""
