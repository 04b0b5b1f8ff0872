import pandas as pd
import pytest
from conftest import FIXTURES, TINY, read

from uncreg import load


@pytest.mark.filterwarnings("ignore::uncreg.UncregWarning")
@pytest.mark.parametrize(
    "path", sorted(FIXTURES.glob("format-*/*/")), ids=lambda path: f"{path.parent.name}/{path.name}"
)
def test_a_model_of_any_released_format_predicts_as_it_did(path, monkeypatch):
    monkeypatch.setenv("UNCREG_PRECISION", "fp32")
    expected = read(path / "expected.csv", dtype={"pred_class": str})
    found = (
        load(path, encoder=TINY, device="cpu").predict_dist(expected).to_frame(0.8).drop(columns="pred_note")
    )
    pd.testing.assert_frame_equal(found, expected[list(found)], check_dtype=False, atol=2e-3)
