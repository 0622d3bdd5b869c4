"""Keeping the answer out of a reviewer's reach, with bubblewrap or Landlock."""
