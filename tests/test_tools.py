"""select, audit, raters, tolerance, strata and classification, through the command line."""

import json

import numpy as np
import pandas as pd
import pytest
from conftest import TINY, read, reviews, run, unseen

from uncreg import load

FIT = "--text", "review", "--label", "stars", "--encoder", TINY


def test_select_gives_distinct_new_rows_that_train_but_do_not_calibrate(saved, folder):
    pool = reviews(200, seed=3).drop(columns="stars")
    pd.concat([pool, pool.assign(review=pool.review.str.upper())]).to_csv("pool.csv", index=False)
    pool[:100].to_csv("done.csv", index=False)
    run("select", saved, "pool.csv", "--to-label", 3, "--exclude", "done.csv", "--out", "todo.csv")
    todo = read("todo.csv")
    assert todo.review.str.lower().nunique() == 3 and not set(todo.review.str.lower()) & set(
        pool.review[:100]
    )
    assert todo.stars.isna().all() and set(todo.label_source) == {"selected"}

    todo.assign(stars=3).to_csv("todo.csv", index=False)
    reviews(50).to_csv("train.csv", index=False)
    assert (
        "Fitted on 53 rows, and judged on 50"
        in run("fit", "train.csv", "todo.csv", *FIT, "--out", "model").stdout
    )
    assert "randomly drawn" in run("evaluate", "model", "todo.csv", code=2).stderr
    assert "either" in run("select", saved, "pool.csv", "--out", "todo.csv", code=2).stderr


@pytest.mark.parametrize("rule", ["extremes", "dev", "peak", 0.45])
def test_pseudo_labels_do_not_narrow_the_intervals(saved, folder, rule):
    reviews(1000, seed=3).drop(columns="stars").to_csv("pool.csv", index=False)
    run("select", saved, "pool.csv", "--confident", "--rule", rule, "--out", "pseudo.csv")
    pseudo, teacher = read("pseudo.csv"), load(saved)
    assert 0 < len(pseudo) < 1000 and np.allclose(pseudo.stars, teacher.predict(pseudo.review))
    run("fit", saved.parent / "train.csv", "pseudo.csv", *FIT, "--range", 1, 5, "--out", "student")
    student = load("student")
    assert len(student.fitted_.calibration.conformal.stds) == len(teacher.fitted_.calibration.conformal.stds)
    assert student.about_["held_out"]["width"] == pytest.approx(teacher.about_["held_out"]["width"], rel=0.05)


def test_audit_puts_swapped_labels_first_and_keeps_every_row(folder):
    frame = reviews(300).assign(id=range(300))
    wrong = frame.index[abs(frame.stars - 3) > 1.8][:6]
    frame.loc[wrong, "stars"] = 6 - frame.stars[wrong]
    frame.loc[299, "stars"] = np.nan
    frame.to_csv("rated.csv", index=False)
    run("audit", "rated.csv", *FIT, "--out", "ranked.csv")
    ranked = read("ranked.csv")
    assert set(ranked.id[:6]) == set(wrong) and sorted(ranked.id) == list(range(300))
    assert ranked.suspicion[:-1].is_monotonic_decreasing and ranked.pred_note.iloc[-1] == "not judged"


def test_intervals_cover_the_mean_of_any_number_of_raters(folder):
    random = np.random.default_rng(0)
    x = random.uniform(0, 1, (4000, 2))
    ratings = random.normal(4 * x[:, :1], 0.2 + x[:, 1:], (4000, 5))
    frame = pd.DataFrame(
        np.hstack([x, np.where(random.random((4000, 5)) < [0, 0, 0.3, 0.3, 0.3], np.nan, ratings)]),
        columns=["x", "z", *"abcde"],
    )
    frame[:2000].to_csv("train.csv", index=False)
    frame[2000:].to_csv("test.csv", index=False)
    run(
        "fit",
        "train.csv",
        "--feature",
        "x",
        "--feature",
        "z",
        *(f"--label={name}" for name in "abcde"),
        "--out",
        "model",
    )
    for raters in 1, 5:
        run("predict", "model", "test.csv", "--raters", raters, "--out", "out.csv")
        out = read("out.csv")
        assert (
            abs(
                pd.Series(ratings[2000:, :raters].mean(1)).between(out.pred_lower, out.pred_upper).mean()
                - 0.9
            )
            < 0.035
        )
        assert np.abs(out.pred_rater_std - 0.2 - out.z).mean() < 0.07
    assert "extrapolated" in run("predict", "model", "test.csv", "--raters", 50, "--out", "out.csv").stderr
    assert json.loads(run("evaluate", "model", "test.csv", "--json").stdout)["kl1"] > 0


def test_raters_needs_several_label_columns(saved, folder):
    reviews(5).to_csv("new.csv", index=False)
    assert "each rater" in run("predict", saved, "new.csv", "--raters", 3, "--out", "out.csv", code=2).stderr


