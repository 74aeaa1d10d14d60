import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import adjusted_rand_score

from fusereid.datasets.crop import Crop
from fusereid.datasets.drawn import drawn_jpeg, write_people
from fusereid.datasets.folders import find_crops, find_split
from fusereid.errors import FusereidError
from fusereid.model.bundle import Bundle
from fusereid.model.embedder import Embedder
from fusereid.model.features import unit
from fusereid_training.adapt import adapt
from fusereid_training.data.pixels import load_pixels
from fusereid_training.data.thinning import CROPS_PER_TRACK, distinct_rows, thin_tracks
from fusereid_training.evaluation.metrics import NOBODY, Labels
from fusereid_training.evaluation.scoring import Evaluation
from fusereid_training.export.weights import load_network
from fusereid_training.loop import trainer
from fusereid_training.loop.clock import Clock
from fusereid_training.network.fused import FusedNetwork
from fusereid_training.recipe import StarGanSettings, load_recipe
from fusereid_training.tasks.adaptation.clustering import find_people
from fusereid_training.tasks.adaptation.memory import Memory, invariance_loss, nearest_slots
from fusereid_training.tasks.adaptation.self_training import SelfTraining, adopt_statistics
from fusereid_training.tasks.paper.camera_styles import learn_styles
from fusereid_training.tasks.paper.invariance import Invariance
from fusereid_training.tasks.supervised import Supervised

CAMERAS, CAST = range(10, 13), 0.45


def write_site(folder, people, shots=2):
    """Unlabelled crops from cameras with strong colour casts, under names that tell nothing."""
    for camera in CAMERAS:
        (folder / str(camera)).mkdir(parents=True)
        crops = sorted(drawn_jpeg(person, camera, shot, CAST) for person in people for shot in range(shots))
        for number, crop in enumerate(crops):
            (folder / str(camera) / f"{number}.jpg").write_bytes(crop)
    return folder


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return write_site(tmp_path_factory.mktemp("site"), range(300, 380))


def test_a_stopped_adaptation_resumes_and_gains_on_shifted_cameras(tiny, site, tmp_path, monkeypatch, capsys):
    out, recipe, losses = tmp_path / "adapted", load_recipe("adapt"), SelfTraining.losses

    def stop_half_way(task, progress):
        if progress > 0.5:
            raise KeyboardInterrupt
        monkeypatch.setattr(trainer, "CHECKPOINT_SECONDS", 0 if progress > 0.45 else math.inf)
        return losses(task, progress)

    monkeypatch.setattr(SelfTraining, "losses", stop_half_way)
    with pytest.raises(KeyboardInterrupt):
        adapt(site, tiny, recipe, out, Clock(None))
    monkeypatch.undo()
    adapt(site, tiny, recipe, out, Clock(None))
    assert "Resuming at 5" in capsys.readouterr().err

    strangers = find_split(write_people(tmp_path / "test", range(400, 460), CAMERAS, shots=2, cast=CAST))
    before, after = (
        Evaluation.of(strangers, bundle.manifest, Embedder.open(bundle), correct=False)
        for bundle in (tiny, Bundle.open(out))
    )
    assert after.scores()["re-ranked"]["mAP"] > before.scores()["re-ranked"]["mAP"] + 10
    answers = after.open_set()["whole gallery"]
    assert answers.figures()["absent, matched"] <= 5
    assert answers.chance[answers.right].mean() > answers.chance[answers.absent].mean() + 0.2
    assert after.manifest.scores == {}
    assert "| 0 |" in (tmp_path / "adapted.report/report.md").read_text()
    assert (tmp_path / "adapted.report/clusters.png").exists()
    assert [path.name for path in out.glob("*.png")] == ["loss.png"]


@pytest.mark.parametrize("copies", [1, 30], ids=["few crops", "many frames of few people"])
def test_too_little_data_gives_a_message_and_no_bundle(tiny, tmp_path, copies):
    folder = write_site(tmp_path / "site", range(8), shots=1)
    for path in list(folder.rglob("*.jpg")):
        for copy in range(1, copies):
            shutil.copy(path, path.with_stem(f"{path.stem}-{copy}"))
    with pytest.raises(FusereidError, match="too thin"):
        adapt(folder, tiny, load_recipe("adapt"), tmp_path / "out", Clock(None))
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("cameras", "shots"), [(4, 5), (1, 12), (1, 3), (2, 1), (3, 1), (2, 2)])
def test_people_are_found_despite_camera_bias_however_often_they_are_seen(cameras, shots):
    source = np.random.default_rng(0)
    people, camera, _ = np.indices((150, cameras, shots)).reshape(3, -1)
    looks, light = source.normal(size=(150, 64)), 2 * source.normal(size=(cameras, 64))
    vectors = unit(looks[people] + light[camera] + 0.4 * source.normal(size=(len(people), 64)))
    found = find_people(vectors, camera).people
    assert adjusted_rand_score(people, np.where(found == NOBODY, -1 - np.arange(len(found)), found)) > 0.7


