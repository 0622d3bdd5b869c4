"""The questions that `nm-eval adjudicate` asks, and what a person's answers do to the labels."""
