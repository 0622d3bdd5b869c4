"""`nm-eval mine`: finds the bugs that a history fixed, and the changes that brought them."""
