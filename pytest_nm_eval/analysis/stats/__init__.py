"""Pure numbers: the paired test, and intervals."""
