"""What was stored with a release opens."""

import hashlib
import json

import numpy as np
import pandas as pd
import pytest
from conftest import FIXTURES, TINY, predicted_columns, read, reviews

from uncreg import load


@pytest.mark.filterwarnings("ignore::uncreg.UncregWarning")
def test_an_old_model_can_be_fitted_again_with_the_settings_that_it_had():
    model, rows = load(FIXTURES / "format-1/mlp-variance", encoder=TINY), reviews(60)
    assert model.settings == {"epochs": 6, "learning_rate": 5e-3}
    assert model.set_params(encoder=TINY).fit(rows.review, rows.stars).about_["rate"] == 5e-3


@pytest.mark.filterwarnings("ignore::uncreg.UncregWarning")
@pytest.mark.parametrize(
    "path", sorted(FIXTURES.glob("format-*/*/model.json")), ids=lambda path: "/".join(path.parts[-3:-1])
)
def test_a_model_of_any_format_predicts_as_it_did_and_again_once_saved(path, tmp_path):
    expected = read(path.parent / "expected.csv", dtype={"pred_class": str})
    (model := load(path.parent, encoder=TINY, device="cpu")).save(tmp_path)
    for each in model, load(tmp_path, device="cpu"):
        found = predicted_columns(each, expected)
        columns = [name for name in expected if name.startswith("pred_") and name != "pred_note"]
        if path.parts[-3] < "format-3" and model_is_calibrated(path):
            columns = assert_what_follows_from_one_distribution(found, expected, columns)
        pd.testing.assert_frame_equal(found[columns], expected[columns], check_dtype=False, atol=2e-3)


def model_is_calibrated(path):
    model = json.loads(path.read_text())["model"]
    return model.get("targets", [model])[0]["calibration"] is not None


def assert_what_follows_from_one_distribution(found, expected, columns):
    """Before format 3, a mean and a std were not those of the distribution, and a run of steps could hold less
    than its level of it. Returns the other columns, which are unchanged."""
    for mean in (name for name in columns if name.endswith("_mean")):
        prefix = mean.removesuffix("mean")
        old, new = (
            frame.filter(like=prefix).rename(columns=lambda name, prefix=prefix: name.removeprefix(prefix))
            for frame in (expected, found)
        )
        draws = old.filter(regex=r"^p_\d")
        if len(draws.columns):
            levels = np.array([float(name[2:]) for name in draws])
            assert np.allclose(new["mean"], draws @ levels, atol=0.01)
            assert (new.lower <= old.lower).all() and (new.upper >= old.upper).all()
            columns = [name for name in columns if name not in (f"{prefix}lower", f"{prefix}upper")]
        else:
            assert (abs(new["mean"] - old["mean"]) < 1.1 * old["std"]).all()
            assert (new["std"] / old["std"]).between(0.8, 2.5).all()
    return [name for name in columns if not name.endswith(("_mean", "_std")) or name.endswith("rater_std")]


def test_the_released_models_have_not_been_written_again():
    files = sorted(path for path in FIXTURES.glob("format-1/*/*") if path.parent.name != "blend")
    digest = hashlib.sha256(b"".join(path.read_bytes().replace(b"\r\n", b"\n") for path in files)).hexdigest()
    assert digest == "2dd04aa6f3420720feb3e2e6d7eba3d38e167c5ea6dced12b188b9bc350fefca"
