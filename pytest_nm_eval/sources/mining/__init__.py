"""Finding the bugs that a history fixed, and the changes that brought them.

claims (which commits) -> sites (what they repair) -> origin (who wrote that) -> blame (how surely)
-> miner (a proposal), or question and opinion (a model's word on it) -> keeping (into the corpus)
"""
