"""The numbers by which v4 turns evidence into a probability, and a probability into a match."""

from typing import NamedTuple


class Weights(NamedTuple):
    """What each piece of evidence adds to the log-odds."""

    cosine: float
    coverage: float
    rival: float
    base: float
    like_a_yes: float
    like_a_no: float


# As benchmarks/grading_fit.py prints them.
FITTED = Weights(cosine=14.1, coverage=5.7, rival=-5.1, base=-5.6, like_a_yes=9.3, like_a_no=-5.4)

# These are set, not fitted, since the judged reviews have no places, keywords or diffs.
AT_LEAST_BY_A_RULE = 0.97
AT_LEAST_IN_THE_RIGHT_PLACE = 0.1
AT_MOST_IF_UNSOUND = 0.4

# A pair can match from here on. For true probabilities, the best bar for F1 is half that F1.
LIKELY = 0.45
# It is doubtful between these two, matched or not.
POSSIBLE, SURE = 0.05, 0.95
