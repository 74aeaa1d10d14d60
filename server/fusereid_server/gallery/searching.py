"""A query, one way: embed → shortlist → candidates → ranking → context → probability → reply."""

import threading
from collections.abc import Sequence
from functools import partial

import numpy as np

from fusereid.linking.context import Context
from fusereid.linking.merging import NONE
from fusereid.linking.recent import EXEMPLARS
from fusereid.linking.roll import Roll, tracks_of
from fusereid.linking.travel import Spans
from fusereid.model.features import Floats, Integers
from fusereid.schemas import MAX_TOP_K, Comparison, Match, Matches, QueryOptions
from fusereid.search.alignment import alignment_path
from fusereid.search.candidates import Candidates
from fusereid.search.legibility import Legibility
from fusereid.search.ranking import part_cosines
from fusereid.search.site import SAMPLE, SHORTLIST, Query, Ranked, Site, spread_over
from fusereid_server.embedding.model import Model, Picture
from fusereid_server.faults import Invalid, NotFound
from fusereid_server.identities.journeys import crops_of
from fusereid_server.identities.linking import Linking, ids_of
from fusereid_server.storage.crops import Headers, camera_key, headers_now, id_hash
from fusereid_server.storage.selection import CROPS_PER_GROUP, Mask, Selection, groups, inside
from fusereid_server.storage.state import Space
from fusereid_server.storage.store import Store, Vectors

SITE_TURNOVER, URGENT_TURNOVER = 0.05, 0.5
"""The site is looked at again once this share of the gallery has changed: in the background, or by a query itself."""
SMALL = 500
"""A gallery up to this size is looked at again after any change."""
_OF_EACH_IDENTITY = {None: 0, "sighting": MAX_TOP_K, "track": MAX_TOP_K, "identity": 2, "person": 2}
"""How many leads a grouped answer can use."""
_reckoning = threading.Lock()
"""Ranking is many small NumPy calls. Threads that make them at once spend more on passing the GIL than they gain."""


