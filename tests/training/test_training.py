import json
import multiprocessing
import os
import shutil
import signal
from functools import partial

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper

from fusereid.datasets.drawn import drawn_jpeg, write_people
from fusereid.datasets.folders import find_crops, find_split
from fusereid.errors import FusereidError
from fusereid.model.bundle import MODELS, Bundle
from fusereid.model.embedder import Embedder
from fusereid.model.imaging import decode
from fusereid_training.data.pixels import load_pixels
from fusereid_training.evaluation.metrics import Labels, score
from fusereid_training.export.graph import Exported, to_onnx
from fusereid_training.export.weights import load_network
from fusereid_training.export.writer import check_agreement
from fusereid_training.loop import clock as clocks
from fusereid_training.loop import trainer
from fusereid_training.loop.checkpoint import Checkpoints
from fusereid_training.loop.clock import Clock
from fusereid_training.loop.precision import prepare_torch
from fusereid_training.network.fused import FusedNetwork
from fusereid_training.recipe import Recipe, ScheduleSettings, load_recipe
from fusereid_training.tasks.inference import describe_crops
from fusereid_training.tasks.supervised import Supervised
from fusereid_training.train import train
from harness import Server, post


def test_training_says_what_it_found_and_leaves_only_the_bundle(tiny_run):
    bundle, messages = tiny_run
    assert messages.count("180 crops, 30 people, 3 cameras") == 2
    assert [path.name for path in bundle.folder.parent.iterdir()] == ["bundle"]
    assert (bundle.folder / "loss.png").read_bytes().startswith(b"\x89PNG")
    assert bundle.manifest.calibration.slope < 0
    assert not any(b"site-packages" in path.read_bytes() for path in bundle.folder.iterdir())


def test_train_export_serve_query_and_restart(tiny, tmp_path):
    people = range(20)  # Nobody whom the model has trained on.

    def best_matches(server):
        return [post(server.http, "/query", drawn_jpeg(person, 2), top_k=1).json()["results"][0] for person in people]

    with Server(tmp_path, model=tiny.folder) as server:
        crops = [drawn_jpeg(person, 0) for person in people]
        assert post(server.http, "/gallery", *crops, camera_id="door", id=list(people)).status_code == 201
        before = best_matches(server)
    with Server(tmp_path, model=tiny.folder) as server:
        assert best_matches(server) == before
    assert sum(match["id"] == str(person) for person, match in zip(people, before, strict=True)) >= 14


def test_evaluate_agrees_with_the_server(fusereid, tiny, tmp_path):
    folder = write_people(tmp_path / "site", range(25), range(4, 7), shots=2)
    split = find_split(folder)
    labels = Labels.of(split.queries + split.gallery)
    options = ["--expand", 3, "--report", tmp_path / "report"]
    reported = json.loads(fusereid("evaluate", folder, "--model", tiny.folder, "--json", *options).stdout)
    assert {path.stem for path in (tmp_path / "report").iterdir()} >= {"cmc", "reliability", "results"}
    assert (
        reported["open set"]["whole gallery"]["absent, matched"]
        < reported["open set"]["whole gallery"]["present, found"]
    )
    with Server(tmp_path / "gallery", model=tiny.folder) as server:
        post(
            server.http,
            "/gallery",
            *(crop.read() for crop in split.gallery),
            camera_id=[crop.camera for crop in split.gallery],
            id=list(range(150)),
        )
        for name, fields in (("global", {"rerank": False}), ("re-ranked", {}), ("expanded", {"expand": 3})):
            replies = (post(server.http, "/query", crop.read(), top_k=1000, **fields) for crop in split.queries)
            rankings = (np.array([int(match["id"]) for match in reply.json()["results"]]) for reply in replies)
            assert score(rankings, labels[:75], labels[75:]) == pytest.approx(reported[name], abs=0.05)


def test_the_default_recipe_with_a_teacher_exports_and_reloads(fusereid, sources, tiny, tmp_path):
    network = 'backbone = "resnet18"\npretrained = false\nblocks = [1, 1]\nwidened = 64\ndimensions = 32'
    (recipe := tmp_path / "small.toml").write_text(
        f"[network]\n{network}\nheight = 64\nwidth = 32\ndetail = [41, 23]\n[schedule]\npeople_per_batch = 8"
    )
    options = ["--recipe", recipe, "--epochs", 2, "--teacher", tiny.folder, "--run", tmp_path / "run"]
    run = fusereid("train", "--source", sources[0], "--out", tmp_path / "out", *options)
    assert "at step 11: " in run.stderr
    assert ", teacher " in " ".join(run.stderr.split())
    assert (tmp_path / "run/training.pt").exists()

    bundle = Bundle.open(tmp_path / "out")
    assert bundle.manifest.provenance["teacher"] == tiny.manifest.fingerprint
    network = load_network(bundle).eval()
    assert [len(stage) for stage in network.backbone.stages[:3]] == [1, 1, 2]
    pixels = load_pixels(find_crops(sources[1])[:16], bundle.manifest.size)
    exact, half = (Embedder.open(bundle, "cpu", each).embed(pixels).embeddings for each in ("float", "half"))
    assert (exact * half).sum(1).min() > 0.99
    reloaded = describe_crops(network, pixels)[0].numpy()
    assert np.corrcoef((exact @ exact.T).ravel(), (reloaded @ reloaded.T).ravel())[0, 1] > 0.7


