import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from conftest import TINY, read, reviews, run, unseen

from uncreg import load

FIT = "--text", "review", "--label", "stars", "--encoder", TINY
ADDED = [
    "mean",
    "std",
    "lower",
    "upper",
    "level",
    "aleatoric_std",
    "epistemic_std",
    "novelty",
    "note",
    "median",
]


def test_help_imports_nothing_heavy():
    code = "import sys, uncreg.cli.main; print({'numpy', 'pandas', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_predict_keeps_rows_and_columns_and_adds_its_own(saved, folder):
    new = reviews(2500, seed=1)
    new.to_csv("new.csv", index=False)
    run("predict", saved, "new.csv", "--out", "out.csv", "--threshold", 3, "--level", 0.8)
    out = read("out.csv")
    assert list(out) == [*new, *(f"pred_{name}" for name in [*ADDED[:-1], "p_below", ADDED[-1]])]
    pd.testing.assert_frame_equal(out[list(new)], new)
    assert np.allclose(out.pred_aleatoric_std**2 + out.pred_epistemic_std**2, out.pred_std**2)
    assert out.pred_lower.min() >= 1 and out.pred_upper.max() <= 5
    assert abs(out.stars.between(out.pred_lower, out.pred_upper).mean() - 0.8) < 0.06
    assert abs(out.pred_p_below.mean() - (out.stars < 3).mean()) < 0.03
    assert np.allclose(out.pred_mean, load(saved).predict(new.review))


def test_older_predictions_are_replaced_with_a_warning(saved, folder):
    reviews(20).to_csv("new.csv", index=False)
    run("predict", saved, "new.csv", "--out", "first.csv", "--threshold", 3)
    assert "Replacing the older" in run("predict", saved, "first.csv", "--out", "second.csv").stderr
    pd.testing.assert_frame_equal(read("second.csv"), read("first.csv").drop(columns="pred_p_below"))


def test_metrics_of_the_output_equal_evaluate(saved, folder):
    unseen(200).to_csv("new.csv", index=False)
    run("predict", saved, "new.csv", "--out", "out.csv")
    ours = json.loads(run("evaluate", saved, "new.csv", "--json", "--report", "report.html").stdout)
    theirs = json.loads(run("metrics", "out.csv", "--label", "stars", "--json").stdout)
    for name in "schema_version", "n", "r", "rmse", "level", "coverage", "width", "cal", "nlpd", "shp":
        assert ours[name] == pytest.approx(theirs[name])
    page = (folder / "report.html").read_text()
    assert page.count("<svg") == 5 and "src=" not in page and "<link" not in page


def test_json_is_strict_when_a_measure_is_not_finite(folder):
    (folder / "flat.csv").write_text("y,m,s\n1,2,0\n2,2,0\n3,2,0\n")
    text = run(
        "metrics", "flat.csv", "--label", "y", "--mean", "m", "--std", "s", "--json", "--report", "r.html"
    ).stdout
    result = json.loads(text, parse_constant=pytest.fail)
    assert result["r"] is None and result["nll"] is None and result["coverage"] == pytest.approx(1 / 3)


def test_against_compares_models_that_read_different_columns(saved, folder):
    reviews(100).to_csv("train.csv", index=False)
    reviews(200, seed=1).to_csv("test.csv", index=False)
    fitted = run(
        "fit", "train.csv", "--text", "reply", "--label", "stars", "--encoder", TINY, "--out", "blind"
    )
    assert "no better than the mean" in fitted.stderr and "Do not rely" in fitted.stdout
    result = json.loads(run("evaluate", saved, "test.csv", "--against", "blind", "--json").stdout)
    assert result["against"]["intervals"]["rmse"][1] < 0
    assert result["against"]["coverage"] > 0.8


def test_dev_rows_give_a_guarantee_unless_they_repeat_training_rows(folder):
    reviews(100).to_csv("train.csv", index=False)
    pd.concat([reviews(60, seed=1), reviews(100)[:5]]).to_csv("dev.csv", index=False)
    result = run("fit", "train.csv", *FIT, "--dev", "dev.csv", "--out", "model")
    assert "Left out 5 dev rows" in result.stderr and "Guaranteed" in result.stdout
    assert len(load("model").fitted_.calibration.conformal.stds) == 60
    assert (
        "No dev row is left"
        in run("fit", "train.csv", *FIT, "--dev", "train.csv", "--out", "model", code=2).stderr
    )


