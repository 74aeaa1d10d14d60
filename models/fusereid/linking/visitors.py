"""Telling visitors from stray fragments, such as a box on a signpost or on half a person."""

import numpy as np

from fusereid.linking.corrections import Rules
from fusereid.linking.roll import Roll
from fusereid.model.features import Integers

ENOUGH_CROPS, ENOUGH_SHARE = 5, 0.25
"""A visitor has this many crops, or this share of what is usual here: on some sites everyone has one."""


def visitors(roll: Roll, rules: Rules) -> Integers:
    """The identities that count, in order. One that a user has labelled or put together always does."""
    ids, sizes = np.unique(roll.identities[roll.identities != 0], return_counts=True)
    usual = np.quantile(sizes, 0.5, method="inverted_cdf", weights=sizes) if len(ids) else 0
    together = roll.links_of(rules.flat[0][0])[1]
    labelled = roll.identities[roll.headers["person"] != 0]
    vouched = np.isin(ids, np.concatenate([labelled, together]))
    return ids[(sizes >= min(ENOUGH_CROPS, ENOUGH_SHARE * usual)) | vouched]
