import os
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from conftest import TINY, reviews
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score

from uncreg import Prediction, TextRegressor, UncregError, UncregWarning, evaluate, load, load_dataset
from uncreg.encoders import pytorch

TRAIN, TEST = reviews(300), reviews(400, seed=1)


def fitted(texts=TRAIN.review, scores=TRAIN.stars, **options):
    return TextRegressor(encoder=TINY).fit(texts, scores, **options)


@pytest.fixture(scope="module")
def model():
    return fitted()


def test_scikit_learn_can_clone_cross_validate_and_search(model):
    with pytest.raises(NotFittedError):
        clone(model).predict(["good soup"])
    assert cross_val_score(clone(model), TRAIN.review, TRAIN.stars, cv=3).min() > 0.6
    search = GridSearchCV(clone(model), {"score_range": [None, (1, 5)]}, cv=2).fit(
        TRAIN[["review", "reply"]], TRAIN.stars
    )
    assert search.predict(TEST[["review", "reply"]]).shape == (400,)


def test_too_few_calibration_rows_give_the_whole_scale_and_say_how_many_are_needed():
    for scale, bounds in (None, (0, np.inf)), ((1, 5), (1, 5)):  # no label is negative
        model = TextRegressor(encoder=TINY, score_range=scale)
        with pytest.warns(UncregWarning, match="needs 19 calibration rows and there are 6"):
            model.fit(TRAIN.review, TRAIN.stars, dev=(TEST.review[:6], TEST.stars[:6]))
            assert np.ravel(model.predict_dist(["good soup"]).interval(0.95)).tolist() == list(bounds)


def test_repeats_and_groups_do_not_leak_into_held_out_errors():
    noise = np.random.default_rng(0).normal(size=100)
    texts = [*TRAIN.review[:100], *(f" {text.upper()}" for text in TRAIN.review[:100])]
    with pytest.warns(UncregWarning, match="no better than the mean"):
        repeated = fitted(texts, np.r_[noise, noise + 0.001])
    with pytest.warns(UncregWarning, match="no better than the mean"):
        grouped = fitted(
            [*texts[:100], *(text + " ." for text in texts[:100])],
            np.r_[noise, noise],
            groups=np.arange(200) % 100,
        )
    for model in repeated, grouped:
        assert model.about_["held_out"]["rmse"] > 0.9 * noise.std()


@pytest.mark.parametrize(
    ("texts", "scores", "message"),
    [
        (["a", "b", "c", "d"], [1, np.nan, 2, np.inf], "rows 1, 3"),
        (["a", "b", "c", "d"], [1, "", 2, 3], "row 1"),
        (["a", "b", "c", "d"], [1, "two", 2, 3], "not a number at row 1"),
        (["a", "b", "c", "d"], [1, 2, 3], "4 rows but 3 scores"),
        (["a", "b", "c", "d"], [2, 2, 2, 2], "Every label is 2"),
        (["a"], [1], "at least 3"),
        (["a", "A", " a"], [1, 2, 3], "at least 3"),
        ([], [], "no rows"),
        (["a", None, "c", float("nan")], [1, 2, 3, 4], "missing at rows 1, 3"),
        ([("a", "b"), ("c",)], [1, 2], "unlike row 1"),
        ("one text", [1], "list of texts"),
    ],
)
def test_bad_input_is_refused_with_its_cause(texts, scores, message):
    with pytest.raises(UncregError, match=message):
        fitted(texts, scores)


def test_many_copies_of_three_rows_fit():
    with warnings.catch_warnings(action="ignore"):
        prediction = fitted(["good", "fine", "awful"] * 500, [4, 3, 1] * 500).predict_dist(["good", "soup"])
    assert np.isfinite(prediction.mean).all() and (prediction.std > 0).all()


