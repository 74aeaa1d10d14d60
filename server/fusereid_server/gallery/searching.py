"""A query, one way: embed → shortlist → candidates → ranking → probability → reply."""

import threading
from collections.abc import Sequence

import numpy as np

from fusereid.model.features import Floats
from fusereid.schemas import Comparison, GroupBy, Match, Matches, QueryOptions
from fusereid.search.alignment import alignment_path
from fusereid.search.candidates import UNKNOWN, Candidates
from fusereid.search.ranking import part_cosines
from fusereid.search.site import SAMPLE, SHORTLIST, Query, Ranked, Site
from fusereid_server.embedding.model import Model, Picture
from fusereid_server.faults import Invalid
from fusereid_server.storage.crops import UNLABELLED, Headers
from fusereid_server.storage.selection import CROPS_PER_GROUP, Selection, groups, selection_of
from fusereid_server.storage.state import Space
from fusereid_server.storage.store import Store, Vectors

SITE_TURNOVER, URGENT_TURNOVER = 0.05, 0.5
"""The site is looked at again once this share of the gallery has changed: in the background, or by a query itself."""
SMALL = 500
"""A gallery up to this size is looked at again after any change."""


class Searcher:
    """One model, its space, and what it makes of the site."""

    def __init__(self, store: Store, space: Space, model: Model, camera_correction: bool) -> None:
        self.store, self.space, self.model, self._camera_correction = store, space, model, camera_correction
        self._site: tuple[Site | None, int] = None, 0
        self._looking = threading.Lock()

    def query(self, pictures: Sequence[Picture], options: QueryOptions) -> Matches:
        if options.min_probability is not None and self.model.manifest.calibration is None:
            raise Invalid("min_probability needs a calibrated model, and this one has no calibration")
        site, wanted, by = self.site(), selection_of(options), options.group_by
        count = max(SHORTLIST, options.top_k * (CROPS_PER_GROUP if by else 1))
        query = site.ask(self.model.embed(pictures, urgent=True))
        headers, ranked = self._rank(site, query, count, wanted, by)
        nearby = self._rank(site, query)[1] if wanted or by else ranked
        if options.expand:
            headers, ranked = self._rank(site, site.expand(ranked, options.expand), count, wanted, by)
        results = self._matches(headers[ranked.ranking.order], _distances(site, ranked, nearby), options)
        return Matches(model=self.space.fingerprint, results=results)

    def compare(self, pictures: Sequence[Picture]) -> Comparison:
        """What a query with the first crop would say of the second."""
        site, features = self.site(), self.model.embed(pictures, urgent=True)
        query = site.ask(features[:1])
        ranked = site.rank(query, Candidates.bare(features[1:].as_stored()))
        return Comparison(
            model=self.space.fingerprint,
            path=[list(cell) for cell in alignment_path(part_cosines(query.features, ranked.corrected)[0].T)],
            **{name: column.item() for name, column in _distances(site, ranked, self._rank(site, query)[1]).items()},
        )

    def site(self, turnover: float = URGENT_TURNOVER) -> Site:
        census = self.store.census()

        def current() -> Site | None:
            site, changes = self._site
            return site if abs(census.changes - changes) <= turnover * max(0, census.crops - SMALL) else None

        if (site := current()) is None:
            with self._looking:
                if (site := current()) is None:
                    sample = self._candidates(self.store.vectors(self.space, self.store.sample(SAMPLE)))
                    site = Site.fit(self.model.manifest, census.crops, sample, None, self._camera_correction)
                    self._site = site, census.changes
        return site

    def keep_up(self) -> None:
        if self._site[0] is not None:
            self.site(SITE_TURNOVER)

    def _rank(
        self, site: Site, query: Query, count: int = SHORTLIST, wanted: Selection = (), by: GroupBy | None = None
    ) -> tuple[Headers, Ranked]:
        shortlist = self.store.nearest(self.space, query.probe, count, wanted, by)
        return shortlist.headers, site.rank(query, self._candidates(shortlist))

    def _candidates(self, vectors: Vectors) -> Candidates:
        headers = vectors.headers
        tracks = np.where(headers["track"] == UNLABELLED, UNKNOWN, groups(headers, "track"))
        return Candidates(
            self.space.unpack(vectors.codes), headers["camera"], headers["captured_at"], tracks, headers["person"]
        )

    def _matches(self, headers: Headers, columns: dict[str, Floats], options: QueryOptions) -> list[Match]:
        """Both are in the ranking's order."""
        if not options.rerank:
            columns["distance"] = columns["global_distance"]
        places = np.argsort(columns["distance"], kind="stable")
        if options.min_probability is not None:
            places = places[columns["match_probability"][places] >= options.min_probability]
        if options.group_by:
            places = places[np.sort(np.unique(groups(headers, options.group_by, places), return_index=True)[1])]
        places = places[: options.top_k]
        records = self.store.records(headers[places])
        values = zip(*(column[places].tolist() for column in (headers["row"], *columns.values())), strict=True)
        return [
            Match.model_validate(vars(records[row]) | dict(zip(columns, numbers, strict=True)))
            for row, *numbers in values
            if row in records
        ]


def _distances(site: Site, ranked: Ranked, nearby: Ranked) -> dict[str, Floats]:
    """The fields of `Distances`, for each place in a ranking."""
    columns = {name: getattr(ranked.ranking, name) for name in ("distance", "global_distance", "local_distance")}
    chances = site.probability(ranked, nearby)
    return columns if chances is None else columns | {"match_probability": chances}
