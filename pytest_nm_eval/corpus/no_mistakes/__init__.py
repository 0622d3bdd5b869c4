"""The records of no-mistakes that a captured case holds, and that tool's home."""
