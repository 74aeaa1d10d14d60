"""What both back ends do, and the query that they share: shortlist → aligned re-rank → probability."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from fusereid.model.bundle import Manifest
from fusereid.model.features import Codes, Features, Floats, Integers, unit
from fusereid.schemas import Comparison, Filter, GroupBy, Labelling, Match, Page, QueryOptions, Record, Stats
from fusereid.search.alignment import alignment_path
from fusereid.search.candidates import UNKNOWN, Candidates
from fusereid.search.ranking import part_cosines
from fusereid.search.site import SAMPLE, SHORTLIST, Ranked, Site
from fusereid_server.gallery.crops import Stored, Upload
from fusereid_server.gallery.entries import UNLABELLED, Entries
from fusereid_server.gallery.selection import CROPS_PER_GROUP, groups
from fusereid_server.refusals import invalid

Erased = Callable[[int], None] | None
"""Hears how many crops an erasure removed, even if it then fails."""
SITE_TURNOVER, URGENT_TURNOVER = 0.05, 0.5
"""The site is looked at again once this share of the gallery has changed: in the background, or by a query itself."""
SMALL = 500
"""A gallery up to this size is looked at again after any change."""


class Shortlist(NamedTuple):
    entries: Entries
    parts: Codes
    records: Callable[[Integers], Sequence[Record | None]]
    """By position. None for a crop that has been erased since."""

    def candidates(self) -> Candidates:
        entries = self.entries
        tracks = np.where(entries["track"] == UNLABELLED, UNKNOWN, groups(entries, "track"))
        features = Features(unit(entries["embedding"]), unit(self.parts))
        return Candidates(features, entries["camera"], entries["captured_at"], tracks, entries["person"])


class Census(NamedTuple):
    crops: int
    changes: int
    """Grows by one for each crop that is added or erased."""


class Gallery(ABC):
    def __init__(self, manifest: Manifest, camera_correction: bool) -> None:
        self.manifest, self._camera_correction = manifest, camera_correction
        self.stand_ins: Features | None = None
        """Set by whoever runs the model, before the first query."""
        self._site: tuple[Site | None, int] = None, 0
        self._looking = threading.Lock()

    def __len__(self) -> int:
        return self.census().crops

    def query(self, crops: Features, options: QueryOptions, legibility: float = 1) -> list[Match]:
        if options.min_probability is not None and self.manifest.calibration is None:
            raise invalid("min_probability needs a calibrated model, and this one has no calibration")
        site = self.site()
        count = max(SHORTLIST, options.top_k * (CROPS_PER_GROUP if options.group_by else 1))
        query = site.ask(crops, legibility)
        shortlist = self.shortlist(query.probe, count, options, options.group_by)
        ranked = site.rank(query, shortlist.candidates())
        if options.expand:
            query = site.expand(ranked, options.expand)
            shortlist = self.shortlist(query.probe, count, options, options.group_by)
            ranked = site.rank(query, shortlist.candidates())
        columns, order = _distance_columns(site, ranked), ranked.ranking.order
        if not options.rerank:
            columns["distance"] = columns["global_distance"]
        places = np.argsort(columns["distance"], kind="stable")
        if options.min_probability is not None:
            places = places[columns["match_probability"][places] >= options.min_probability]
        if options.group_by:
            group = groups(shortlist.entries, options.group_by, order[places])
            places = places[np.sort(np.unique(group, return_index=True)[1])]
        places = places[: options.top_k]
        values = zip(shortlist.records(order[places]), *(c[places].tolist() for c in columns.values()), strict=True)
        return [
            Match.model_validate(vars(record) | dict(zip(columns, numbers, strict=True)))
            for record, *numbers in values
            if record is not None
        ]

    def compare(self, first: Features, second: Features, legibility: float = 1) -> Comparison:
        """What a query with the first crop would say of the second."""
        site = self.site()
        query = site.ask(first, legibility)
        ranked = site.rank(query, Candidates.bare(second.as_stored()))
        return Comparison(
            model=self.manifest.fingerprint,
            path=[list(cell) for cell in alignment_path(part_cosines(query.features, ranked.corrected)[0].T)],
            **{name: column.item() for name, column in _distance_columns(site, ranked).items()},
        )

    def site(self, turnover: float = URGENT_TURNOVER) -> Site:
        census = self.census()

        def current() -> Site | None:
            site, changes = self._site
            return site if abs(census.changes - changes) <= turnover * max(0, census.crops - SMALL) else None

        if (site := current()) is None:
            with self._looking:
                if (site := current()) is None:
                    sample = self.sample(SAMPLE).candidates()
                    site = Site.fit(self.manifest, census.crops, sample, self.stand_ins, self._camera_correction)
                    self._site = site, census.changes
        return site

    def keep_up(self) -> None:
        """Background work, called every second."""
        if self._site[0] is not None:
            self.site(SITE_TURNOVER)

    @abstractmethod
    def census(self) -> Census: ...

    @abstractmethod
    def sample(self, count: int) -> Shortlist:
        """Up to `count` crops, spread evenly over the gallery."""

    @abstractmethod
    def shortlist(self, probe: Floats, count: int, wanted: Filter, by: GroupBy | None) -> Shortlist:
        """The crops inside a filter whose embeddings are nearest."""

    @abstractmethod
    def add(self, uploads: Sequence[Upload], features: Features) -> list[Record]:
        """Store all or none. An upload that repeats an earlier one with the same id gets that one's record."""

    @abstractmethod
    def get(self, crop_id: str) -> Stored: ...

    @abstractmethod
    def page(self, wanted: Filter, after: int, limit: int) -> Page:
        """Records in order of arrival. `after` is a row, so adding and erasing do not shift later pages."""

    @abstractmethod
    def stats(self) -> Stats: ...

    @abstractmethod
    def relabel(self, crop_id: str, changes: Labelling) -> Record: ...

    @abstractmethod
    def erase_one(self, crop_id: str, erased: Erased = None) -> None: ...

    @abstractmethod
    def erase(self, wanted: Filter, erased: Erased = None) -> int: ...

    @abstractmethod
    def expire(self, before: float, erased: Erased = None) -> int: ...

    @abstractmethod
    def index_in_use(self) -> tuple[Literal["exact", "ivf", "redis"], Literal["cpu", "cuda"]]: ...

    @abstractmethod
    def close(self) -> None: ...


def tally(batches: Iterable[int], erased: Erased) -> int:
    count = 0
    try:
        for removed in batches:
            count += removed
    finally:
        if erased is not None and count:
            erased(count)
    return count


def _distance_columns(site: Site, ranked: Ranked) -> dict[str, Floats]:
    """The fields of `Distances`, for each place in a ranking."""
    columns = {name: getattr(ranked.ranking, name) for name in ("distance", "global_distance", "local_distance")}
    chances = site.probability(ranked)
    return columns if chances is None else columns | {"match_probability": chances}
