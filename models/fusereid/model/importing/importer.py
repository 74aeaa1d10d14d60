"""From someone else's model to a bundle."""

from collections.abc import Callable
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

import onnx

from fusereid.model.bundle import MODELS, UNFITTED_WEIGHT, Bundle, Manifest, checksum
from fusereid.model.embedder import Embedder
from fusereid.model.features import unit
from fusereid.model.importing.graphs import with_opset
from fusereid.model.importing.original import Original
from fusereid.model.importing.preparation import Preparation
from fusereid.model.importing.trials import Sample, checked_wrapping, crops_per_second, likeness
from fusereid.model.quantisation import quantise

Say = Callable[[str], None]
CLEARLY_BETTER = 3
"""Points of score by which another preparation must lead before the user is told of it."""
FEWEST_CROPS = 16
LEAST_LIKENESS = 0.97
LEAST_SPEED_UP = 1.1
PER_CHANNEL_OPSET = 13


def write_import(original: Original, out: Path, drawn: Sample, crops: Sample | None, say: Say) -> Bundle:
    model = checked_wrapping(original, drawn.pixels)
    _describe(original, model, say)
    _try_preparations(original, crops if crops and crops.labelled else drawn, say)
    files = {MODELS["float"]: model.SerializeToString(deterministic=True)}
    if crops and (int8 := _int8_if_better(model, crops, say)):
        files[MODELS["int8"]] = int8
    checksums = {name: checksum(data) for name, data in files.items()}
    embedding, *parts = original.outputs
    count, part_dimensions, _ = parts[0].sides if parts else (1, 1, 1)
    manifest = Manifest(
        size=original.size,
        dimensions=embedding.sides[1],
        parts=count,
        part_dimensions=part_dimensions,
        aligned_weight=UNFITTED_WEIGHT if parts else 0,
        calibration=None,
        checksums=checksums,
        fingerprint=checksums[MODELS["float"]][:16],
        network={},
        provenance={
            "fusereid": version("fusereid"),
            "imported_from": original.name,
            "outputs": [output.name for output in original.outputs],
            **asdict(original.preparation),
        },
        scores={},
        imported=True,
    )
    return Bundle.write(out, manifest, files)


def _describe(original: Original, model: onnx.ModelProto, say: Say) -> None:
    say(f"Input: --size {original.size[0]}x{original.size[1]} {original.preparation}")
    if original.size_guessed:
        say("The graph leaves the size free. If the model was trained at another, give that as --size")
    if original.shown and original.preparation == Preparation(original.preparation.channels, original.shown):
        say("The graph normalises the pixels itself, so it is given plain ones")
    elif original.shown:
        say(f"Warning: the graph normalises pixels of {original.shown} itself. Leave out --range, --mean and --std")
    for output in original.outputs:
        count, dimensions, places = output.sides
        shape = f"{count} parts of {dimensions}" if count > 1 else dimensions
        say(f"Output: {output.name}, {shape} dimensions{', averaged over its feature map' if places > 1 else ''}")
    if batch := model.graph.input[0].type.tensor_type.shape.dim[0].dim_value:
        say(f"Its batch size cannot be freed from {batch}. An export with a free one would run faster")


def _try_preparations(original: Original, sample: Sample, say: Say) -> None:
    """Wrong preprocessing raises no error, and only makes results worse."""
    chosen = original.preparation
    tried = [chosen] if original.takes_bytes else [chosen, *chosen.rescaled()]
    if not sample.drawn:  # Drawn people wear every colour alike, so either order of channels suits them.
        tried.append(chosen.flipped())
    scores = {each: sample.score(unit(original.vectors(sample.pixels, each)[0][:, 0])) for each in tried}
    say(f"Score on {len(sample.pixels)} {'drawn' if sample.drawn else 'labelled'} crops: {scores[chosen]:.1f}")
    best = max(tried, key=scores.__getitem__)
    if scores[best] > scores[chosen] + CLEARLY_BETTER:
        say(f"Warning: it scores {scores[best]:.1f} with {best}. Check how the model was trained")


def _int8_if_better(model: onnx.ModelProto, crops: Sample, say: Say) -> bytes | None:
    """Half of the crops set the ranges, and the loss is measured on the others."""
    if any("Quantize" in node.op_type for node in model.graph.node):
        say("It is quantised already, and is kept as it is")
        return None
    try:
        int8 = quantise(with_opset(model, PER_CHANNEL_OPSET).SerializeToString(), crops.pixels[::2])
        embedders = [Embedder(model.SerializeToString(), "float", imported=True), Embedder(int8, "int8", imported=True)]
        exact, rough = (each.embed(crops.pixels).embeddings for each in embedders)
    except Exception as error:
        say(f"Keeping float: ONNX Runtime cannot quantise this graph: {error}")
        return None
    alike = likeness(exact[1::2], rough[1::2])
    before, after = crops_per_second(embedders, crops.pixels)
    say(f"int8: cosine {alike:.4f} with float, and {after:,.0f} crops a second on a core against {before:,.0f}")
    if crops.labelled:
        say(f"int8: score {crops.score(rough):.1f} against {crops.score(exact):.1f}")
    if not alike >= LEAST_LIKENESS:
        say("Keeping float: int8 loses too much")
    elif after < LEAST_SPEED_UP * before:
        say("Keeping float: int8 gains no speed worth its loss")
    else:
        say("Keeping int8 for CPUs")
        return int8
    return None
