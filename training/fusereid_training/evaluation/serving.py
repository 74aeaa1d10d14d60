"""The server's default ranking and its identities, over features held in memory. It needs no torch."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fusereid.datasets.crop import Crop
from fusereid.linking.context import Context
from fusereid.linking.linker import Linker, Links
from fusereid.linking.roll import HEADER, Headers, Roll
from fusereid.linking.travel import Spans
from fusereid.linking.visitors import visitors
from fusereid.model.features import Features, Floats, Integers
from fusereid.search.candidates import Candidates
from fusereid.search.site import SHORTLIST
from fusereid_training.evaluation.metrics import NOBODY, Labels, b_cubed
from fusereid_training.evaluation.searching import LabelledGallery


class Circumstances(NamedTuple):
    """What a site knows of its crops besides their cameras."""

    times: NDArray[np.float64]
    """NaN where there is none."""
    tracks: Integers
    """Zero where there is none."""

    @classmethod
    def of(cls, crops: list[Crop]) -> Self:
        tracks = np.unique(["", *(crop.track or "" for crop in crops)], return_inverse=True)[1][1:]
        return cls(np.array([crop.time.timestamp() if crop.time else np.nan for crop in crops]), tracks)

    def at(self, rows: Integers) -> Circumstances:
        return Circumstances(self.times[rows], self.tracks[rows])


@dataclass(frozen=True)
class LinkedGallery:
    """Linking is told the cameras, times and tracks, and never the people."""

    gallery: LabelledGallery
    linker: Linker

    @classmethod
    def of(cls, gallery: LabelledGallery, known: Circumstances, stand_ins: Features) -> Self:
        headers, features = np.zeros(len(known.times), HEADER), gallery.crops.features
        headers["row"], headers["track"] = np.arange(1, len(headers) + 1), known.tracks
        # Crops that have no time arrive far apart, or a track at once, so that their order says nothing.
        headers["added_at"] = -1000.0 * np.where(known.tracks, known.tracks + len(headers), headers["row"])
        headers["captured_at"] = np.where(np.isnan(known.times), headers["added_at"], known.times)
        headers["camera"] = gallery.labels.cameras + 1

        def read(some: Headers) -> tuple[Integers, Features]:
            return some["row"], features[some["row"] - 1]

        linker = Linker(Links(Roll.of(headers)), read, lambda: gallery.site, stand_ins, relink=True)
        while linker.work():
            pass
        return cls(gallery, linker)

    def search(self, crops: Features, top_k: int, camera: int, time: float = np.nan) -> tuple[Integers, Floats | None]:
        """The whole gallery, best first, and the probabilities of the first few. The camera counts only with a time."""
        site, roll, stored = self.gallery.site, self.linker.links.roll, self.gallery.crops
        assert self.linker.recent is not None
        seen = None if np.isnan(time) else Spans(np.array([camera + 1]), np.array([time]), np.array([time]))
        query, context = site.ask(crops), Context.of(self.linker.recent, crops, seen)
        nearest = np.argsort(-(stored.features.embeddings @ query.probe.vector))
        rows = np.union1d(nearest[: max(SHORTLIST, top_k)], context.leads(roll, top_k)["row"] - 1)
        ranked = site.rank(
            query, Candidates(stored.features[rows], stored.cameras[rows], roll.sightings[rows], 0 * rows)
        )
        distances, chances = context.judge(site, ranked)
        order = distances.argsort(kind="stable")
        best, rest = rows[ranked.ranking.order[order]], nearest[~np.isin(nearest, rows)]
        ranking = np.concatenate([best, rest])
        return ranking, None if chances is None else chances[order]

    def figures(self) -> dict[str, float]:
        roll, rules = self.linker.links.roll, self.linker.links.rules
        return linking_figures(self.gallery.labels, roll.sightings, roll.identities, len(visitors(roll, rules)))


def linking_figures(labels: Labels, sightings: Integers, identities: Integers, counted: int) -> dict[str, float]:
    precision, recall = b_cubed(identities, labels.people)
    return {
        "B-cubed F1": round(2 * precision * recall / (precision + recall), 1),
        "precision": round(precision, 1),
        "recall": round(recall, 1),
        "sighting purity": round(b_cubed(sightings, labels.people)[0], 1),
        "people counted": counted,
        "people": len(set(labels.people.tolist()) - {NOBODY}),
    }
