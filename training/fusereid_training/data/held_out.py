"""People kept out of training, on whom the ranking weight and the probabilities are fitted."""

import numpy as np
from numpy.typing import NDArray

from fusereid_training.evaluation.metrics import Labels

FEWEST, MOST = 10, 150


def hold_out(labels: Labels, share: float, seed: int) -> NDArray[np.bool_]:
    """Mark the crops of a random share of the people seen by two cameras; none, if that is too few."""
    people = np.unique(labels.people[labels.matchable(labels)])
    count = min(MOST, max(FEWEST, round(share * len(people)))) if share and len(people) >= 4 * FEWEST else 0
    return np.isin(labels.people, np.random.default_rng(seed).permutation(people)[:count])
