import collections
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from fusereid.datasets.drawn import drawn_jpeg
from fusereid.errors import FusereidError
from fusereid.model.bundle import MANIFEST, MODELS, WEIGHTS, Bundle
from fusereid.model.embedder import Embedder
from fusereid.model.imaging import decode
from fusereid.search.probability import probability

CROPS = np.stack([decode(drawn_jpeg(person, person % 3), Bundle.open().manifest.size) for person in range(37)])


@pytest.mark.parametrize("precision", MODELS)
def test_a_crop_embeds_the_same_alone_and_in_any_batch(shipped, precision):
    embedder = Embedder.open(shipped, "cpu", precision)
    together = embedder.embed(CROPS)
    for rows in ([0], [36], [5, 0], [0, 0, 0], list(range(20, 0, -1))):
        batch = embedder.embed(CROPS[rows])
        np.testing.assert_allclose(batch.embeddings, together.embeddings[rows], atol=1e-5)
        np.testing.assert_allclose(batch.parts, together.parts[rows], atol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(together.embeddings, axis=1), 1, atol=1e-5)


def test_int8_stays_close_to_float(shipped, embedder):
    exact = Embedder.open(shipped, "cpu", "float").embed(CROPS)
    assert (embedder.embed(CROPS).embeddings * exact.embeddings).sum(1).mean() > 0.97


def test_fp16_stays_close_to_float(shipped):
    exact, half = (Embedder.open(shipped, "cpu", precision).embed(CROPS[:2]) for precision in ("float", "half"))
    assert (half.embeddings * exact.embeddings).sum(1).min() > 0.9999
    assert not np.array_equal(half.embeddings, exact.embeddings)


def test_tuning_the_graph_changes_only_roundings(shipped, embedder):
    plain = onnxruntime.InferenceSession(shipped.read(MODELS["int8"]), providers=["CPUExecutionProvider"])
    assert (embedder.run(CROPS[:4]).embeddings * plain.run(None, {"pixels": CROPS[:4]})[0]).sum(1).min() > 0.999


def test_a_bundle_of_format_1_opens_with_its_curve_as_it_was():
    """The folder keeps only the manifest: the model files have not changed between the formats."""
    stored = Path(__file__).with_name("formats") / "bundle-1"
    old, manifest = json.loads((stored / MANIFEST).read_text()), Bundle.open(stored).manifest
    curve, distances = old["calibration"], np.float32([8, 8.7, 9.5])
    expected = 1 / (1 + np.exp(-curve["intercept"] - curve["slope"] * distances))
    found = probability(manifest.calibration, distances, curve["gallery_size"], distances[:0])
    np.testing.assert_allclose(found, expected, atol=1e-4)
    changed = {"format_version", "calibration", "imported"}
    assert manifest.model_dump(mode="json", exclude=changed) == {k: v for k, v in old.items() if k not in changed}


@pytest.mark.parametrize("version", [2, 3])
def test_a_bundle_of_a_later_format_opens_as_it_was(version):
    stored = Path(__file__).with_name("formats") / f"bundle-{version}"
    old = json.loads((stored / MANIFEST).read_text())
    manifest = Bundle.open(stored).manifest
    assert old["format_version"] == version
    assert manifest.model_dump(mode="json") == old | {"format_version": 4, "imported": False}


def test_a_bundle_serves_without_its_weights_and_its_plot(shipped, embedder, tmp_path):
    copy = shutil.copytree(shipped.folder, tmp_path / "bundle", ignore=lambda *_: [WEIGHTS, "loss.png"])
    assert np.array_equal(Embedder.open(Bundle.open(copy), "cpu").run(CROPS[:2]).parts, embedder.run(CROPS[:2]).parts)


def test_every_convolution_runs_in_int8_with_weights_that_cannot_saturate(shipped, tmp_path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    onnxruntime.InferenceSession(shipped.read(MODELS["int8"]), options, providers=["CPUExecutionProvider"])
    graph = onnx.load(tmp_path / "optimised.onnx").graph
    operations = collections.Counter(node.op_type for node in graph.node)
    weights = [onnx.numpy_helper.to_array(each) for each in graph.initializer if len(each.dims) == 4]

    assert operations["QLinearConv"] == len(weights) > 20
    assert not operations["Conv"] + operations["FusedConv"]
    # Without VNNI, two products with a byte are summed in 16 bits.
    assert 2 * 255 * max(np.abs(weight.astype(int)).max() for weight in weights) < 2**15


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: (folder / MANIFEST).unlink(), "not a model bundle"),
        (lambda folder: (folder / MANIFEST).write_text("{"), "manifest.json is damaged"),
        (lambda folder: (folder / MANIFEST).write_text(json.dumps({"format_version": 5})), "upgrade fusereid"),
        (lambda folder: (folder / MODELS["int8"]).unlink(), "is missing"),
        (lambda folder: os.truncate(folder / MODELS["int8"], 1000), "checksum differs"),
    ],
)
def test_a_damaged_bundle_is_refused(shipped, tmp_path, damage, cause):
    damage(shutil.copytree(shipped.folder, tmp_path / "bundle", ignore=lambda *_: [WEIGHTS]))
    with pytest.raises(FusereidError, match=cause):
        Embedder.open(Bundle.open(tmp_path / "bundle"), "cpu")


@pytest.mark.parametrize("command", [["serve"], ["demo"], ["evaluate", "."], ["reembed"]])
def test_a_wrong_model_path_is_an_error_and_never_a_fall_back(fusereid, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    run = fusereid(*command, "--model", "nowhere")
    assert (run.returncode, run.stderr.split(":")[1]) == (1, " nowhere is not a model bundle")
    assert not list(tmp_path.iterdir())


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)


def test_serving_and_evaluating_never_import_torch_and_send_no_telemetry():
    imports = "import os, sys, fusereid_server.serving, fusereid_training.evaluation.scoring"
    assert (
        python(f"{imports}; print('torch' in sys.modules, os.environ['ORT_DISABLE_TELEMETRY'])").stdout == "False 1\n"
    )


@pytest.mark.parametrize(
    ("missing", "arguments", "extra"),
    [("torch", ["train", "--source", ".", "--out", "x"], "[cpu,train]"), ("faiss", ["serve"], "[cpu]")],
)
def test_a_missing_extra_is_named(missing, arguments, extra):
    run = python(
        f"import sys; sys.modules['{missing}'] = None; from fusereid.terminal.cli import main; main({arguments})"
    )
    assert run.returncode == 1
    assert f"pip install '.{extra}'" in run.stderr
