"""A query from end to end: shortlist → aligned re-rank → probability."""

import numpy as np

from fusereid.bundle import Manifest
from fusereid.features import Features, Floats, unit
from fusereid.ranking import Ranking, rank
from fusereid.schemas import Match, QueryOptions
from fusereid_server.gallery.catalog import Catalog, groups
from fusereid_server.gallery.shortlist import CROPS_PER_GROUP, Shortlister
from fusereid_server.gallery.store import Store
from fusereid_server.refusals import invalid

SHORTLIST = 100
"""Crops re-ranked for a query, unless it asks for more."""


def search(
    store: Store, shortlister: Shortlister, manifest: Manifest, crops: Features, options: QueryOptions
) -> list[Match]:
    if options.min_probability is not None and manifest.calibration is None:
        raise invalid("min_probability needs a calibrated model, and this bundle has no calibration")
    query = crops.pooled().as_stored()
    count = max(SHORTLIST, options.top_k * (CROPS_PER_GROUP if options.group_by else 1))
    slots, rows = shortlister.nearest(query.embeddings[0], count, options, options.group_by)
    entries, parts = store.vectors(slots)
    ranking = rank(query, Features(unit(entries["embedding"]), unit(parts)), manifest.aligned_weight)
    columns = distance_columns(query, ranking, manifest, shortlister.catalog)
    if not options.rerank:
        columns["distance"] = ranking.global_distance

    places = np.argsort(columns["distance"], kind="stable")
    # A crop erased since the shortlist was drawn has left its slot empty, or to another.
    places = places[(entries["row"] == rows)[ranking.order[places]]]
    if options.min_probability is not None:
        places = places[columns["match_probability"][places] >= options.min_probability]
    if options.group_by:
        group = groups(entries, options.group_by, ranking.order[places])
        places = places[np.sort(np.unique(group, return_index=True)[1])]
    places = places[: options.top_k]

    chosen = rows[ranking.order[places]]
    records = store.records(chosen)
    values = zip(chosen.tolist(), *(column[places].tolist() for column in columns.values()), strict=True)
    return [
        Match.model_validate(vars(records[row]) | dict(zip(columns, numbers, strict=True)))
        for row, *numbers in values
        if row in records
    ]


def distance_columns(query: Features, ranking: Ranking, manifest: Manifest, catalog: Catalog) -> dict[str, Floats]:
    """The fields of `Distances`, for each place in a ranking."""
    columns = {
        "distance": ranking.distance,
        "global_distance": ranking.global_distance,
        "local_distance": ranking.local_distance,
    }
    if manifest.calibration is not None:
        strangers = catalog.sample_distances(query.embeddings[0])
        columns["match_probability"] = manifest.calibration.probability(ranking.distance, catalog.count, strangers)
    return columns