def test_a_run_starts_from_a_bundle_and_reads_a_stated_layout(fusereid, sources, tiny, tiny_recipe, tmp_path):
    shutil.copytree(sources[0], tmp_path / "crops/unzipped")
    options = ["--layout", "*/person/camera", "--start", tiny.folder, "--recipe", tiny_recipe, "--epochs", 0.2]
    run = fusereid("train", "--source", tmp_path / "crops", "--out", tmp_path / "out", *options)
    assert "180 crops, 30 people, 3 cameras" in run.stderr

    bundle = Bundle.open(tmp_path / "out")
    assert bundle.manifest.provenance["started_from"]["fingerprint"] == tiny.manifest.fingerprint
    before, after = (
        torch.cat([weight.flatten() for weight in load_network(each).backbone.parameters() if weight.ndim == 4])
        for each in (tiny, bundle)
    )
    assert torch.cosine_similarity(before, after, 0) > 0.9


def test_export_fails_when_the_model_disagrees_with_torch(tiny, sources):
    model = Exported(load_network(tiny), torch.nn.Identity(), torch.nn.Identity())
    embedder = Embedder(to_onnx(model).SerializeToString(), "float")
    pixels = load_pixels(find_crops(sources[0])[:16], tiny.manifest.size)
    check_agreement(model, embedder, pixels)
    model.network.neck.running_mean += 0.5
    with pytest.raises(FusereidError, match="disagrees with torch"):
        check_agreement(model, embedder, pixels)


def fit_briefly(source, recipe_path, out, kill_at=2.0, **changes):
    recipe = load_recipe(str(recipe_path)).changed({"schedule": {"epochs": 1.5, **changes}})
    crops = find_crops(source)
    prepare_torch(recipe.seed)
    torch.set_num_threads(2)  # Rounding follows the thread count, which faiss may have lowered in this process.

    class Mortal(Supervised):
        def losses(self, progress):
            if progress >= kill_at:
                os.kill(os.getpid(), signal.SIGKILL)
            return super().losses(progress)

    if kill_at < 1:
        trainer.CHECKPOINT_SECONDS = 0
    task = Mortal(FusedNetwork(recipe.network), load_pixels(crops, recipe.network.size), Labels.of(crops), recipe)
    return trainer.fit(
        task, recipe.schedule, len(crops), Clock(None), Checkpoints(out, recipe, "same")
    ), task.state_dict()


def test_a_killed_run_resumes_to_the_very_same_weights(sources, tiny_recipe, tmp_path, capsys):
    arguments = (sources[0], tiny_recipe, tmp_path / "killed")
    doomed = multiprocessing.get_context("spawn").Process(target=fit_briefly, args=(*arguments, 0.5))
    doomed.start()
    doomed.join()
    assert doomed.exitcode == -signal.SIGKILL

    resumed = fit_briefly(*arguments)
    assert "Resuming at 50%" in capsys.readouterr().err
    torch.testing.assert_close(resumed, fit_briefly(sources[0], tiny_recipe, tmp_path / "whole"), atol=0, rtol=0)
    with pytest.raises(FusereidError, match="differs in the crops"):
        Checkpoints(tmp_path / "killed", load_recipe(str(tiny_recipe)), "different").load()


def test_more_epochs_continue_a_run_and_other_changes_are_refused(sources, tiny_recipe, tmp_path):
    arguments = (sources[0], tiny_recipe, tmp_path / "out")
    first, _ = fit_briefly(*arguments, epochs=0.5)
    longer, _ = fit_briefly(*arguments, epochs=1)
    assert (len(first), len(longer), longer[:3]) == (3, 6, first)
    assert [step["progress"] for step in longer[3:]] == pytest.approx([4 / 6, 5 / 6, 1])
    with pytest.raises(FusereidError, match=r"has had 1\.1 epochs"):
        fit_briefly(*arguments, epochs=0.5)
    with pytest.raises(FusereidError, match=r"differs in schedule\.decay;"):
        fit_briefly(*arguments, decay=0.5)


