"""Where reviews and scores are kept: the store and ledgers."""