def test_rows_without_a_label_are_counted_and_a_bad_label_names_its_line(folder):
    frame = reviews(50).astype({"stars": object})
    frame.loc[[3, 4], "stars"] = ["", "NaN"]
    frame.to_csv("gaps.csv", index=False)
    result = run("fit", "gaps.csv", *FIT, "--out", "model")
    assert (
        "Left out 2 rows of gaps.csv with no label (lines 5, 6)" in result.stderr
        and "48 rows" in result.stdout
    )
    for bad in "five", "inf":
        frame.loc[10, "stars"] = bad
        frame.to_csv("bad.csv", index=False)
        assert "line 12" in run("fit", "bad.csv", *FIT, "--out", "other", code=2).stderr
    assert not (folder / "other").exists()


def test_a_row_that_cannot_be_scored_keeps_its_place(saved, folder):
    (folder / "new.csv").write_text(f"id,review\n1,NA\n2,\n3,{'good ' * 9000}\n4,007\n")
    result = run("predict", saved, "new.csv", "--out", "out.csv")
    out = read("out.csv", dtype={"review": str})
    assert list(out.review[[0, 3]]) == ["NA", "007"] and list(out.pred_mean.isna()) == [
        False,
        True,
        False,
        False,
    ]
    assert out.pred_note[1] == "not scored, no text in review" and "cut" in out.pred_note[2]
    assert "1 row: cut to the encoder's window" in result.stderr and "Scored 3 of 4 rows" in result.stdout


def test_a_file_with_no_rows_gives_a_header(saved, folder):
    (folder / "new.csv").write_text("review\n")
    run("predict", saved, "new.csv", "--out", "out.csv")
    assert list(read("out.csv")) == ["review", *(f"pred_{name}" for name in ADDED)]


def test_a_file_without_a_header_takes_column_numbers(folder):
    reviews(60).to_csv("pairs.tsv", sep="\t", index=False, header=False)
    assert (
        "60 rows"
        in run(
            "fit", "pairs.tsv", "--text", 1, "--text", 2, "--label", 3, "--encoder", TINY, "--out", "model"
        ).stdout
    )
    run("predict", "model", "pairs.tsv", "--out", "out.tsv")
    assert json.loads(run("metrics", "out.tsv", "--label", 3, "--json").stdout)["n"] == 60


@pytest.mark.parametrize(
    ("arguments", "cure"),
    [
        (["--text", "reveiw", "--label", "stars"], "Did you mean 'review'"),
        (["--text", "review"], "--label"),
        (["--label", "stars"], "--text"),
        (["--text", "stars", "--label", "stars"], "given twice"),
        ([*FIT, "--range", 5, 1], "such as 1 5"),
        ([*FIT, "--range", 2, 5], "outside the range"),
        ([*FIT, "--level", 90], "between 0 and 1"),
        ([*FIT, "--method", "quik"], "Did you mean 'quick'"),
        ([*FIT, "--device", "gpu"], "Choose from"),
        ([*FIT, "--method", "tuned", "--set", "epoch=2"], "Did you mean 'epochs'"),
        ([*FIT, "--dev", "missing.csv"], "missing.csv"),
        (["--text", "review", "--label", "stars", "--encoder", "."], "not an encoder"),
    ],
)
def test_a_mistake_gets_one_message_with_the_cure(folder, arguments, cure):
    reviews(30).to_csv("train.csv", index=False)
    result = run("fit", "train.csv", *arguments, "--out", "model", code=2)
    assert cure in result.stderr and result.stderr.count("\n") == 1 and not result.stdout


def test_no_output_replaces_an_input_or_a_strangers_folder(saved, folder):
    reviews(30).to_csv("train.csv", index=False)
    (folder / "link.csv").symlink_to("train.csv")
    before = (folder / "train.csv").read_bytes()
    run("fit", "train.csv", *FIT, "--out", "train.csv", code=2)
    run("fit", "train.csv", *FIT, "--out", ".", code=2)
    run("predict", saved, "train.csv", "--out", "link.csv", code=2)
    run("predict", saved, "train.csv", "--out", saved / "model.json", code=2)
    run("evaluate", saved, "train.csv", "--report", "train.csv", code=2)
    run("audit", "train.csv", *FIT, "--out", "train.csv", code=2)
    run("recalibrate", saved, "train.csv", "--out", saved, code=2)
    assert (folder / "train.csv").read_bytes() == before and len(list(folder.iterdir())) == 2
