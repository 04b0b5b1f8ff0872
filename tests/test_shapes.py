"""Stars, zeros and skew get one distribution, behind every output."""

import json

import numpy as np
import pandas as pd
import pytest
from conftest import TINY, read, reviews, run

from uncreg import TextRegressor, evaluate, load

pytestmark = pytest.mark.filterwarnings("ignore::uncreg.UncregWarning")
KINDS = {
    "stars": lambda x, random: np.clip(random.normal(4.4 + x, 0.7).round(), 1, 5),
    "zeros": lambda x, random: np.maximum(random.normal(x - 1.2, 0.7), 0),
    "counts": lambda x, random: random.poisson(np.exp(0.6 * x - 0.5)).astype(float),
    "skew": lambda x, random: x + random.exponential(size=len(x)),
    "bell": lambda x, random: random.normal(x),
}


def draw(kind, rows, seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=rows)
    return pd.DataFrame({"x": x}), KINDS[kind](x, random)


@pytest.fixture(scope="module", params=KINDS)
def case(request):
    X, y = draw(request.param, 3000, 1)
    model = TextRegressor().fit(*draw(request.param, 1000, 0))
    return request.param, model, model.predict_dist(X), y


def test_the_shape_is_learnt_where_it_helps_and_intervals_cover(case):
    kind, model, prediction, labels = case
    assert bool(model.fitted_.calibration.shapes) == (kind != "bell")
    assert (prediction.levels is not None) == (kind in ("stars", "counts"))
    most = 0.93 if kind in ("skew", "bell") else 0.99  # an interval takes in whole steps and atoms
    assert 0.87 < evaluate(prediction, labels, intervals=False)["coverage"] < most
    lower, upper = prediction.interval()
    assert kind in ("skew", "bell") or lower.min() >= labels.min()
    assert prediction.levels is None or np.isin([lower, upper], prediction.levels).all()


def test_probabilities_are_right_in_each_fifth_of_the_rows(case):
    _, _, prediction, labels = case
    for threshold in np.quantile(labels, [0.1, 0.3, 0.6, 0.9], method="lower"):
        stated = prediction.to_frame(threshold=threshold).pred_p_below.to_numpy()
        for rows in np.array_split(np.argsort(prediction.mean), 5):
            assert abs(stated[rows].mean() - np.mean(labels[rows] < threshold)) < 0.08


def test_every_output_comes_from_one_distribution(case):
    kind, _, prediction, _ = case
    prediction = prediction[:40]
    frame, draws = prediction.to_frame(), prediction.sample(4000, seed=0)
    for value in frame.pred_median, frame.pred_upper:
        assert np.allclose(
            np.mean(draws <= value.to_numpy()[:, None], axis=1), prediction.cdf(value), atol=0.04
        )
    assert (prediction.cdf(frame.pred_median) >= 0.5 - 1e-9).all() and (
        prediction.cdf(frame.pred_median - 1e-6) <= 0.5
    ).all()
    if prediction.levels is not None:
        columns = frame[[f"pred_p_{level:g}" for level in prediction.levels]]
        assert np.allclose(columns.sum(axis=1), 1) and np.allclose(columns, prediction.probabilities)
        assert np.allclose(np.exp(prediction.log_prob(prediction.levels[1])), columns.iloc[:, 1])
    if kind in ("skew", "bell"):
        assert np.allclose(prediction.quantile(0.95), frame.pred_upper)


def test_a_shape_is_saved(case, tmp_path):
    kind, model, prediction, _ = case
    model.save(tmp_path)
    assert load(tmp_path).predict_dist(draw(kind, 3000, 1)[0]).to_frame().equals(prediction.to_frame())


@pytest.mark.parametrize(
    ("old", "new"), [("stars", "stars"), ("bell", "stars"), ("stars", "zeros"), ("zeros", "bell")]
)
def test_recalibration_takes_the_shape_of_the_new_labels(old, new):
    model, (X, y) = TextRegressor().fit(*draw(old, 400, 0)), draw(new, 3000, 1)
    prediction = model.recalibrate(*draw(new, 450, 2)).predict_dist(X)
    assert (prediction.levels is not None) == (new == "stars") and model.about_["promise"] == "guaranteed"
    assert evaluate(prediction, y, intervals=False)["coverage"] > 0.86
    assert (
        new == "bell" or abs(prediction.cdf(np.median(y) + 1e-9).mean() - np.mean(y <= np.median(y))) < 0.07
    )


def test_a_published_system_gets_levels_when_it_is_recalibrated():
    train, fresh = reviews(150), reviews(150, seed=1)
    model = TextRegressor("linear", TINY, settings={"steps": 200}).fit(train.review, train.stars.round())
    assert model.recalibrate(fresh.review, fresh.stars.round()).predict_dist(["good"]).levels.tolist() == [
        1,
        2,
        3,
        4,
        5,
    ]


def test_the_commands_say_that_labels_come_in_steps_and_measure_as_graders_do(folder):
    for name, seed in ("train.csv", 0), ("new.csv", 1):
        X, y = draw("stars", 300, seed)
        X.assign(y=y, y2=KINDS["stars"](X.x, np.random.default_rng(seed + 5))).to_csv(name, index=False)
    assert "steps from" in run("fit", "train.csv", "--feature", "x", "--label", "y", "--out", "model").stdout
    assert "Confusion of levels" in (folder / "model" / "report.html").read_text()
    measures = json.loads(run("evaluate", "model", "new.csv", "--json").stdout)
    assert (
        measures["adjacent"] > measures["exact"] > 0.5
        and measures["qwk"] > 0.6
        and 0 < measures["rps"] < 0.12
    )

    run("fit", "train.csv", "--feature", "x", "--label", "y", "--label", "y2", "--out", "raters")
    measures = json.loads(run("evaluate", "raters", "new.csv", "--json").stdout)
    assert measures["prmse"] > 0.9 and measures["single_qwk"] > measures["raters_qwk"] > 0.4
    run("predict", "raters", "new.csv", "--raters", 1, "--out", "out.csv")
    assert abs(read("out.csv").pred_p_5.mean() - np.mean(read("out.csv").y == 5)) < 0.07


def test_no_spread_is_larger_than_the_scale_can_hold():
    X, y = draw("skew", 200, 0)
    model = TextRegressor(score_range=(1, 5)).fit(X, np.clip(y + 2, 1, 5))
    assert model.predict_dist(pd.DataFrame({"x": [1e4]})).std[0] <= 2


def test_a_model_that_knows_nothing_does_not_miss_a_whole_level():
    held = []
    for seed in range(12):
        (X, _), y = draw("bell", 1100, seed), reviews(1100, seed).stars
        model = TextRegressor().fit(X[:100], y[:100])
        held.append(evaluate(model.predict_dist(X[100:]), y[100:], intervals=False)["coverage"])
    assert np.mean(held) > 0.88 and min(held) > 0.8
