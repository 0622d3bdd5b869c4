"""Pure numbers: the permutation test, differences and intervals."""
