"""Promises hold on the files that people really have, or say that they may not."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
from conftest import FIT_REVIEWS, FIXTURES, TINY, read, reviews, run

from uncreg import TextClassifier, TextRegressor, UncregError, UncregWarning, evaluate, load

pytestmark = pytest.mark.filterwarnings("ignore::uncreg.UncregWarning")
TRAIN, DEV, TEST = (reviews(rows, seed) for seed, rows in enumerate((300, 600, 1500), 10))
FIT_NUMBERS = "--feature", "x", "--label", "y"


def coverage(model, X, y, **options):
    return evaluate(model.predict_dist(X, **options), y, intervals=False)["coverage"]


def with_stock_phrases(frame):
    random, frame = np.random.default_rng(len(frame)), frame.copy()
    stock = random.random(len(frame)) < 0.4
    frame.loc[stock, "review"] = random.choice(["good room", "fine food"], stock.sum())
    frame.loc[stock, "stars"] = random.integers(1, 6, stock.sum())
    return frame


def line(rows, seed, noise=0.3, **columns):
    random = np.random.default_rng(seed)
    x = random.normal(size=rows)
    return pd.DataFrame({"x": x, "y": random.normal(x, noise), **columns})


@pytest.mark.parametrize("how", ["out of fold", "dev", "recalibrate"])
@pytest.mark.parametrize("estimator", [TextRegressor, TextClassifier])
def test_frequent_texts_count_as_often_as_they_occur(estimator, how):
    train, dev, test = (
        (frame.review, frame.stars if estimator is TextRegressor else frame.stars.round())
        for frame in map(with_stock_phrases, (TRAIN, DEV, TEST))
    )
    model = estimator(encoder=TINY).fit(*train, dev=dev if how == "dev" else None)
    if how == "recalibrate":
        model.recalibrate(*dev)
    assert model.about_["promise"] == ("approximate" if how == "out of fold" else "guaranteed")
    assert 0.88 < coverage(model, *test) < 0.99
    prediction = model.predict_dist(test[0])
    if estimator is TextRegressor:
        accepted, wrong = prediction.std <= model.largest_safe_std(1), abs(test[1] - prediction.mean) > 1
    else:
        accepted, wrong = (
            prediction.confidence >= model.lowest_safe_confidence(),
            model.predict(test[0]) != test[1],
        )
    assert wrong[accepted].sum() <= 0.1 * accepted.sum()


def test_a_file_that_holds_each_row_three_times_gives_the_intervals_of_one():
    model = TextRegressor(encoder=TINY).fit(TRAIN.review, TRAIN.stars)
    once, thrice = (
        model.recalibrate(rows.review, rows.stars).predict_dist(TEST.review[:5]).interval()
        for rows in (DEV[:29], pd.concat([DEV[:29]] * 3))
    )
    assert np.allclose(once, thrice, atol=0.01) and model.about_["promise"] == "guaranteed"


@pytest.mark.parametrize(
    "change", [str, str.upper, lambda text: text + ".", lambda text: text + " -- the staff"]
)
@pytest.mark.parametrize("prepare", [lambda frame: frame, with_stock_phrases])
def test_recalibrating_on_the_training_rows_is_refused(prepare, change):
    train = prepare(TRAIN)
    model = TextRegressor(encoder=TINY).fit(train.review, train.stars)
    with pytest.raises(UncregError, match="trained on all of these rows"):
        model.recalibrate(train.review[::-1].map(change), train.stars[::-1])


@pytest.mark.parametrize("digits", [0, 2])
def test_so_is_a_training_file_of_numbers_while_a_fresh_one_with_the_same_values_is_not(digits):
    train, fresh = (line(500, seed).round(digits) for seed in (0, 1))
    model = TextRegressor().fit(train[["x"]], train.y)
    with pytest.raises(UncregError, match="trained on all"):
        model.recalibrate(train[["x"]], train.y)
    assert model.recalibrate(fresh[["x"]], fresh.y).about_["held_out"]["n"] == 500


def test_evaluate_leaves_out_training_rows_and_counts_them(saved, folder):
    fresh = TEST[~TEST.review.isin(reviews(300).review)][:100]
    pd.concat([fresh, reviews(300)[:40]]).to_csv("mixed.csv", index=False)
    fresh.to_csv("fresh.csv", index=False)
    mixed, alone = (run("evaluate", saved, name, "--json") for name in ("mixed.csv", "fresh.csv"))
    assert "Left out 40 rows that the model was trained on" in mixed.stderr and "line 102" in mixed.stderr
    assert json.loads(mixed.stdout) == json.loads(alone.stdout) | {"left_out": 40}


def test_rows_that_tuned_a_model_give_no_guarantee_and_no_independent_check(folder):
    model = TextRegressor("tuned", TINY, settings={"epochs": 1}).fit(
        TRAIN.review, TRAIN.stars, dev=(DEV.review[:100], DEV.stars[:100])
    )
    model.save("model")
    DEV[:100].to_csv("dev.csv", index=False)
    assert (
        "no independent check"
        in run("evaluate", "model", "dev.csv", "--text", "review", "--label", "stars").stderr
    )
    assert model.recalibrate(DEV.review[:100], DEV.stars[:100]).about_["promise"] == "approximate"
    assert model.recalibrate(DEV.review[100:], DEV.stars[100:]).about_["promise"] == "guaranteed"


def test_a_model_keeps_no_text_and_a_released_one_says_that_it_cannot_tell(saved):
    stored = b"".join(path.read_bytes() for path in saved.iterdir() if path.suffix != ".html")
    assert not any(word in stored for word in (b"superb", b"coffee"))
    released, rows = load(FIXTURES / "format-1" / "numbers"), line(50, 0).rename(columns={"x": "length"})
    with pytest.warns(UncregWarning) as caught:
        released.recalibrate(rows[["length"]], rows.y)
    assert "cannot tell" in str(caught[0].message) and "cannot tell" in released.fitted_.promise_in_words()
    assert released.about_["promise"] == "approximate"


@pytest.mark.parametrize("ending", [".", " 17", " . the staff"])
def test_near_copies_are_held_out_together_and_counted(ending, folder):
    noise = TRAIN[:100].assign(stars=np.random.default_rng(0).uniform(1, 5, 100))
    pd.concat([noise, noise.assign(review=noise.review + ending)]).to_csv("twins.csv", index=False)
    assert (
        "Found 200 rows that are near-copies"
        in run("fit", "twins.csv", *FIT_REVIEWS, "--out", "model").stdout
    )
    assert "Found" not in run("fit", "twins.csv", *FIT_REVIEWS, "--no-near-copies", "--out", "naive").stdout
    honest, naive = (load(name).about_["held_out"]["rmse"] for name in ("model", "naive"))
    assert naive < honest and honest > 0.95 * noise.stars.std()


def test_many_translations_of_one_source_do_not_collapse_into_one_group():
    source = "the staff was good and the soup was fine and the room was superb " * 3
    model = TextRegressor(encoder=TINY).fit([(source, text) for text in TRAIN.review], TRAIN.stars)
    assert model.about_["near_copies"]["rows"] < 30 and model.fitted_.provenance.typical_group < 2


def grouped(groups, size, seed):
    frame = line(groups * size, seed, shop=np.arange(groups * size) // size + 1000 * seed)
    return frame.assign(y=frame.y + np.random.default_rng(seed).normal(0, 0.2, groups).repeat(size))


def test_groups_widen_intervals_smoothly_and_few_make_the_promise_approximate():
    model, widths, promises = TextRegressor().fit(line(300, 0)[["x"]], line(300, 0).y), [], []
    for size in 1, 3, 10, 30, 60:
        rows = grouped(300 // size, size, seed=1)
        rows["y"] = grouped(5, 60, seed=1).y
        model.recalibrate(rows[["x"]], rows.y, rows.shop)
        widths.append(np.diff(model.predict_dist(rows[["x"]][:1]).interval(), axis=0).item())
        promises.append(model.about_["promise"])
    assert (
        promises == ["guaranteed"] * 3 + ["approximate"] * 2
        and "5 groups" in model.fitted_.promise_in_words()
    )
    assert widths[-1] > widths[1] and (np.array(widths[1:]) / widths[:-1] < 1.35).all()
    with pytest.warns(UncregWarning, match="few large groups.*--calibrate-by"):
        model.recalibrate(rows[["x"]], rows.y, rows.shop // 2)


def test_the_risk_bound_allows_for_groups():
    model, new = TextRegressor().fit(line(300, 0)[["x"]], line(300, 0).y), grouped(500, 4, seed=999)
    broken = 0
    for seed in range(1, 61):
        rows = grouped(5, 60, seed)
        prediction = model.recalibrate(rows[["x"]], rows.y, rows.shop).predict_dist(new[["x"]])
        accepted = prediction.std <= model.largest_safe_std(0.55)
        broken += (abs(new.y - prediction.mean) > 0.55)[accepted].sum() > 0.1 * accepted.sum()
    assert broken <= 3


@pytest.mark.parametrize("method", ["quick", "linear"])
@pytest.mark.parametrize("spoil", [lambda y: np.r_[200, y[1:]], lambda y: 3 * y + 1])
def test_a_recalibration_leaves_no_trace_on_the_next(method, spoil):
    settings = None if method == "quick" else {"steps": 40}
    first, second = (
        TextRegressor(method, TINY, settings=settings).fit(TRAIN.review, TRAIN.stars) for _ in "12"
    )
    first.recalibrate(DEV.review[:60], spoil(DEV.stars[:60].to_numpy()))
    for model in first, second:
        model.recalibrate(DEV.review[60:160], DEV.stars[60:160])
    assert (
        first.predict_dist(TEST.review[:9]).to_frame().equals(second.predict_dist(TEST.review[:9]).to_frame())
    )


def test_nor_does_a_classifiers():
    frames = [line(700, seed) for seed in range(3)]
    first, second = (TextClassifier().fit(frames[0][["x"]], frames[0].y > 0) for _ in "12")
    first.recalibrate(frames[1][["x"]], np.arange(700) % 2 == 0)
    for model in first, second:
        model.recalibrate(frames[2][["x"]], frames[2].y > 0)
    assert np.array_equal(first.predict_proba(frames[0][["x"]]), second.predict_proba(frames[0][["x"]]))


@pytest.mark.parametrize("code", [99, -99, 999])
def test_a_wild_label_is_named_by_line_and_does_not_ruin_the_rest(code, folder):
    stars = line(40, 0).assign(y=lambda frame: (frame.y + 3).round().clip(1, 5))
    stars.drop(5).to_csv("clean.csv", index=False)
    stars.assign(y=stars.y.mask(stars.index == 5, code)).to_csv("coded.csv", index=False)
    message = run("fit", "coded.csv", *FIT_NUMBERS, "--out", "coded").stderr
    run("fit", "clean.csv", *FIT_NUMBERS, "--out", "clean")
    assert f"1 label ({code})" in message and "line 7" in message
    assert np.array_equal(*(load(name).predict_dist(stars[["x"]]).interval() for name in ("coded", "clean")))
    run("audit", "coded.csv", *FIT_NUMBERS, "--out", "ranked.csv")
    assert read("ranked.csv").y[0] == code


def test_the_std_and_the_acceptance_follow_the_stratum(folder):
    for name, seed in ("train.csv", 0), ("new.csv", 1):
        strata = np.resize(list("aaaaaaaabc"), 2000)
        line(2000, seed, np.select([strata == "a", strata == "b"], [0.2, 0.4], 3), z=strata).to_csv(
            name, index=False
        )
    run("fit", "train.csv", *FIT_NUMBERS, "--calibrate-by", "z", "--out", "model")
    run("predict", "model", "new.csv", "--tolerance", 1.5, "--out", "out.csv")
    by_stratum = read("out.csv").groupby("z")[["pred_std", "pred_accept"]].mean()
    assert np.allclose(by_stratum.pred_std, [0.2, 0.4, 3], rtol=0.25)
    assert by_stratum.pred_accept.round(1).tolist() == [1, 1, 0]

    train = read("train.csv")
    TextRegressor().fit(train[["x"]], train.y, calibrate_by=train.z).save("unnamed")
    run("predict", "unnamed", "new.csv", "--out", "out.csv")
    judged, written = (
        json.loads(run(*command, "--label", "y", "--json").stdout)
        for command in (("evaluate", "unnamed", "new.csv"), ("metrics", "out.csv"))
    )
    assert judged["width"] == pytest.approx(written["width"], rel=1e-3)


@pytest.mark.parametrize("method", ["quick", "linear"])
def test_recalibrate_mends_a_compressed_scale_and_keeps_its_coverage(method):
    settings = None if method == "quick" else {"steps": 200}
    model = TextRegressor(method, TINY, settings=settings).fit(TRAIN.review, TRAIN.stars)
    labels, old = 6 + 0.3 * TEST.stars, model.predict(TEST.review)
    best = np.std(labels - np.polyval(np.polyfit(old, labels, 1), old))
    model.recalibrate(DEV.review[:150], 6 + 0.3 * DEV.stars[:150])
    measures = evaluate(model.predict_dist(TEST.review), labels, intervals=False)
    assert measures["rmse"] < 1.1 * best and measures["coverage"] > 0.84


def test_with_times_the_latest_rows_judge_and_the_report_shows_them(folder):
    days = pd.date_range("2025-01-01", periods=600)
    frame = line(600, 0, np.linspace(0.1, 1, 600), day=days.strftime("%d/%m/%Y"))
    frame.sample(frac=1, random_state=0).to_csv("rated.csv", index=False)
    shown = run("fit", "rated.csv", *FIT_NUMBERS, "--time", "day", "--out", "model").stdout
    assert "Fitted on 480 rows, and judged on 120 later ones" in shown and "Approximate" in shown
    assert (
        load("model").about_["held_out"]["rmse"] > 0.8
        and "Coverage over time" in (folder / "model/report.html").read_text()
    )
    assert TextRegressor().fit(frame[["x"]], frame.y, time=days).about_["held_out"]["n"] == 120
    frame[:12].to_csv("ambiguous.csv", index=False)
    assert (
        "may be the month"
        in run("fit", "ambiguous.csv", *FIT_NUMBERS, "--time", "day", "--out", "m", code=2).stderr
    )


@pytest.fixture
def numbers_model(folder):
    line(500, 0).to_csv("train.csv", index=False)
    run("fit", "train.csv", *FIT_NUMBERS, "--out", "model")


def test_evaluate_by_finds_the_weak_group_and_check_raises_the_alarm(numbers_model, folder):
    shops = np.resize(["calm", "<b>rough</b>"], 400)
    line(400, 1, np.where(shops == "calm", 0.3, 0.9), shop=shops).to_csv("new.csv", index=False)
    result = json.loads(
        run(
            "evaluate", "model", "new.csv", "--by", "shop", "--check", "--json", "--report", "r.html", code=3
        ).stdout
    )
    calm, rough = (result["by"]["shop"][name]["intervals"]["coverage"] for name in shops[:2])
    assert calm[0] < 0.9 < calm[1] and rough[1] < 0.6 and not result["check"]["passed"]
    assert "&lt;b&gt;rough" in (folder / "r.html").read_text()
    line(400, 2).to_csv("sound.csv", index=False)
    assert "Check passed" in run("evaluate", "model", "sound.csv", "--check").stdout
    assert "limit is 100" in run("evaluate", "model", "sound.csv", "--by", "x", code=2).stderr


def test_the_summary_counts_rows_and_notices_another_kind_of_batch(numbers_model, folder):
    summaries = []
    for shift in 0, 4:
        line(200, 1).assign(x=lambda frame, shift=shift: frame.x + shift).to_csv("new.csv", index=False)
        result = run(
            "predict", "model", "new.csv", "--tolerance", 1, "--summary", "s.json", "--out", "out.csv"
        )
        summaries.append(json.loads((folder / "s.json").read_text()))
        assert summaries[-1]["accepted_share"] == read("out.csv").pred_accept.mean()
    usual, moved = summaries
    assert (usual["rows"], usual["scored"], usual["skipped"], usual["cut"]) == (200, 200, 0, 0)
    assert not usual["differs_from_calibration"] and moved["differs_from_calibration"]
    assert usual["novel_share"] < 0.15 < 0.8 < moved["novel_share"]
    assert result.stdout.splitlines()[-1].startswith("Approximate: on new rows like the 500 rows")


def test_one_cause_gives_one_warning():
    rows = line(120, 0, z=np.arange(120) // 4)
    model = TextRegressor().fit(rows[["x"]], rows.y, calibrate_by=rows.z)
    with warnings.catch_warnings(record=True, action="always") as caught:
        model.predict_dist(rows[["x"]], calibrate_by=rows.z).interval()
    assert len(caught) == 1 and "and 25 more" in str(caught[0].message)
