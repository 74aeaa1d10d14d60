"""Writing a bundle, which fails unless both ONNX models agree with torch."""

import copy
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from fusereid.errors import FusereidError
from fusereid.model.bundle import MODELS, UNFITTED_WEIGHT, WEIGHTS, Bundle, Manifest, Precision, checksum
from fusereid.model.embedder import Embedder
from fusereid.model.features import Integers
from fusereid.model.imaging import Pixels
from fusereid.model.quantisation import quantise
from fusereid.terminal.console import console
from fusereid_training.evaluation.metrics import NOBODY, Labels
from fusereid_training.export.compaction import fit_compaction
from fusereid_training.export.fitting import fit_ranking
from fusereid_training.export.graph import Exported, halve_storage, to_onnx
from fusereid_training.export.plots import loss_plot
from fusereid_training.export.weights import dump_weights
from fusereid_training.loop.clock import Clock
from fusereid_training.loop.trainer import History
from fusereid_training.network.fused import FusedNetwork
from fusereid_training.recipe import ExportSettings
from fusereid_training.tasks.inference import describe_crops

SAMPLE = 3000
"""Training crops that the compaction is fitted on."""
CALIBRATION_SAMPLE = 256
CHECKED_BATCHES = (1, 3, 16)
LEAST_COSINE = {"float": 0.9995, "int8": 0.9}


class Material(NamedTuple):
    """What a network learnt from."""

    pixels: Pixels
    labels: Labels
    held_out: NDArray[np.bool_]
    """Marks the crops of people kept out of training."""
    sites: Integers
    """Which source each crop is from, counting from zero."""
    guessed: bool = False
    """Whether the people are clusters."""


def write_bundle(
    out: Path,
    network: FusedNetwork,
    material: Material,
    settings: ExportSettings,
    provenance: dict[str, Any],
    history: History,
    clock: Clock,
) -> Manifest:
    pixels, labels, held_out, sites, guessed = material
    console.print("Exporting to ONNX")
    run = {"steps": len(history), "minutes": round(clock.elapsed / 60, 1), "device": network.device.type}
    sample = _sample_people(labels, np.flatnonzero(~held_out))
    descriptors, parts = describe_crops(network, pixels[sample])
    model = Exported(
        copy.deepcopy(network).cpu(),
        fit_compaction(descriptors[:, None], labels.people[sample], settings.dimensions),
        fit_compaction(parts, labels.people[sample], settings.part_dimensions),
    )
    examples = pixels[np.random.default_rng(0).choice(sample, CALIBRATION_SAMPLE + max(CHECKED_BATCHES))]
    graph = to_onnx(model)
    models: dict[Precision, bytes] = {
        "float": halve_storage(graph),
        "int8": quantise(graph.SerializeToString(), examples[:CALIBRATION_SAMPLE]),
    }
    embedders = {precision: Embedder(data, precision) for precision, data in models.items()}
    for embedder in embedders.values():
        check_agreement(model, embedder, examples[CALIBRATION_SAMPLE:])

    files = {MODELS[precision]: data for precision, data in models.items()} | {WEIGHTS: dump_weights(network)}
    manifest = Manifest(
        size=network.settings.size,
        dimensions=min(settings.dimensions, descriptors.shape[1]),
        parts=parts.shape[1],
        part_dimensions=min(settings.part_dimensions, parts.shape[2]),
        aligned_weight=UNFITTED_WEIGHT,
        calibration=None,
        checksums={name: checksum(data) for name, data in files.items()},
        fingerprint=checksum(models["float"])[:16],
        network=network.settings.model_dump(),
        provenance={"fusereid": version("fusereid"), "torch": str(torch.__version__), **provenance, **run},
        scores={},
    )
    rows = np.concatenate([np.flatnonzero(held_out), sample])
    known = labels.hiding(~held_out)
    manifest = fit_ranking(manifest, embedders["int8"], pixels[rows], known[rows], sites[rows], guessed)
    Bundle.write(out, manifest, files | {"loss.png": loss_plot(history)})
    for name, scores in manifest.scores.items():
        console.print(f"{name}: rank-1 {scores['rank-1']:.1f}, mAP {scores['mAP']:.1f}")
    if manifest.calibration is None:
        console.print("Too few people were matched across cameras to fit match_probability on, so it will be null")
    console.print(f"Wrote {out}")
    return manifest


@torch.no_grad()
def check_agreement(model: Exported, embedder: Embedder, pixels: Pixels) -> None:
    expected = [values.numpy() for values in model.eval()(torch.from_numpy(pixels))]
    for size in CHECKED_BATCHES:
        found = embedder.embed(pixels[:size])
        pairs = zip((found.embeddings, found.parts), expected, strict=True)
        cosine = np.min([(ours * theirs[:size]).sum(-1).mean() for ours, theirs in pairs])
        if not cosine >= LEAST_COSINE[embedder.precision]:
            raise FusereidError(
                f"the {embedder.precision} ONNX model disagrees with torch at batch size {size} "
                f"(cosine {cosine:.4f}), so no bundle was written"
            )


def _sample_people(labels: Labels, rows: NDArray[np.intp]) -> NDArray[np.intp]:
    """Up to `SAMPLE` of the rows, as a few crops of each of many people."""
    rows = np.random.default_rng(0).permutation(rows)
    rows = rows[np.argsort(labels.people[rows], kind="stable")]
    people = labels.people[rows]
    nth = np.arange(len(rows)) - np.searchsorted(people, people)
    return rows[np.lexsort((nth // 4, people == NOBODY))[:SAMPLE]]