def test_texts_are_read_by_position_and_a_number_is_its_text(model):
    series = pd.Series(["good soup", 7.5], index=[2, 0])
    assert np.allclose(model.predict(series), model.predict(["good soup", "7.5"]))
    assert len(model.predict([])) == 0
    with pytest.raises(UncregError, match="reads 1 text"):
        model.predict([("good", "soup")])


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("bf16", 0.07)])
def test_a_row_is_scored_alike_alone_in_a_batch_and_in_another_order(
    model, monkeypatch, precision, tolerance
):
    monkeypatch.setenv("UNCREG_PRECISION", precision)
    monkeypatch.setenv("UNCREG_CACHE_GB", "0")
    texts = [text + " bed" * (index % 9) for index, text in enumerate(TEST.review[:64])]
    with warnings.catch_warnings(action="ignore"):
        batch, backward, alone = (
            model.predict_dist(part).to_frame().iloc[:, :7] for part in (texts, texts[::-1], texts[:1])
        )

    assert np.allclose(batch, backward[::-1], atol=tolerance) and np.allclose(
        batch[:1], alone, atol=tolerance
    )


def test_each_distinct_text_is_encoded_once(monkeypatch, tmp_path):
    monkeypatch.setenv("UNCREG_CACHE", str(tmp_path))
    seen, run_network = [], pytorch.run_network
    monkeypatch.setattr(
        pytorch,
        "run_network",
        lambda network, texts, tokens: seen.extend(texts) or run_network(network, texts, tokens),
    )
    pairs = list(zip(TRAIN.review, TRAIN.review[::-1], strict=True))
    fitted(pairs).predict(pairs)
    assert sorted(seen) == sorted(set(TRAIN.review))


def test_an_encoder_of_static_embeddings_works(tmp_path):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import StaticEmbedding
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(TINY / "tokenizer.json"))
    weights = np.random.default_rng(0).normal(size=(tokenizer.get_vocab_size(), 32)).astype(np.float32)
    SentenceTransformer(modules=[StaticEmbedding(tokenizer, weights)], device="cpu").save(
        str(tmp_path), create_model_card=False
    )
    assert (
        TextRegressor(encoder=tmp_path)
        .fit(TRAIN[["review", "reply"]], TRAIN.stars)
        .score(TEST[["review", "reply"]], TEST.stars)
        > 0.7
    )


def test_the_default_encoder_flags_another_language_and_a_copied_source():
    words = load_dataset("vader")["train"][::40]
    pairs = [
        (f"The film was {word}.", f"Critics called it {other}.")
        for word, other in zip(words.text, words.text[::-1], strict=True)
    ]
    with warnings.catch_warnings(action="error", category=UncregWarning):
        model = TextRegressor().fit(pairs, words.score)
    odd = [("La película fue estupenda.", "Los críticos dijeron que era mala."), (pairs[9][0], pairs[9][0])]
    assert model.predict_dist(odd).novelty.min() > 0.95
    with pytest.warns(UncregWarning, match="language 'es'"):
        TextRegressor(encoder="all-MiniLM-L6-v2").fit(
            [f"La comida número {index} estaba fría y el servicio fue muy lento." for index in range(9)],
            range(9),
        )


def test_bfloat16_gives_nearly_the_same_predictions(model, monkeypatch):
    means = {}
    for precision in "fp32", "bf16":
        monkeypatch.setenv("UNCREG_PRECISION", precision)
        means[precision] = model.predict(TEST.review[:30])
    assert 0 < np.abs(means["fp32"] - means["bf16"]).mean() < 0.07


def test_a_long_text_says_that_it_was_cut(model):
    with pytest.warns(UncregWarning, match="1 row: cut"):
        assert ["cut" in note for note in model.predict_dist(["good " * 8192, "good " * 8193]).notes] == [
            False,
            True,
        ]


def test_rows_unlike_the_training_rows_are_novel(model):
    with pytest.warns(UncregWarning) as caught:
        foreign = model.predict_dist([f"это было очень хорошо {index}" for index in range(30)])
    assert (
        np.median(foreign.novelty) > 0.95 and abs(model.predict_dist(TEST.review).novelty.mean() - 0.5) < 0.1
    )
    assert any("unlike the training rows" in str(each.message) for each in caught)
    assert (
        fitted(TRAIN[["review", "reply"]])
        .predict_dist([(text, text) for text in TEST.review[:5]])
        .novelty.min()
        > 0.95
    )


