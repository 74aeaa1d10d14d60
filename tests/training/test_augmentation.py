import pytest
import torch

from fusereid_training.data.augmentation import augment, with_twins
from fusereid_training.recipe import AugmentationSettings

COUNT = 200
ROWS = torch.arange(100, dtype=torch.uint8)[None, :, None, None].expand(COUNT, 100, 20, 3)
"""Each pixel holds the number of its row."""
FLAT = torch.full((COUNT, 64, 32, 3), 200, dtype=torch.uint8)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def only(pixels, **settings):
    return augment(pixels, AugmentationSettings(**dict.fromkeys(AugmentationSettings.model_fields, 0) | settings))


def changed(pixels, **settings):
    return ((only(pixels, **settings).pixels - pixels).abs() > 0.5).any(-1)


def test_with_nothing_asked_for_a_crop_is_at_most_mirrored():
    assert not changed(ROWS).any()


@pytest.mark.parametrize("name", ["cut", "loose", "letterboxed", "drawn_on", "dim", "erase"])
def test_a_chance_is_the_share_of_crops_that_change(name):
    assert changed(ROWS, **{name: 0.3}).flatten(1).any(1).float().mean().item() == pytest.approx(0.3, abs=0.1)


def test_a_cut_crop_keeps_its_head_and_loses_up_to_two_fifths_from_below():
    ends = only(ROWS, cut=1).pixels[:, [0, -1], 0, 0]
    assert ends[:, 0].max() < 1
    assert ends[:, 1].min().item() == pytest.approx(60, abs=2)


def test_spans_say_where_the_rows_came_from():
    pixels, spans = only(ROWS, shift=0.06, cut=0.5, loose=0.5)
    for row in (30, 70):
        expected = 100 * torch.lerp(spans[:, 0], spans[:, 1], (row + 0.5) / 100) - 0.5
        torch.testing.assert_close(pixels[:, row, 10, 0], expected, atol=0.1, rtol=0)
    assert spans.min() < -0.2 < 1.2 < spans.max()


def test_letterboxing_puts_black_grey_or_white_bars_at_the_sides():
    pixels = only(FLAT, letterboxed=1).pixels.round()
    assert pixels[:, :, -1].unique().tolist() == [0, 114, 128, 255]
    assert (pixels == 200).float().mean((1, 2, 3)).min().item() == pytest.approx(1 / 2.8, abs=0.05)


def test_a_drawn_box_leaves_the_middle_alone():
    drawn = changed(FLAT, drawn_on=1)
    assert not drawn[:, 14:56, 6:26].any()
    assert drawn[:, 32, :6].any(1).float().mean() > 0.8


def test_someone_else_covers_a_side_and_never_most_of_a_crop():
    people = torch.arange(COUNT, dtype=torch.uint8)[:, None, None, None].expand_as(FLAT)
    hidden = changed(people, covered=1).float().mean((1, 2))
    assert 0.05 < hidden.min() < hidden.max() < 0.5


def test_dim_light_is_darker_and_tinted():
    colours = only(FLAT, dim=1).pixels.mean((1, 2))
    assert colours.mean().item() == pytest.approx(130, abs=10)
    assert (colours.amax(1) / colours.amin(1)).max().item() == pytest.approx(1.55, abs=0.05)


def test_a_twin_is_all_of_a_persons_crops_with_red_and_blue_swapped():
    people = torch.arange(200).repeat_interleave(2)
    pixels, classes = with_twins(torch.tensor([10, 20, 30], dtype=torch.uint8).expand(400, 4, 2, 3), people, 0.4)
    assert torch.equal(classes // 2, people)
    assert torch.equal(classes[::2], classes[1::2])
    assert (classes % 2).float().mean().item() == pytest.approx(0.4, abs=0.1)
    assert pixels[:, 0, 0].tolist() == [[30, 20, 10] if each % 2 else [10, 20, 30] for each in classes]
