"""Trying a model on crops: whether it can be used at all, how well it does, and how fast."""

import time
from typing import NamedTuple

import numpy as np
import onnx

from fusereid.errors import FusereidError
from fusereid.model.embedder import Embedder
from fusereid.model.features import Floats, Integers, unit
from fusereid.model.imaging import Pixels
from fusereid.model.importing.original import Original
from fusereid.model.importing.wrapping import wrappings

CHECKED_BATCHES = (1, 2, 3, 10)
LEAST_SPREAD = 1e-4
MOST_ERROR = 0.02
"""As a distance between unit vectors: a cosine of 0.9998, which leaves room for a model in fp16."""
FEWEST_SCORED = 32


class Sample(NamedTuple):
    pixels: Pixels
    people: Integers
    """A crop without a label is a person of its own."""
    drawn: bool = False

    @property
    def matches(self) -> np.ndarray:
        """[crop, crop]: whether they are two crops of one person."""
        return np.asarray((self.people[:, None] == self.people) & ~np.eye(len(self.people), dtype=bool))

    @property
    def labelled(self) -> bool:
        return bool(self.matches.any(1).sum() >= FEWEST_SCORED)

    def score(self, embeddings: Floats) -> float:
        """R-precision, in percent: how many of a crop's R matches are among the R crops nearest to it."""
        cosines, matches = np.nan_to_num(embeddings @ embeddings.T), self.matches
        np.fill_diagonal(cosines, -np.inf)
        places = (-cosines).argsort(1).argsort(1)
        return float(100 * (matches & (places < matches.sum(1, keepdims=True))).sum() / matches.sum())


def checked_wrapping(original: Original, pixels: Pixels) -> onnx.ModelProto:
    """The fastest wrapping that gives what the original gives, in batches of any size."""
    pixels = pixels[np.linspace(0, len(pixels) - 1, sum(CHECKED_BATCHES)).astype(int)]
    expected = _usable_vectors(original, pixels)
    # A mix-up of crops must show even in a model whose vectors all lie close together.
    allowed = min(MOST_ERROR, _spread(expected[0]) / 10)
    for model in wrappings(original):
        try:
            embedder = Embedder(model.SerializeToString(), "float", imported=True)
            runs = [embedder.run(batch, alone=True) for batch in np.split(pixels, np.cumsum(CHECKED_BATCHES)[:-1])]
            found = np.concatenate([run.embeddings[:, None] for run in runs]), np.concatenate([r.parts for r in runs])
        except Exception as error:
            cause = f"it fails once it is wrapped: {error}"
            continue
        pairs = zip(found, expected, strict=False)
        if all(a.shape == b.shape and (np.linalg.norm(a - b, axis=-1) <= allowed)[b.any(-1)].all() for a, b in pairs):
            return model
        cause = "a crop's vector changes from run to run, or with the rest of its batch. Export it in evaluation mode"
    raise FusereidError(cause)


def _usable_vectors(original: Original, pixels: Pixels) -> list[Floats]:
    blanks = np.stack([np.full_like(pixels[0], shade) for shade in (0, 255)])
    vectors = original.vectors(np.concatenate([pixels, blanks]))
    if not all(np.isfinite(each).all() for each in vectors):
        raise FusereidError(f"it gives NaN or infinity for some crops, with {original.preparation}")
    if _spread(unit(vectors[0][: len(pixels)])) < LEAST_SPREAD:
        raise FusereidError(f"it gives the same vector for every crop, with {original.preparation}")
    if vectors[0].min() >= 0 and np.allclose(vectors[0].sum(-1), 1, atol=5e-3):
        raise FusereidError("it gives the probabilities of classes. Export it without its classifier")
    return [unit(each[: len(pixels)]) for each in vectors]


def _spread(vectors: Floats) -> float:
    return float(np.linalg.norm(vectors - vectors.mean(0), axis=-1).mean())


def likeness(exact: Floats, rough: Floats) -> float:
    """The mean cosine, once what all crops share is taken out: that part would flatter it."""
    centre = exact.mean(0)
    return float((unit(exact - centre) * unit(rough - centre)).sum(-1).mean())


def crops_per_second(embedders: list[Embedder], pixels: Pixels) -> list[float]:
    """On one core. In processor time, and the best of several turns, so that other work matters little."""

    def speed(embedder: Embedder) -> float:
        batch, started = pixels[: embedder.batch_size], time.thread_time()
        embedder.run(batch)
        return len(batch) / (time.thread_time() - started)

    return list(np.max([[speed(each) for each in embedders] for _ in range(10)], axis=0))
