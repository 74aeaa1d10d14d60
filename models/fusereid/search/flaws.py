"""Signs that two crops are alike for some other reason than the person in them. They need only the two crops.

A person's head, chest and legs differ. Darkness, glare, coloured light or noise lie on all of them, and so make a
crop's own parts alike, whatever kind of flaw it is. A desk or a caption does the opposite: it makes some parts of two
crops match far better than the rest.
"""

import numpy as np

from fusereid.model.features import Features, Floats, unit

SAMENESS, UNEVENNESS = 0.85, 0.5
"""What each sign adds to a distance, as a share of that to a stranger."""
MISSING = 0.12
"""Likewise for a query that has no colour or is half hidden: strangers differ less in what is left."""
MOST_CREDIT = 0.03
"""A crop whose parts differ more than is usual gains no more than this."""
EVEN, MOST_UNEVEN = 0.1, 0.17
"""How much the cosines of matching parts vary between two views of one person: usually, and in all but one of ten.

Beyond that, the excess counts in full as well.
"""


def sameness(parts: Floats) -> Floats:
    """For each crop, the mean cosine between two of its own parts. It is zero for a model with one part."""
    count, total = parts.shape[1], np.einsum("npd->nd", parts)
    if count == 1:
        return np.zeros(len(parts), np.float32)
    cosines: Floats = (np.einsum("nd,nd->n", total, total) - count) / (count * (count - 1))
    return cosines


def usual_sameness(stand_ins: Features) -> float:
    """That of ordinary crops. The stand-ins' mean is taken out, because being drawn is a flaw that they share."""
    return float(sameness(unit(stand_ins.parts - stand_ins.parts.mean(0))).mean())


def spoilage(crops: Features, usual: float) -> Floats:
    """About 0 for an ordinary crop, 0.5 for one that is ruined, and 1 if its parts are all the same."""
    return np.maximum((sameness(crops.parts) - usual) / max(1 - usual, 1e-3), -MOST_CREDIT)


def doubt(query: Features, results: Features, usual: float, fullness: float = 1) -> Floats:
    """For each result, the share of a stranger's distance that flaws may have taken off its own."""
    spoilt = (spoilage(query, usual) + spoilage(results, usual)) / 2
    uneven = np.einsum("npd,pd->np", results.parts, query.parts[0]).std(1)
    shared = UNEVENNESS * np.maximum(uneven - EVEN, 0) + np.maximum(uneven - MOST_UNEVEN, 0)
    share: Floats = SAMENESS * spoilt + shared + MISSING * (1 - fullness)
    return share