@pytest.mark.parametrize(("offset", "factor"), [(1e6, 1), (0, 1e6), (0, 1e-6)])
def test_the_scale_of_the_labels_does_not_matter(model, offset, factor):
    usual, moved = (
        model.predict_dist(TEST.review),
        fitted(scores=offset + factor * TRAIN.stars).predict_dist(TEST.review),
    )
    assert np.allclose((moved.mean - offset) / factor, usual.mean, atol=1e-3)
    assert np.allclose(moved.std / factor, usual.std, rtol=1e-2)


def test_intervals_still_cover_when_labels_are_noise():
    held = []
    for seed in range(10):
        noise = np.random.default_rng(seed).normal(size=500)
        with warnings.catch_warnings(record=True, action="always") as caught:
            prediction = fitted(TRAIN.review[:100], noise[:100]).predict_dist(TEST.review)
        held.append(
            (
                evaluate(prediction, noise[100:], intervals=False)["coverage"],
                "no better" in str(caught and caught[0].message),
            )
        )
    assert 0.87 < np.mean(held, axis=0)[0] < 0.94 and np.mean(held, axis=0)[1] >= 0.8


def test_recalibration_moves_std_intervals_and_measures_together():
    model, noisy = fitted(), np.random.default_rng(0).normal(TEST.stars, 1.2)
    before = model.predict_dist(TEST.review[200:])
    after = model.recalibrate(TEST.review[:200], noisy[:200]).predict_dist(TEST.review[200:])
    old, new = (evaluate(prediction, noisy[200:], intervals=False) for prediction in (before, after))
    assert np.abs(before.mean - after.mean).mean() < 0.1 and model.about_["promise"] == "guaranteed"
    assert new["shp"] > 1.8 * old["shp"] and new["width"] > 1.8 * old["width"] and new["nll"] < old["nll"]
    assert old["coverage"] < 0.7 and new["coverage"] > 0.84
    assert evaluate(Prediction(after.mean, after.std), noisy[200:], intervals=False)["nlpd"] == new["nlpd"]


def test_a_feature_beside_the_text_is_used():
    random = np.random.default_rng(0)
    train, test = (
        frame[["reply"]].assign(theirs=1000 * random.normal(frame.stars, 0.1)) for frame in (TRAIN, TEST)
    )
    assert fitted(train).score(test[["theirs", "reply"]], TEST.stars) > 0.98


def test_a_saved_model_opens_in_a_new_process_from_another_folder(model, tmp_path):
    model.save(tmp_path / "first")
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "first").rename(tmp_path / "elsewhere" / "moved")
    assert sorted(path.suffix for path in (tmp_path / "elsewhere" / "moved").iterdir()) == [
        ".json",
        ".safetensors",
    ]
    code = "import uncreg; print(*uncreg.load('moved').predict_dist(['good soup']).to_frame().iloc[0, :8])"
    out = subprocess.check_output(
        [sys.executable, "-c", code],
        cwd=tmp_path / "elsewhere",
        env=os.environ | {"UNCREG_CACHE_GB": "0"},
        text=True,
    )
    assert np.allclose(
        list(map(float, out.split())),
        model.predict_dist(["good soup"]).to_frame().iloc[0, :8].astype(float),
        atol=1e-4,
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format_version": 3', '"format_version": 99', "newer uncreg"),
        ('"noise": ', '"noise": 1', "has been changed"),
        ("{", "", "damaged"),
    ],
)
def test_a_damaged_or_newer_model_is_refused(model, tmp_path, old, new, message):
    model.save(tmp_path)
    (tmp_path / "model.json").write_text((tmp_path / "model.json").read_text().replace(old, new, 1))
    with pytest.raises(UncregError, match=message):
        load(tmp_path)