def test_calibrate_by_covers_each_value(folder):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"x": random.uniform(0, 5, 4000), "shop": random.choice(["calm", "wild"], 4000, p=[0.75, 0.25])}
    )
    frame["y"] = random.normal(frame.x, np.where(frame.shop == "calm", 0.2, 1))
    frame.loc[3999, "shop"] = "new"
    frame[:2000].to_csv("train.csv", index=False)
    frame[2000:].to_csv("test.csv", index=False)
    run("fit", "train.csv", "--feature", "x", "--label", "y", "--calibrate-by", "shop", "--out", "model")
    assert "no calibration row has" in run("predict", "model", "test.csv", "--out", "out.csv").stderr
    out = read("out.csv")
    held = out.y.between(out.pred_lower, out.pred_upper).groupby(out.shop).mean()
    assert np.allclose(held[["calm", "wild"]], 0.9, atol=0.04) and out.pred_upper.iloc[-1] == np.inf


def test_tolerance_accepts_safe_rows_or_says_none(saved, folder):
    reviews(1000, seed=1).to_csv("new.csv", index=False)
    assert "Accepted none" in run("predict", saved, "new.csv", "--tolerance", 0.05, "--out", "out.csv").stdout
    assert not read("out.csv").pred_accept.any()
    run("predict", saved, "new.csv", "--tolerance", 1.3, "--out", "out.csv")
    accepted = read("out.csv").query("pred_accept")
    assert len(accepted) > 300 and (abs(accepted.stars - accepted.pred_mean) > 1.3).mean() <= 0.1


def test_recalibrate_restores_coverage_and_keeps_the_original(saved, folder):
    frame = reviews(600, seed=1)
    frame["stars"] = np.clip(np.random.default_rng(0).normal(frame.stars, 1.5), 1, 5)
    frame[:100].to_csv("few.csv", index=False)
    frame[100:].to_csv("test.csv", index=False)
    assert "Before" in run("recalibrate", saved, "few.csv", "--out", "moved").stdout
    old, new = (
        json.loads(run("evaluate", model, "test.csv", "--json").stdout)["coverage"]
        for model in (saved, "moved")
    )
    assert old < 0.7 and new > 0.83 and (folder / "moved" / "report.html").exists()


def test_words_as_labels_make_a_classifier_for_every_command(folder):
    for name, frame in ("train", reviews(300)), ("test", unseen(300)):
        frame.assign(stars=pd.cut(frame.stars, [0, 2.5, 3.5, 5], labels=["bad", "so <so>", "good"])).to_csv(
            f"{name}.csv", index=False
        )
    assert "commonest class" in run("fit", "train.csv", *FIT, "--out", "model").stdout
    assert "so <so>" not in (folder / "model" / "report.html").read_text()
    run("predict", "model", "test.csv", "--risk", 0.2, "--out", "out.csv")
    out = read("out.csv")
    assert list(out)[3:] == [
        f"pred_{name}"
        for name in (
            "class",
            "confidence",
            "set",
            "p_bad",
            "p_good",
            "p_so <so>",
            "level",
            "novelty",
            "note",
            "accept",
        )
    ]
    assert [json.loads(cell)[0] for cell in out.pred_set] == list(out.pred_class)
    assert out.pred_accept.any() and (out.pred_class != out.stars)[out.pred_accept].mean() <= 0.2
    ours = json.loads(run("evaluate", "model", "test.csv", "--json").stdout)
    theirs = json.loads(
        run("metrics", "out.csv", "--label", "stars", "--json", "--report", "report.html").stdout
    )
    assert ours["accuracy"] > 0.7 and all(
        ours[name] == pytest.approx(theirs[name]) for name in ("ece", "nll", "coverage")
    )
    run("audit", "train.csv", *FIT, "--out", "ranked.csv")
    assert (read("ranked.csv").eval("pred_class != stars")[:5]).all()
    run("select", "model", "test.csv", "--to-label", 2, "--out", "todo.csv")
    assert len(read("todo.csv")) == 2
    run("select", "model", "test.csv", "--confident", "--rule", 0.2, "--out", "pseudo.csv")
    assert len(read("pseudo.csv")) == out.pred_accept.sum()
    read("test.csv").query("stars != 'bad'").to_csv("partial.csv", index=False)
    assert (
        "No calibration row has the label 'bad'"
        in run("recalibrate", "model", "partial.csv", "--out", "moved").stderr
    )


def test_labels_with_units_are_not_taken_for_classes(folder):
    reviews(40).assign(stars=lambda frame: frame.stars.round().astype(int).astype(str) + " stars").to_csv(
        "train.csv", index=False
    )
    assert "as numbers" in run("fit", "train.csv", *FIT, "--out", "model").stderr
    assert load("model").task == "regression"
    run("fit", "train.csv", *FIT, "--task", "classification", "--out", "model")
    assert "5 stars" in load("model").classes_
