import re
import shlex
import subprocess
import sys
from contextlib import redirect_stderr
from functools import cache
from io import StringIO
from pathlib import Path

import numpy as np
import onnx
import pytest
import typer
from foreign_models import MEAN, SIZE, STD, embeddings, feature_map, node, save
from onnxruntime.transformers.float16 import convert_float_to_float16

from fusereid.commands import import_model
from fusereid.datasets import samples
from fusereid.datasets.drawn import draw_person, drawn_jpeg, write_people
from fusereid.errors import FusereidError
from fusereid.model.bundle import MANIFEST, MODELS, WEIGHTS, Bundle
from fusereid.model.embedder import Embedder
from fusereid.model.features import unit
from fusereid.model.imaging import decode, resize
from fusereid.model.importing import importer
from fusereid.model.importing.trials import Sample
from harness import Server, post

PIXELS = np.stack([resize(draw_person(person, 1), SIZE) for person in range(50, 57)])
USUAL = (PIXELS - MEAN) / STD
COLOURS = {"mean": MEAN[:, None, None], "std": STD[:, None, None]}
NORMALISING = [node("Sub", ["input", "mean"], ["centred"]), node("Div", ["centred", "std"], ["images"])]
TO_FIRST = [node("Cast", ["input"], ["last"], to=1), node("Transpose", ["last"], ["images"], perm=[0, 3, 1, 2])]
LOGITS = {
    "after": [node("MatMul", ["vector", "classes"], ["logits"])],
    "outputs": ["logits", "vector"],
    "constants": {"classes": np.ones((12, 751), np.float32)},
}
TOUCHY = {
    "after": [node("Mul", ["vector", "gain"], ["angles"]), node("Sin", ["angles"], ["out"])],
    "outputs": ["out"],
    "constants": {"gain": np.float32(300)},
}
BRANCH = onnx.helper.make_graph([node("Relu", ["vector"], ["inner"])], "b", [], [onnx.ValueInfoProto(name="inner")])
drawn_once = cache(samples.drawn_sample)


