import json
from pathlib import Path

import pytest
import torch

from fusereid.errors import FusereidError
from fusereid_training.network.fused import FusedNetwork
from fusereid_training.recipe import BUILT_IN, Recipe, load_recipe

FIRST_BUNDLE = Path(__file__).parents[1] / "core/model/formats/bundle-1/manifest.json"


@pytest.mark.parametrize("path", sorted(BUILT_IN.glob("*.toml")), ids=lambda path: path.stem)
def test_a_built_in_recipe_builds_its_network(path):
    settings = load_recipe(path.stem).network
    assert FusedNetwork(settings).eval()(torch.zeros(1, *settings.size, 3)).parts.shape[1] == 6


def test_a_file_changes_the_default_or_the_base_that_it_names(tmp_path):
    (path := tmp_path / "recipe.toml").write_text("[network]\nparts = 4")
    assert load_recipe("default") == Recipe()
    assert load_recipe(str(path)).flattened() == Recipe().flattened() | {"network.parts": 4}
    assert load_recipe(str(path), "adapt").schedule == load_recipe("adapt").schedule
    path.write_text('base = "large"\n[network]\nparts = 4')
    network = load_recipe(str(path)).network
    assert (network.parts, network.size, network.widened) == (4, (256, 128), 0)


def test_the_plain_recipe_is_what_the_first_release_trained_by():
    released, plain = json.loads(FIRST_BUNDLE.read_text())["provenance"]["recipe"], load_recipe("plain")
    del released["schedule"]["refine_from"]
    assert plain.changed({name: released[name] for name in ("network", "schedule", "augmentation", "loss")}) == plain


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[network]\npart = 3", "network.part: unknown field"),
        ("[network]\nparts = 0", "fusion needs"),
        ("network = 3", "network: Input should be"),
        ("[", "not TOML"),
        ("base = [1]", "base must be a built-in recipe"),
        ("[export]\nfavour_parts = 1.5", "export.favour_parts is gone, .* Delete it"),
        ("[schedule]\nrefine_from = 0.5", "schedule.refine_from is gone"),
    ],
)
def test_a_faulty_recipe_names_the_cause(tmp_path, text, cause):
    (tmp_path / "recipe.toml").write_text(text)
    with pytest.raises(FusereidError, match=f"recipe.toml.*{cause}"):
        load_recipe(str(tmp_path / "recipe.toml"))
