"""Data frames, vectors, log-probabilities and checkpoints that users bring, and the flags that route their rows."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import FIXTURES, TINY, read, reviews, run, unseen
from mapie.risk_control import BinaryClassificationController
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import uncreg
from uncreg import TextClassifier, TextRegressor, UncregError, evaluate, load
from uncreg.serving.service import Service, picture_of, read_request

pytestmark = pytest.mark.filterwarnings("ignore::uncreg.UncregWarning")


def test_predictions_keep_the_index_and_show_themselves(folder):
    rows, new = reviews(200), unseen(60).set_axis(range(1000, 1060))[::-1]
    new.loc[1059, "review"] = "<b>good</b> soup"
    for model, labels in (
        (TextRegressor, lambda each: each.stars),
        (TextClassifier, lambda each: each.stars > 3),
    ):
        prediction = model(encoder="none").fit(rows.review, labels(rows)).predict_dist(new.review)
        assert prediction.to_frame().index.equals(new.index) and prediction[
            2:4
        ].to_frame().index.tolist() == [1057, 1056]
        assert "1059" in prediction._repr_html_() and prediction.plot().axes
        result = evaluate(prediction, labels(new))
        assert (
            json.loads(json.dumps(result))["n"] == 60
            and "useful" in result._repr_html_()
            and len(result.plot().axes) == 2
        )
        result.report("report.html")
        assert "<b>good" not in (page := (folder / "report.html").read_text()) and "The worst misses" in page


def test_the_functions_give_what_the_commands_write(saved, folder):
    (rows := unseen(40)).to_csv("rows.csv", index=False)
    rows.index = [f"r{row}" for row in range(40)]
    run(
        "audit", "rows.csv", "--text", "review", "--label", "stars", "--encoder", "none", "--out", "audit.csv"
    )
    run("select", saved, "rows.csv", "--to-label", 5, "--out", "select.csv")
    run("explain", saved, "rows.csv", "--out", "explain.csv")
    ours = {
        "audit": uncreg.audit(rows, text="review", label="stars", encoder="none"),
        "select": uncreg.select(load(saved), rows, 5),
        "explain": uncreg.explain(saved, rows, report="why.html"),
    }
    for name, frame in ours.items():
        written = read(f"{name}.csv").drop(columns="pred_note", errors="ignore")
        pd.testing.assert_frame_equal(
            frame[list(written)].reset_index(drop=True), written, check_dtype=False, atol=1e-4
        )
        assert frame.review.equals(rows.review[frame.index])
    assert "This model predicts stars (from 1 to 5), from review." in (folder / "why.html").read_text()


@pytest.mark.parametrize("kind", ["parquet", "jsonl"])
def test_a_column_of_vectors_is_a_feature(folder, kind):
    random = np.random.default_rng(0)
    vectors = random.normal(size=(400, 48)).round(3)
    rows = pd.DataFrame({"vector": list(vectors), "y": random.normal(vectors[:, :4].sum(1), 0.3)})
    for name, part in (
        ("train", rows[:300]),
        ("new", rows[300:]),
        ("short", rows[:5].assign(vector=[[1.0, 2]] * 5)),
    ):
        part.to_parquet(f"{name}.{kind}") if kind == "parquet" else part.to_json(
            f"{name}.{kind}", orient="records", lines=True
        )
    run("fit", f"train.{kind}", "--feature", "vector", "--label", "y", "--out", "model")
    TextRegressor().fit(rows[["vector"]][:300], rows.y[:300]).save("python")
    for model in "model", "python":
        run("predict", model, f"new.{kind}", "--out", "out.csv")
        assert np.allclose(read("out.csv").pred_mean, load(model).predict(rows[["vector"]][300:]), atol=1e-4)
        assert np.corrcoef(read("out.csv").pred_mean, rows.y[300:])[0, 1] > 0.95
    assert "48 features" in run("predict", "model", f"short.{kind}", "--out", "out.csv", code=2).stderr
    service = Service({"": load("python").fitted_})
    asked = read_request(
        json.dumps({"rows": [{"vector": vectors[300].tolist()}]}).encode(), service.columns, True
    )
    assert service.answers([asked])[0].body["predictions"][0]["pred_mean"] == pytest.approx(
        read("out.csv").pred_mean[0], abs=1e-4
    )


def test_minus_infinity_is_a_token_that_the_judge_did_not_list(folder):
    random = np.random.default_rng(0)
    quality = random.uniform(1, 5, 400)
    logs = pd.DataFrame(-2 * (quality[:, None] - np.arange(1, 6)) ** 2).add_prefix("p")
    logs, labels = logs.where(logs > -9, -np.inf), random.normal(quality, 0.3)
    logs.assign(y=labels).to_csv("judge.csv", index=False)
    run("fit", "judge.csv", *(f"--feature={name}" for name in logs), "--label", "y", "--out", "model")
    measures = load("model").about_["held_out"]
    assert measures["n"] == 400 and measures["rmse"] < 0.35
    assert TextRegressor().fit(logs, labels).about_["held_out"]["rmse"] == pytest.approx(
        measures["rmse"], abs=1e-4
    )


def test_a_checkpoint_keeps_its_head_and_gets_error_bars_from_unseen_rows_alone(folder):
    rows = reviews(900)
    rows["stars"] += np.random.default_rng(0).normal(0, 0.5, 900)
    train, dev, test = rows[:100], rows[100:400], rows[400:]
    torch.manual_seed(0)
    tokenizer, network = (
        AutoTokenizer.from_pretrained(TINY),
        AutoModelForSequenceClassification.from_pretrained(TINY, num_labels=1).eval(),
    )
    batch, optimizer = (
        tokenizer(list(train.review), padding=True, return_tensors="pt"),
        torch.optim.Adam(network.parameters(), 5e-3),
    )
    for _ in range(200):
        optimizer.zero_grad()
        network(**batch, labels=torch.tensor(train.stars.to_numpy(), dtype=torch.float32)).loss.backward()
        optimizer.step()
    network.save_pretrained("mine")
    tokenizer.save_pretrained("mine")

    with pytest.raises(UncregError, match="has not seen as --dev"):
        TextRegressor(encoder="mine").fit(train.review, train.stars)
    TextRegressor(encoder="mine").fit(train.review, train.stars, dev=(dev.review, dev.stars)).save("model")
    model = load("model")
    own = network(**batch).logits.detach().numpy()[:, 0]
    measures = evaluate(model.predict_dist(test.review), test.stars, intervals=False)
    assert np.corrcoef(model.predict(train.review), own)[0, 1] > 0.97
    assert np.std(own - train.stars) < measures["rmse"] / 2 and measures["coverage"] > 0.86


@pytest.mark.parametrize("is_class", [False, True])
def test_the_miss_rate_holds_over_repeated_draws(is_class):
    random = np.random.default_rng(0)

    def draw(rows):
        x = random.normal(size=(rows, 1))
        y = random.normal(x[:, 0], 0.7)
        return x, y < -0.7 if is_class else y, y < -0.7

    model = (TextClassifier if is_class else TextRegressor)().fit(*draw(500)[:2])
    asked, (x, _, is_low), missed = {"positive": True} if is_class else {"threshold": -0.7}, draw(5000), []
    for _ in range(60):
        missed.append(
            1 - model.recalibrate(*draw(500)[:2]).flag(x, 0.1, confidence=0.9, **asked)[is_low].mean()
        )
    assert np.mean(np.array(missed) > 0.1) < 0.2 and np.mean(missed) > 0.05


def test_we_flag_no_more_rows_than_mapies_risk_control():
    random = np.random.default_rng(0)
    x = random.normal(size=(5000, 1))
    y = random.normal(x[:, 0], 0.7)
    model = TextRegressor().fit(x[:500], y[:500]).recalibrate(x[500:2000], y[500:2000])

    def probabilities(rows):
        return np.column_stack([1 - (low := model.predict_dist(rows).cdf(-0.7)), low])

    theirs = BinaryClassificationController(probabilities, "recall", 0.95, 0.95).calibrate(
        x[500:2000], y[500:2000] < -0.7
    )
    assert 0.4 < model.flag(x[2000:], 0.05, threshold=-0.7).mean() <= theirs.predict(x[2000:]).mean()


def test_predict_flags_rows_and_says_how_many(saved, folder):
    unseen(100).assign(review=lambda rows: rows.review.where(rows.index > 0, "")).to_csv(
        "new.csv", index=False
    )
    said = run(
        "predict", saved, "new.csv", "--threshold", 2.5, "--miss-rate", 0.05, "--out", "out.csv"
    ).stdout
    out = read("out.csv")
    assert f"Flagged {out.pred_flag.sum()} (" in said and out.pred_flag[0]
    assert out.pred_flag[out.stars < 2.5].mean() > 0.9 and not out.pred_flag[1:][out.stars > 4].any()
    assert (
        "--threshold"
        in run("predict", saved, "new.csv", "--miss-rate", 0.05, "--out", "out.csv", code=2).stderr
    )
    with pytest.raises(UncregError, match="recalibrate"):
        load(FIXTURES / "format-2" / "numbers").flag([[1.0]], threshold=2)


def test_the_bars_inside_an_interval_add_up_to_its_level():
    row = uncreg.Prediction([3.1], [0.5], score_range=(1, 5))
    [lower], [upper] = row.interval(0.5)
    bars = picture_of(row, 0.5)["bars"]
    assert sum(
        bar["probability"] for bar in bars if lower <= bar["from"] and bar["to"] <= upper
    ) == pytest.approx(0.5)


def test_a_report_names_a_missed_class_the_better_model_and_the_warnings(saved, folder):
    rows = reviews(600).assign(
        kind=lambda each: np.where(each.index % 8 == 0, "mixed", np.where(each.stars > 3, "good", "bad"))
    )
    rows.assign(kind=rows.kind.where(rows.index > 2)).to_csv("rows.csv", index=False)
    run("fit", "rows.csv", "--text", "review", "--label", "kind", "--encoder", "none", "--out", "model")
    page = (folder / "model" / "report.html").read_text()
    assert all(
        part in page
        for part in (
            "except for &#39;mixed&#39;",
            "Confusion of classes",
            "Left out 3 rows of rows.csv",
            "left it out",
        )
    )
    measures = json.loads(
        run("evaluate", "model", unseen(150).assign(kind="good").pipe(saved_as), "--json").stdout
    )
    assert measures["intervals"]["ece"][0] <= measures["ece"] <= measures["intervals"]["ece"][1]
    reviews(300).assign(stars=reviews(300, seed=5).stars).to_csv("noise.csv", index=False)
    run("fit", "noise.csv", "--text", "review", "--label", "stars", "--encoder", "none", "--out", "poor")
    assert "It is better than poor" in run("evaluate", saved, "new.csv", "--against", "poor").stdout


def saved_as(rows):
    rows.to_csv("new.csv", index=False)
    return "new.csv"