def then(kind, *numbers, of="vector", **attributes):
    """A model with one more step."""
    constants = {f"number {place}": each for place, each in enumerate(numbers)}
    return {"after": [node(kind, [of, *constants], ["out"], **attributes)], "outputs": ["out"], "constants": constants}


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs the command on a file, or on a model made from keywords. Gives the bundle and the messages."""
    monkeypatch.setattr(samples, "drawn_sample", drawn_once)
    app = typer.Typer()
    app.command()(import_model)

    def run(options="", file=None, **model):
        out = tmp_path / f"bundle-{len(list(tmp_path.glob('bundle-*')))}"
        file = file or save(tmp_path / "model.onnx", **model)
        with redirect_stderr(StringIO()) as said:
            app([str(file), "--out", str(out), *shlex.split(options)], standalone_mode=False)
        return Bundle.open(out), said.getvalue()

    return run


@pytest.fixture(scope="module")
def crops(tmp_path_factory):
    return write_people(tmp_path_factory.mktemp("crops"), range(12), range(3), shots=1)


def embed(bundle, pixels=PIXELS):
    return Embedder.open(bundle, "cpu").run(pixels)


@pytest.mark.parametrize(
    ("model", "options", "images"),
    [
        ({}, "", USUAL),
        ({}, "--channels bgr", USUAL[..., ::-1]),
        ({}, "--range 0-1", PIXELS / 255),
        ({}, "--mean 0.5 --std 0.5", PIXELS / 127.5 - 1),
        ({}, "--channels bgr --mean 104,117,123 --std 1", PIXELS[..., ::-1] - np.float32([104, 117, 123])),
        ({"shape": (1, *SIZE, 3), "before": TO_FIRST}, "", USUAL),
        ({"shape": ("n", *SIZE, 3), "before": TO_FIRST, "kind": np.uint8}, "--channels bgr", PIXELS[..., ::-1]),
        ({"kind": np.float16}, "", USUAL),
        ({"shape": ("n", "c", "h", "w")}, "--size 32x16", USUAL),
        ({"opset": 6, "before": [node("Identity", ["input"], ["images"])]}, "", USUAL),
        ({"opset": 8}, "", USUAL),
        ({"opset": 21}, "", USUAL),
        ({"save_as_external_data": True, "location": "model.onnx.data"}, "", USUAL),
        ({"before": NORMALISING, "constants": COLOURS}, "", USUAL),
        ({"before": NORMALISING[::-1], "constants": COLOURS}, "", USUAL),
        (then("If", of="yes", then_branch=BRANCH, else_branch=BRANCH) | {"constants": {"yes": True}}, "", USUAL),
        ({"before": NORMALISING, "constants": {name: each / 255 for name, each in COLOURS.items()}}, "", USUAL),
        ({"before": [node("Mul", ["k", "input"], ["images"])], "constants": {"k": np.float32(1 / 255)}}, "", PIXELS),
        ({"outputs": ["pooled"]}, "", USUAL),
        ({"outputs": ["map"]}, "", USUAL),
        (then("Transpose", of="map", perm=[0, 2, 3, 1]), "", USUAL),
        (then("Squeeze", of="pooled"), "", USUAL),
        ({"after": [node("Identity", ["vector"], ["pixels"])], "outputs": ["pixels"]}, "", USUAL),
        (LOGITS, "--output vector", USUAL),
    ],
)
def test_an_import_gives_the_models_own_vectors(run, model, options, images):
    bundle, _ = run(options, **model)
    np.testing.assert_allclose(embed(bundle).embeddings, embeddings(images), atol=1e-3)
    assert (bundle.manifest.size, bundle.manifest.dimensions) == (SIZE, 12)


@pytest.mark.parametrize(
    ("declared", "last", "left"),
    [
        (1, {}, "batch"),
        (1, then("Reshape", [1, -1]), "batch"),
        ("n", then("Reshape", [1, -1]), "batch"),
        (4, then("Reshape", [4, 12], allowzero=1), "batch"),
        (1, then("Gather", [0]), 1),
        (3, then("Mul", np.ones((3, 1), np.float32)), 3),
    ],
)
def test_a_fixed_batch_is_freed_where_it_can_be_and_else_filled_up(run, declared, last, left):
    bundle, said = run(shape=(declared, 3, *SIZE), **last)
    side = onnx.load_model_from_string(bundle.read(MODELS["float"])).graph.input[0].type.tensor_type.shape.dim[0]
    assert (side.dim_param or side.dim_value, "cannot be freed" in said) == (left, left != "batch")
    for count in (1, 3, 7):
        np.testing.assert_allclose(embed(bundle, PIXELS[:count]).embeddings, embeddings(USUAL[:count]), atol=1e-5)


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [0, 2, 1, 3]])
def test_parts_are_taken_whichever_way_they_lie(run, order):
    stripes = [node("ReduceMean", ["map"], ["rows"], axes=[3]), node("Transpose", ["rows"], ["stripes"], perm=order)]
    bundle, _ = run("--parts stripes", after=stripes, outputs=["stripes", "vector"])
    np.testing.assert_allclose(embed(bundle).parts, unit(feature_map(USUAL).mean(3).swapaxes(1, 2)), atol=1e-5)
    assert (bundle.manifest.parts, bundle.manifest.part_dimensions, bundle.manifest.aligned_weight) == (4, 12, 2)


def test_a_vector_of_zeros_still_has_a_direction(run):
    black = embed(run("--range 0-1")[0], 0 * PIXELS[:1])
    np.testing.assert_allclose(black.embeddings, np.full((1, 12), 12**-0.5), atol=1e-6)


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        (LOGITS, "", r"outputs logits \(751\), vector \(12\).*--output"),
        (LOGITS, "--output features", "no output features"),
        (LOGITS, "--output vector --parts logits", "not a stack"),
        (then("Reshape", [0, 6, 16], of="map"), "", "may be a detector"),
        (then("Reshape", [0, 24, 4], of="map"), "", "as a detector does"),
        ({"shape": (1, 3, 32, 32), "outputs": ["map"]}, "", "as a detector does"),
        (then("NonMaxSuppression"), "", "is a detector"),
        (then("ArgMax", axis=1), "", "neither one vector"),
        (then("Softmax"), "", "probabilities of classes"),
        (then("Mul", np.float32("nan")), "", "NaN"),
        (then("Pow", np.float32(0)), "", "same vector for every crop"),
        (then("Mul", np.float32(0)), "", "same vector for every crop"),
        (then("RandomNormalLike"), "", "evaluation mode"),
        (then("Softmax", axis=0) | {"shape": (4, 3, *SIZE)}, "", "evaluation mode"),
        (then("MakersOwn"), "", "cannot load it.*MakersOwn"),
        (then("Reshape", [1, 96], of="map") | {"shape": (1, 3, "h", "w")}, "", "256x128; give its own size"),
        ({"inputs": [onnx.helper.make_tensor_value_info("camera", 7, [1])]}, "", r"2 inputs \(input, camera\)"),
        ({"shape": (1, 1, *SIZE)}, "", "1×1×32×16 of FLOAT"),
        ({"kind": np.uint8}, "--mean 0.5 --std 0.5", "plain bytes"),
        ({}, "--size 16x32", "fixes the height and width at 32x16"),
        ({}, "--size big", "such as 256x128"),
        ({}, "--mean 0.5", "together"),
        ({}, "--mean 1,2 --std 1", "one number or three"),
        ({}, "--mean 0 --std 0", "above zero"),
        ({}, "--mean grey --std 1", "takes numbers"),
        ({}, "--crops nowhere", "does not exist"),
    ],
)
def test_what_cannot_be_used_is_refused_with_the_reason(run, tmp_path, model, options, cause):
    with pytest.raises(FusereidError, match=cause):
        run(options, **model)
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("osnet.pth", b"PK\x03\x04", "torch.onnx.export"),
        ("retail.xml", b"<?xml version='1.0'?><net/>", "OpenVINO"),
        ("model.onnx", b"", "not an ONNX model"),
        ("model.json", b"{}", "not an ONNX model"),
    ],
)
def test_another_kind_of_file_is_named(run, tmp_path, name, data, cause):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(FusereidError, match=cause):
        run(file=tmp_path / name)


def test_missing_weights_are_named(run, tmp_path):
    file = save(tmp_path / "model.onnx", save_as_external_data=True, location="model.onnx.data")
    (tmp_path / "model.onnx.data").unlink()
    with pytest.raises(FusereidError, match=r"another file.*model\.onnx\.data"):
        run(file=file)


def test_the_fingerprint_follows_the_vectors(run):
    changes = ["--channels bgr", "--range 0-1", "--mean 0.5 --std 0.2", "--mean 0.4 --std 0.2", "--size 64x16"]
    first, again, *others = (run(f"--size 32x16 {each}", shape=(1, 3, "h", "w"))[0] for each in ["", "", *changes])
    assert first.manifest == again.manifest
    assert len({bundle.manifest.fingerprint for bundle in (first, *others)}) == 6


def test_wrong_preprocessing_is_pointed_out(run):
    model = then("Tanh")  # Pixels of 0 to 255 saturate it.
    assert "Warning" not in run(**model)[1]
    assert re.search("Warning: it scores .* --range 0-1", run("--range 0-255", **model)[1])
    assert "normalises pixels of 0-255 itself" in run("--mean 0.5 --std 0.5", before=NORMALISING, constants=COLOURS)[1]


def test_the_score_is_the_share_of_matches_that_come_first():
    angles = np.radians([0, 10, 25, 90, 45])  # Only the last two are nearer to a stranger than to each other.
    sample = Sample(PIXELS[:5], np.array([0, 0, 1, 2, 2]))
    assert sample.score(np.stack([np.cos(angles), np.sin(angles)], 1)) == 75


@pytest.mark.parametrize(
    ("model", "speeds", "verdict"),
    [
        ({"opset": 8}, [100, 200], "Keeping int8"),
        (then("Mul", np.ones((5, 1), np.float32)) | {"shape": (5, 3, *SIZE)}, [100, 200], "Keeping int8"),
        ({}, [100, 90], "no speed"),
        (then("QuantizeLinear", np.float32(0.02)), [100, 200], "quantised already"),
        (TOUCHY, [100, 200], "loses too much"),
    ],
)
def test_int8_is_kept_if_it_is_faithful_and_faster(run, crops, tmp_path, monkeypatch, model, speeds, verdict):
    monkeypatch.setattr(importer, "crops_per_second", lambda *_: speeds)
    bundle, said = run(f"--crops {crops}", **model)
    kept = verdict == "Keeping int8"
    assert verdict in said
    assert "Score on 36 labelled crops" in said
    assert Embedder.open(bundle, "cpu").precision == ("int8" if kept else "float")
    assert bundle.manifest.fingerprint == run(**model)[0].manifest.fingerprint
    files = {path.name: path.read_bytes() for path in bundle.folder.iterdir()}
    assert set(files) == {MANIFEST, MODELS["float"], *[MODELS["int8"]] * kept}
    assert not re.search(b"/home/|/tmp/|" + re.escape(bytes(tmp_path)), b"".join(files.values()))
    if kept:
        assert 1e-5 < np.abs(embed(bundle).embeddings - embeddings(USUAL)).max() < 0.05


def test_the_kernels_of_a_model_in_fp16_are_stored_in_int8(run, crops, tmp_path, monkeypatch):
    monkeypatch.setattr(importer, "crops_per_second", lambda *_: [100, 200])
    onnx.save(convert_float_to_float16(onnx.load(save(file := tmp_path / "model.onnx"))), file)
    graph = onnx.load_model_from_string(run(f"--crops {crops}", file)[0].read(MODELS["int8"])).graph
    assert [each.data_type for each in graph.initializer if each.dims == [12, 3, 8, 8]] == [onnx.TensorProto.INT8]


def test_an_import_says_what_it_cannot_do(run):
    bundle, _ = run()
    with pytest.raises(FusereidError, match="imported model, which cannot be adapted"):
        bundle.read(WEIGHTS)
    for precision in ("int8", "half"):
        with pytest.raises(FusereidError, match=f"cannot run in {precision}, only in float"):
            Embedder.open(bundle, "cpu", precision)


def test_the_options_in_the_guide_are_taken(run):
    guide = (Path(__file__).parents[3] / "docs/importing.md").read_text()
    rows = re.findall(r"^\|[^`|]*\| `(--[^`]*)`", guide, re.MULTILINE)
    assert len(rows) >= 3
    assert all(run(options)[0].manifest.imported for options in rows)


def test_importing_needs_no_torch(crops, tmp_path):
    code = (
        "import sys, typer; sys.modules.update(dict.fromkeys(['torch', 'onnxscript', 'scipy', 'sympy']));"
        "from fusereid.commands import import_model; typer.run(import_model)"
    )
    arguments = [save(tmp_path / "model.onnx"), "--out", tmp_path / "bundle", "--crops", crops]
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert re.search(r"int8: cosine 0\.99.* [1-9][\d,]* crops a second", done.stderr)


def test_a_model_without_parts_is_served_in_the_order_of_its_own_vectors(run, tmp_path):
    bundle, _ = run(width=37)
    pictures = [drawn_jpeg(person, 0) for person in range(9)]
    vectors = embeddings((np.stack([decode(each, SIZE) for each in pictures]) - MEAN) / STD, 37)
    with Server(tmp_path / "gallery", model=bundle.folder) as server:
        post(server.http, "/gallery", *pictures, camera_id="door", id=list(map(str, range(9)))).raise_for_status()
        results = post(server.http, "/query", pictures[0]).json()["results"]
        compared = post(server.http, "/compare", *pictures[:2]).json()
    expected = np.linalg.norm(vectors - vectors[0], axis=1)
    distances = [each["distance"] for each in results]
    np.testing.assert_allclose(distances, expected[[int(each["id"]) for each in results]], atol=0.02)
    assert distances == sorted(each["global_distance"] for each in results)
    assert (compared["distance"], compared["path"]) == (pytest.approx(expected[1], abs=0.02), [[0, 0]])
