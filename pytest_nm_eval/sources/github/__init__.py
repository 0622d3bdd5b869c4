"""Cases, proposals and bots' reviews from GitHub's pull requests."""
