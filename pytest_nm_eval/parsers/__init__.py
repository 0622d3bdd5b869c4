"""Reading what other programs write: answers, SARIF, diffs."""
