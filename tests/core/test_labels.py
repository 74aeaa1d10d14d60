import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter, ValidationError

from fusereid.labels import Camera, Label, OptionalLabel, identifier

store, find = TypeAdapter(OptionalLabel).validate_python, TypeAdapter(Label).validate_python
SEVENS = [7, 7.0, " 7 ", "7.0", "7.", "7.00", "7.000000000000000000e+00", "[7]", "[7.0]", "[[7.]]", "tensor(7)"]
SEVENS += ["tensor([7.])", "tensor(7., device='cuda:0')", "tensor([7], dtype=torch.int32)", "np.int64(7)"]
SEVENS += ["np.float32(7.0)", "array([7.], dtype=float32)", "tf.Tensor(7, shape=(), dtype=int32)"]
NONES = [-1, float("nan"), "", " ", "-1", "-1.0", "tensor(-1.)", "[nan]", "[]", "NaN", "<NA>", "NA", "None", "null"]
NONES += ["NaT", "−1"]


@pytest.mark.parametrize("spelling", SEVENS)
def test_an_id_has_one_spelling(spelling):
    assert store(spelling) == find(spelling) == identifier(str(spelling)) == "7"


@pytest.mark.parametrize("spelling", NONES)
def test_no_id_is_stored_as_none_and_refused_as_a_filter(spelling):
    assert store(spelling) is identifier(str(spelling)) is None
    with pytest.raises(ValidationError, match="stands for no id"):
        find(spelling)


@pytest.mark.parametrize("text", ["0", "007", "007.0", "1.10", "1e3", "-7", "[red]", "[007]", "Nan", "Na", str(2**70)])
def test_other_text_stays_as_it_is(text):
    assert store(text) == find(text) == text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *((text, "too large") for text in ("9007199254740992.0", "1.23457E+11", "1e+16", "tensor(1.2346e+08)")),
        ("tensor([7, 8])", "several ids"),
    ],
)
def test_what_cannot_be_one_id_is_refused_and_still_has_a_key(text, cause):
    with pytest.raises(ValidationError, match=cause):
        store(text)
    assert identifier(text) == text


def test_accents_are_composed():
    assert {check("Zoe\u0308") for check in (store, find, TypeAdapter(Camera).validate_python)} == {"Zo\xeb"}


@given(st.lists(st.sampled_from([*"[]()-017., e+", "tensor(", "nan"])).map("".join))
def test_reading_an_id_again_changes_nothing(text):
    assert identifier(identifier(text) or "") == identifier(text)