def test_walks_past_one_camera_are_joined_into_people():
    source = np.random.default_rng(0)
    people, camera, _ = np.indices((150, 2, 4)).reshape(3, -1)
    walks = source.normal(size=(150, 1, 64)) + 1.8 * source.normal(size=(150, 2, 64))
    vectors = unit(walks[people, camera] + 0.5 * source.normal(size=(len(people), 64)))
    assert find_people(vectors, camera).signs["across cameras"] > 75


def test_the_people_held_out_of_an_adaptation_are_not_trained_on_and_outlast_a_resume(tiny, site):
    crops = find_crops(site)
    pixels, cameras = load_pixels(crops, tiny.manifest.size), Labels.of(crops).cameras
    task, resumed = (SelfTraining(load_network(tiny), pixels, cameras, load_recipe("adapt")) for _ in range(2))
    adopt_statistics(task.teacher, pixels)
    task.losses(0)
    assert len(set(task.labels.people[task.held_out])) == 10
    assert not any(task.held_out[task._batches.draw()].any() for _ in range(50))
    resumed.load_state_dict(task.state_dict())
    assert resumed.held_out.tolist() == task.held_out.tolist()


def test_long_tracks_and_repeated_frames_are_thinned():
    crops = [Crop(Path(str(frame)), camera, track="1") for camera in "ab" for frame in range(101)]
    kept = thin_tracks([*crops, Crop(Path("x"), "a"), Crop(Path("y"), "a")])
    assert len(kept) == 2 * CROPS_PER_TRACK + 2
    assert [crop.path.name for crop in kept[:CROPS_PER_TRACK]] == ["0", "20", "40", "60", "80", "100"]

    frames = np.eye(3, dtype=np.float32)[[0, 0, 1, 0] * 300 + [0]]
    assert distinct_rows(frames, np.array([0] * 1200 + [1])).tolist() == [0, 2, 1200]


def test_the_memory_follows_equation_7():
    memory = Memory(torch.zeros(1, 3, 2))
    memory.remember(torch.tensor([1]), torch.tensor([[[5.0, 0]]]), keep=0.6)
    memory.remember(torch.tensor([1]), torch.tensor([[[0.0, 2]]]), keep=0.6)
    length = math.hypot(0.6, 0.4)
    torch.testing.assert_close(memory.slots[0], torch.tensor([[0, 0], [0.6 / length, 0.4 / length], [0, 0]]))


def test_the_invariance_loss_on_a_case_worked_out_on_paper():
    cosines = 0.05 * torch.tensor([[[0.5, 0.25, 0.125, 0.125]]]).log()  # So these are the probabilities.
    own = torch.tensor([0])
    assert invariance_loss(cosines, own, own[None, :0], 0.05).item() == pytest.approx(math.log(2))
    expected = math.log(2) + (math.log(4) + math.log(8)) / 2
    assert invariance_loss(cosines, own, torch.tensor([[1, 2]]), 0.05).item() == pytest.approx(expected)


def test_neighbours_are_not_just_the_same_camera():
    cosines = torch.tensor([[0.9, 0.8, 0.8, 0.6, 0.1, 0.1]])
    assert nearest_slots(cosines, torch.tensor([0]), torch.tensor([0, 0, 0, 1, 1, 1]), 1).tolist() == [[3]]


def test_the_stargan_learns_the_cameras_colours_and_is_cached(site, tmp_path, capsys):
    crops = find_crops(site)
    pixels, cameras = load_pixels(crops, (32, 16)), Labels.of(crops).cameras
    arguments = (
        pixels,
        cameras,
        StarGanSettings(steps=400, width=8, blocks=1),
        tmp_path,
        torch.device("cpu"),
        math.inf,
    )
    torch.manual_seed(0)
    first = torch.from_numpy(pixels[cameras == 0])
    redrawn = learn_styles(*arguments).redraw(first, torch.ones(len(first), dtype=torch.long))

    def gap(crops):
        return np.abs(crops.numpy().mean((0, 1, 2)) - pixels[cameras == 1].mean((0, 1, 2))).sum()

    assert gap(redrawn) < gap(first) / 2
    assert torch.equal(learn_styles(*arguments).redraw(first, torch.ones(len(first), dtype=torch.long)), redrawn)
    assert "400 of 400 steps are in" in capsys.readouterr().err


@pytest.mark.parametrize("memory", [True, False])
def test_the_paper_task_fills_a_bank_for_the_head_and_for_each_part(sources, tiny_recipe, memory):
    recipe = load_recipe(str(tiny_recipe))
    recipe = recipe.model_copy(update={"invariance": recipe.invariance.model_copy(update={"memory": memory})})
    crops = find_crops(sources[0])
    pixels, labels = load_pixels(crops, recipe.network.size), Labels.of(crops)
    task = Invariance(
        Supervised(FusedNetwork(recipe.network), pixels, labels, recipe), pixels[:64], labels.cameras[:64], None
    )
    for _ in range(2):
        losses = task.losses(0.5)
        task.after_step(0.5)

    assert losses["invariance"] > 0 < losses["part invariance"]
    assert [bank.slots.shape for bank in task.memories] == [(1, 64 * memory, 4096), (4, 64 * memory, 32)]
    assert all(((bank.slots.norm(dim=-1) - 1).abs() < 1e-4).all() for bank in task.memories)
