"""Finding the bugs that a history fixed, and the changes that brought them.

fixes (which commits) -> sites (what they repair) -> origin (who wrote that) -> miner (a proposal)
"""
