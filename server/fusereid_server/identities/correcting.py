"""Merging, splitting and rejecting. Each returns the id of the identity that came of it."""

import numpy as np

from fusereid.linking.corrections import Correction
from fusereid.linking.roll import Roll
from fusereid.model.features import Integers
from fusereid.schemas import Choice
from fusereid_server.faults import Contradiction, Invalid, NotFound
from fusereid_server.identities.journeys import crops_of, identity_of
from fusereid_server.identities.linking import Linking
from fusereid_server.storage.crops import id_hash


def merge(linking: Linking, identity_id: str, choice: Choice) -> str:
    own, chosen = crops_of(linking, identity_id), _chosen(linking, choice)
    chosen = (roll := linking.roll)[
        np.isin(roll.rows, chosen.rows) | np.isin(roll.sightings, chosen.sightings[chosen.sightings != 0])
    ]
    if len(set(own.headers["person"]).union(chosen.headers["person"]) - {0}) > 1:
        raise Contradiction("they have different person_ids, so they cannot be one person; change a label first")
    linking.correct(Correction("merge", np.union1d(own.rows, chosen.rows)))
    return identity_of(linking, own.rows)


def split(linking: Linking, identity_id: str, choice: Choice) -> str:
    own, chosen = crops_of(linking, identity_id), _chosen(linking, choice)
    if not np.isin(chosen.rows, own.rows).all():
        raise Invalid(f"only what is in identity {identity_id} can be split off from it")
    linking.correct(Correction("split", chosen.rows, _rest(own, chosen)))
    return identity_of(linking, chosen.rows)


def reject(linking: Linking, identity_id: str, choice: Choice) -> str:
    own, chosen = crops_of(linking, identity_id), _chosen(linking, choice)
    linking.correct(Correction("reject", chosen.rows, rest := _rest(own, chosen)))
    return identity_of(linking, rest)


def _chosen(linking: Linking, choice: Choice) -> Roll:
    roll, found = linking.roll, np.zeros(len(linking.roll), bool)
    for kind, ids, column in (
        ("identity", choice.identities, roll.identities),
        ("sighting", choice.sightings, roll.sightings),
    ):
        found |= (here := np.isin(column, numbers := np.array(ids, np.int64)))
        for unknown in np.setdiff1d(numbers, column[here]):
            raise NotFound(kind, str(unknown))
    for crop_id in choice.crops:
        if not len(places := roll.find(linking.store.find([id_hash(crop_id)])["row"])[0]):
            raise NotFound("crop", crop_id)
        found[places] = True
    if not found.any():
        raise Invalid("give identities, sightings or crops")
    return roll[found]


def _rest(own: Roll, chosen: Roll) -> Integers:
    if not len(rest := np.setdiff1d(own.rows, chosen.rows)):
        raise Invalid("that is the whole identity; leave at least one crop in it")
    return rest