def test_a_checkpoint_outlasts_new_settings_and_stays_out_of_the_bundle(tmp_path):
    class Later(Recipe):
        novelty: int = 0

    Checkpoints(tmp_path / "out", Recipe()).save({"epochs": 2})
    assert Checkpoints(tmp_path / "out", Later()).load()["epochs"] == 2
    with pytest.raises(FusereidError, match="outside the bundle"):
        Checkpoints(tmp_path / "out", Recipe(), kept_in=tmp_path / "out/run")


@pytest.mark.parametrize(("decay", "rates"), [(0.4, [0.5, 1, 1, 0.5]), (1, [0.5, 1, 0.5, 0.25])])
def test_the_rate_warms_up_holds_and_falls(decay, rates):
    schedule = ScheduleSettings(learning_rate=1, warm_up=0.2, decay=decay)
    assert [trainer.learning_rate(schedule, progress) for progress in (0.1, 0.2, 0.6, 0.8)] == pytest.approx(rates)


def test_early_steps_learn_from_crops_that_are_not_enlarged(sources, tiny_recipe):
    changes = {"network": {"detail": (32, 16)}, "schedule": {"enlarge_from": 0.5}}
    recipe, crops = load_recipe(str(tiny_recipe)).changed(changes), find_crops(sources[0])[:12]
    task = Supervised(FusedNetwork(recipe.network), load_pixels(crops, (32, 16)), Labels.of(crops), recipe)
    assert [task.run_batch(progress).outputs.shares.shape[1] for progress in (0.5, 0.4)] == [4, 2]
    assert task.network.eval()(torch.from_numpy(task.pixels)).shares.shape[1] == 4


def test_the_shipped_weights_compute_what_the_shipped_graph_does(shipped):
    pixels = np.stack([decode(drawn_jpeg(person, 0), shipped.manifest.size) for person in range(4)])
    graph = onnx.load_model_from_string(shipped.read(MODELS["float"]))
    stored = {tuple(each.dims): torch.tensor(numpy_helper.to_array(each)) for each in graph.graph.initializer}
    compactions = partial(torch.matmul, other=stored[256, 1536].T), partial(torch.matmul, other=stored[256, 128])
    ours = Exported(load_network(shipped), *compactions).eval()(torch.from_numpy(pixels))
    theirs = Embedder.open(shipped, "cpu", "float").embed(pixels)
    for found, expected in zip(ours, (theirs.embeddings, theirs.parts), strict=True):
        np.testing.assert_allclose(found.detach(), expected, atol=1e-3)


def test_training_stops_on_nan(sources, tiny_recipe, tmp_path):
    with pytest.raises(FusereidError, match="NaN"):
        fit_briefly(sources[0], tiny_recipe, tmp_path / "out", learning_rate=1e30)


def test_minutes_spread_the_schedule_over_the_time_left_before_export(monkeypatch):
    now = 20.0  # Spent on loading.
    monkeypatch.setattr(clocks.time, "monotonic", lambda: now)
    clock, progress, seen = Clock(10, started=0), 0.0, {}
    while progress < 1:
        now += 0.5
        seen[now] = progress = clock.advance(progress, 10**6, 0.5, 0.5)
    assert now == 600 - clocks.EXPORT_SECONDS - clocks.EXPORT_STEPS / 2
    assert seen[(20 + now) // 2] == pytest.approx(0.5, abs=0.01)


def test_a_long_time_buys_no_more_than_the_most_epochs():
    clock, progress, steps = Clock(1000), 0.0, 0
    while progress < 1:
        progress, steps = clock.advance(progress, 64, 0.5, 0.5), steps + 1
    assert steps == 64


def test_many_crops_are_decoded_into_a_file_that_leaves_no_trace(sources, tmp_path, monkeypatch):
    crops = find_crops(sources[0])
    in_memory = load_pixels(crops, (32, 16))
    monkeypatch.setattr("fusereid_training.data.pixels.MOST_IN_MEMORY", 0)
    on_disk = load_pixels(crops, (32, 16), tmp_path / "new/bundle")
    assert isinstance(on_disk.base, np.memmap)
    assert np.array_equal(on_disk, in_memory)
    assert not list(tmp_path.iterdir())


def test_an_unreadable_image_is_named_and_stray_files_are_not(tiny_recipe, tmp_path):
    source = write_people(tmp_path / "source", range(2), range(2), shots=1)
    (source / "person-0/camera-0/Thumbs.db").write_bytes(b"x")
    (source / "person-1/camera-1/broken.jpg").write_bytes(b"x")
    with pytest.raises(FusereidError, match=r"1 of the crops cannot be read:\n.*broken\.jpg: not a JPEG"):
        train([source], load_recipe(str(tiny_recipe)), tmp_path / "out", Clock(None))


def test_training_never_overwrites_a_folder(sources, tiny_recipe):
    with pytest.raises(FusereidError, match="already exists"):
        train(sources, load_recipe(str(tiny_recipe)), sources[0], Clock(None))
