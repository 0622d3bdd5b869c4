"""Records that the other layers pass to each other. Nothing here does I/O."""