class Searcher:
    """One model, its space, and what it makes of the site."""

    def __init__(self, store: Store, space: Space, model: Model, linking: Linking, camera_correction: bool) -> None:
        self.store, self.space, self.model, self._camera_correction = store, space, model, camera_correction
        self._linking = linking
        self._site: tuple[Site | None, int] = None, 0
        self._looking, self._asked = threading.Lock(), False

    def query(self, pictures: Sequence[Picture], options: QueryOptions) -> Matches:
        if options.min_probability is not None and self.model.manifest.calibration is None:
            raise Invalid("min_probability needs a calibrated model, and this one has no calibration")
        if options.group_by in ("sighting", "identity"):
            self._linking.require()
        self._linking.refresh()
        pictures, seen, rejected = self._subject(pictures, options)
        self._asked = True
        site, wanted, (features, legibility) = self.site(), self._linking.selection(options), self.model.study(pictures)
        # The links add nothing to the model alone, but for the leads that a grouped answer needs.
        recent = self._linking.recent(self.space) if options.rerank or options.group_by else None
        context, leads = None, None
        if recent:
            within = partial(inside, wanted=wanted) if wanted else None
            with _reckoning:
                context = Context.of(recent, features, seen)
                leads = context.leads(self._linking.roll, options.top_k, within, _OF_EACH_IDENTITY[options.group_by])
        rank = partial(self._rank, site, options, wanted, leads)
        headers, ranked = rank(site.ask(features, max(legibility)))
        if options.expand:
            headers, ranked = rank(site.expand(ranked, options.expand))
        with _reckoning:
            columns = _distances(site, ranked, context if options.rerank else None)
        headers = headers[ranked.ranking.order]
        return Matches(
            model=self.space.fingerprint,
            results=self._matches(headers, columns, ~np.isin(headers["row"], rejected), options, wanted),
        )

    def compare(self, pictures: Sequence[Picture]) -> Comparison:
        """What the model says of two crops, with the cameras' looks taken out."""
        self._linking.refresh()
        site, (features, legibility) = self.site(), self.model.study(pictures)
        query = site.ask(features[:1], Legibility(*map(min, *legibility, strict=True)))
        ranked = site.rank(query, Candidates.bare(features[1:].as_stored()))
        return Comparison(
            model=self.space.fingerprint,
            path=[list(cell) for cell in alignment_path(part_cosines(query.features, ranked.corrected)[0].T)],
            **{name: column.item() for name, column in _distances(site, ranked, None).items()},
        )

    def site(self, turnover: float = URGENT_TURNOVER) -> Site:
        census = self.store.census()

        def current() -> Site | None:
            site, changes = self._site
            return site if abs(census.changes - changes) <= turnover * max(0, census.crops - SMALL) else None

        if (site := current()) is None:
            with self._looking:
                if (site := current()) is None:
                    sample = self.store.vectors(self.space, self.store.sample(SAMPLE))
                    crops = self._candidates(sample, tracks_of(sample.headers))
                    site = Site.fit(
                        self.model.manifest, census.crops, crops, self.model.stand_ins, self._camera_correction
                    )
                    self._site = site, census.changes
        return site

    def keep_up(self) -> None:
        if self._asked:
            self.site(SITE_TURNOVER)

    def best_pictures(self, crops: Roll) -> list[Picture]:
        """A few that stand for these crops: the best of their largest sightings."""
        rows = crops.rows[spread_over(len(crops), EXEMPLARS)]
        if (recent := self._linking.recent(self.space)) is not None:
            facts = recent.facts[recent.slots_of(np.unique(crops.sightings))]
            best = facts["exemplars"][np.argsort(-facts["crops"], kind="stable")].T.ravel()
            rows = best[best != 0][:EXEMPLARS] if best.any() else rows
        return [Picture(crop.image) for crop in self.store.crops(crops.headers[crops.find(rows)[0]]).values()]

    def _subject(
        self, pictures: Sequence[Picture], options: QueryOptions
    ) -> tuple[Sequence[Picture], Spans | None, Integers]:
        """What a query is of: its pictures, where and when they were taken, and the rows that users said are not it."""
        if sum(map(bool, (pictures, options.crop_id, options.like_identity))) != 1:
            raise Invalid("give one of image, crop_id and like_identity")
        camera = camera_key(options.camera_id) if options.camera_id else 0
        time, roll, own = options.captured_at and options.captured_at.timestamp(), self._linking.roll, NONE
        if options.like_identity:
            pictures, own = self.best_pictures(crops := crops_of(self._linking, options.like_identity)), crops.rows
        elif options.crop_id:
            headers = self.store.find([id_hash(options.crop_id)])
            pictures = [Picture(crop.image) for crop in self.store.crops(headers).values()]
            for place in roll.find(headers["row"])[0]:
                camera = camera or int(roll.headers["camera"][place])
                time = time or (float(roll.headers["captured_at"][place]) if roll.timed[place] else None)
                own = roll.rows[roll.identities == roll.identities[place]] if roll.identities[place] else own
        if not pictures:
            raise NotFound(
                *(("crop", options.crop_id) if options.crop_id else ("identity", str(options.like_identity)))
            )
        seen = Spans(np.array([camera]), np.array([time]), np.array([time])) if time else None
        return pictures, seen, self._linking.links.rules.apart_from(own)

    def _rank(
        self, site: Site, options: QueryOptions, wanted: Selection, leads: Headers | None, query: Query
    ) -> tuple[Headers, Ranked]:
        by = options.group_by if options.group_by in ("track", "person") else None
        count = max(SHORTLIST, options.top_k * (CROPS_PER_GROUP if options.group_by else 1))
        found = self.store.nearest(self.space, query.probe, count, wanted, by)
        if leads is not None and len(leads := leads[~np.isin(leads["row"], found.headers["row"])]):
            more = self.store.vectors(self.space, leads)
            found = Vectors(np.concatenate([found.headers, more.headers]), np.concatenate([found.codes, more.codes]))
        with _reckoning:
            sightings = self._linking.roll.links_of(found.headers["row"])[0]
            return found.headers, site.rank(query, self._candidates(found, sightings))

    def _candidates(self, vectors: Vectors, sightings: Integers) -> Candidates:
        headers = vectors.headers
        return Candidates(self.space.unpack(vectors.codes), headers["camera"], sightings, headers["person"])

    def _matches(
        self, headers: Headers, columns: dict[str, Floats], kept: Mask, options: QueryOptions, wanted: Selection
    ) -> list[Match]:
        """All three are in the same order."""
        if not options.rerank:
            columns["distance"] = columns["global_distance"]
        if options.min_probability is not None:
            kept = kept & (columns["match_probability"] >= options.min_probability)
        places = np.argsort(columns["distance"], kind="stable")
        places, links = places[kept[places]], self._linking.roll.links_of(headers["row"])
        if options.group_by in ("track", "person"):
            places = places[np.sort(np.unique(groups(headers, options.group_by, places), return_index=True)[1])]
        elif options.group_by:  # A crop that is yet to be linked stands alone.
            group = np.where(links[1], links[options.group_by == "identity"], -headers["row"])
            places = places[np.sort(np.unique(group[places], return_index=True)[1])]
        places = places[: options.top_k]
        records = self.store.records(headers[places])
        if wanted:  # A lead was chosen by the labels that linking last saw.
            now = headers_now(headers[places], records)
            records = {row: records[row] for row in now["row"][inside(now, wanted)].tolist()}
        values = zip(*(each[places].tolist() for each in (headers["row"], *links, *columns.values())), strict=True)
        return [
            Match.model_validate(vars(records[row]) | ids_of(*rest[:2]) | dict(zip(columns, rest[2:], strict=True)))
            for row, *rest in values
            if row in records
        ]


def _distances(site: Site, ranked: Ranked, context: Context | None) -> dict[str, Floats]:
    """The fields of `Distances`, for each place in the model's own ranking."""
    ranking = ranked.ranking
    distance, chances = context.judge(site, ranked) if context else (ranking.distance, site.probability(ranked))
    columns = {
        "distance": distance,
        "global_distance": ranking.global_distance,
        "local_distance": ranking.local_distance,
    }
    return columns if chances is None else columns | {"match_probability": chances}
