"""Whether a run is worse than its baseline or under its floors. Pure."""
