"""What the quick and tuned methods read: whole texts, n-grams, several encoders, prompts and other columns."""

import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from conftest import FIXTURES, MOODS, THINGS, TINY, read, reviews, run
from safetensors.numpy import load_file, save_file
from sklearn.feature_extraction.text import TfidfVectorizer
from tokenizers import Tokenizer

from uncreg import TextClassifier, TextRegressor, UncregError, UncregWarning, evaluate, load
from uncreg.encoders.choice import MAX_TOKENS
from uncreg.workflows.learning import rows_to_label

pytestmark = pytest.mark.filterwarnings("ignore::uncreg.UncregWarning")
TRAIN, TEST = reviews(300), reviews(300, seed=1)
TRAINED = {"epochs": 6, "learning_rate": 5e-3}


def r(first, second):
    return np.corrcoef(first, second)[0, 1]


def test_the_score_follows_a_signal_past_the_first_window():
    random = np.random.default_rng(0)
    stars = random.integers(1, 6, 300)
    texts = [" ".join([*random.choice(THINGS, 40), *[list(MOODS)[star - 1]] * 20]) for star in stars]
    model = TextRegressor(encoder=TINY).fit(texts[:200], stars[:200])
    prediction = model.predict_dist(texts[200:])
    assert r(prediction.mean, stars[200:]) > 0.9 and not any(prediction.notes)
    # The encoder itself sees the end, and not only the n-grams.
    ends = model.fitted_.inputs.read([f"{'bed ' * 100} {mood}" for mood in ("awful", "superb")])
    features = model.fitted_.system.featurizer(ends, None)
    assert np.ptp(features.matrix[:, slice(*features.layout["final"])], axis=0).max() > 1e-4


def test_a_text_past_the_limit_says_that_it_was_cut():
    model = TextRegressor(encoder=TINY).fit(TRAIN.review, TRAIN.stars)
    notes = model.predict_dist(["good " * MAX_TOKENS, "good " * (MAX_TOKENS + 1)]).notes
    assert ["cut" in note for note in notes] == [False, True]


def test_length_is_available_to_the_head():
    counts = np.random.default_rng(0).permutation(np.arange(40, 160))
    texts = ["bed " * count for count in counts]
    model = TextRegressor(encoder=TINY, near_copies=False).fit(texts[:90], np.log(counts[:90]))
    assert r(model.predict(texts[90:]), np.log(counts[90:])) > 0.99


@pytest.mark.parametrize("encoder", [TINY, "none"])
def test_pairs_in_an_unread_language_do_as_well_as_character_overlap(encoder):
    random = np.random.default_rng(0)
    words = np.array(["".join(random.choice(list("абвгдежзиклмнопрст"), 6)) for _ in range(3000)])
    first, shared = random.choice(words, (500, 8)), random.integers(0, 9, 500)
    second = np.where(np.arange(8) < shared[:, None], first, random.choice(words, (500, 8)))
    pairs = pd.DataFrame({"a": map(" ".join, first), "b": map(" ".join, second)})
    scores = random.normal(np.sqrt(shared), 0.2)
    tfidf = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4)).fit([*pairs.a, *pairs.b])
    cosines = np.ravel(tfidf.transform(pairs.a).multiply(tfidf.transform(pairs.b)).sum(1))
    predicted = TextRegressor(encoder=encoder).fit(pairs[:300], scores[:300]).predict(pairs[300:])
    assert r(predicted, scores[300:]) >= r(cosines[300:], scores[300:]) > 0.8


def test_no_encoder_is_calibrated_and_keeps_no_word_of_its_texts(folder):
    TextRegressor(encoder="none").fit(TRAIN.review, TRAIN.stars).save("model")
    measures = evaluate(load("model").predict_dist(TEST.review), TEST.stars, intervals=False)
    assert measures["r"] > 0.9 and 0.84 < measures["coverage"] < 0.96
    saved = b"".join(path.read_bytes() for path in (folder / "model").rglob("*") if path.is_file())
    assert not [word for word in ("superb", "coffee", "garden") if word.encode() in saved]
    kinds = TextClassifier(encoder="none").fit(TRAIN.review, TRAIN.review.str.split().str[0])
    assert kinds.score(TEST.review, TEST.review.str.split().str[0]) > 0.95


def test_no_encoder_needs_no_torch():
    script = """
import sys, uncreg
uncreg.TextRegressor(encoder="none").fit(["good", "bad", "very good", "so bad"], [5, 1, 4, 2]).predict(["?"])
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-W", "ignore", "-c", script], check=True)


def test_a_second_encoder_supplies_what_the_first_lacks_and_each_may_move(folder):
    shutil.copytree(TINY, "blind")
    weights = load_file("blind/model.safetensors")
    table = weights["embeddings.word_embeddings.weight"]
    moods = [Tokenizer.from_file(str(TINY / "tokenizer.json")).token_to_id(mood) for mood in MOODS]
    table[moods] = table[moods[0]]
    save_file(weights, "blind/model.safetensors", {"format": "pt"})
    TRAIN.to_csv("train.csv", index=False)
    flags = "--text", "review", "--label", "stars", "--encoder", "blind", "--encoder", TINY
    run("fit", "train.csv", *flags, "--out", "model")
    shares, before = load("model").about_["source_shares"], load("model").predict(TEST.review)
    assert shares["encoder 2"] > 0.3 and r(before, TEST.stars) > 0.9
    (folder / "blind").rename("moved")
    assert np.allclose(load("model", encoder="moved").predict(TEST.review), before)


@pytest.mark.parametrize("method", ["quick", "mlp"])
def test_a_prompt_is_saved_and_is_part_of_the_caches_keys(method, folder):
    settings = None if method == "quick" else {"epochs": 1}
    plain, prompted = (
        TextRegressor(method, TINY, prompt=prompt, settings=settings).fit(TRAIN.review, TRAIN.stars)
        for prompt in (None, "food price ")
    )
    prompted.save("model")
    assert np.array_equal(load("model").predict(TEST.review), prompted.predict(TEST.review))
    assert not np.allclose(plain.predict(TEST.review), prompted.predict(TEST.review), atol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoder": ["none", TINY]}, "no other encoder"),
        ({"encoder": "none", "method": "tuned"}, "needs an encoder"),
        ({"encoder": TINY, "prompt": "good " * 20}, "prompt takes 20"),
        ({"encoder": TINY, "category": "shop"}, "no column 'shop'"),
    ],
)
def test_choices_that_cannot_work_are_refused(options, message):
    with pytest.raises(UncregError, match=message):
        TextRegressor(**options).fit(TRAIN[["review"]], TRAIN.stars)


@pytest.mark.parametrize("method", ["quick", "tuned"])
def test_three_texts_a_category_and_empty_cells(method, folder):
    for name, frame in ("train", TRAIN), ("test", TEST):
        random = np.random.default_rng(len(name))
        shop, is_empty = random.choice(["north", "south"], 300), random.random(300) < 0.1
        frame.assign(
            source=[" ".join(random.choice(THINGS, 5)) for _ in range(300)],
            review=frame.review.mask(is_empty, ""),
            shop=shop,
            size=np.where(random.random(300) < 0.1, np.nan, random.random(300)),
            stars=np.where(is_empty, -3, frame.stars + 3 * (shop == "north")),
        ).to_csv(f"{name}.csv", index=False)
    flags = [
        "--text=source",
        "--text=review",
        "--text=reply",
        "--category=shop",
        "--feature=size",
        "--label=stars",
    ]
    flags += [f"--set={name}={value}" for name, value in TRAINED.items() if method == "tuned"]
    assert (
        "300 rows"
        in run("fit", "train.csv", *flags, "--method", method, "--encoder", TINY, "--out", "m").stdout
    )
    run("predict", "m", "test.csv", "--out", "out.csv")
    out = read("out.csv")
    inputs = out[["source", "review", "reply", "size", "shop"]]
    assert r(out.pred_mean, out.stars) > 0.93 and out.pred_mean[out.review.isna()].mean() < -2
    assert out.pred_note[out["size"].isna()].str.contains("empty feature").all()
    assert np.allclose(load("m").predict(inputs), out.pred_mean, atol=1e-3)
    assert "category" in load("m").predict_dist(inputs[:1].assign(shop="west")).notes[0]
    assert (
        "give it as --category shop"
        in run("fit", "train.csv", "--feature", "shop", "--label", "stars", "--out", "other", code=2).stderr
    )


def test_a_feature_with_a_large_offset_fits_as_without_it():
    x = np.random.default_rng(0).integers(-20, 20, (200, 1)).astype(float)
    y = np.random.default_rng(1).normal(x[:, 0] / 10, 0.3)
    near, far = (TextRegressor().fit(x + offset, y).predict(x + offset) for offset in (0, 1.7e9))
    assert np.allclose(near, far, atol=1e-4) and r(far, y) > 0.9


def test_an_empty_feature_widens_the_spread_by_what_it_would_have_told():
    random = np.random.default_rng(0)
    x, new = random.normal(size=(2, 600, 2))
    y, new_y = (random.normal(part.sum(1), 0.2) for part in (x, new))
    new[:, 0] = np.nan
    model = TextRegressor().fit(x, y)
    with pytest.warns(UncregWarning, match="600 rows: has an empty feature"):
        errors = model.predict(new) - new_y
        lower, upper = (prediction := model.predict_dist(new)).interval()
    assert np.mean((lower <= new_y) & (new_y <= upper)) > 0.8
    assert 0.8 < np.std(errors / prediction.std) < 1.2
    with pytest.raises(UncregError, match="fit it again"):
        load(FIXTURES / "format-1/quick", encoder=TINY).predict([("good", "poor", np.nan)])


def test_a_pool_of_few_distinct_numbers_gives_a_whole_batch_from_all_over():
    random = np.random.default_rng(0)
    x, pool = random.integers(4, size=(2, 1000, 2)).astype(float)
    chosen = rows_to_label(TextRegressor().fit(x[:60], random.normal(x[:60, 0])).predictor_, pool, 50)
    assert len(set(chosen)) == 50 and 300 < np.median(chosen) < 700


def test_a_long_fit_says_so_first_and_names_the_fast_choice(capsys):
    TextRegressor(encoder=TINY).fit(TRAIN.review + " " + "z" * 1700, TRAIN.stars)
    said = capsys.readouterr().err
    assert "may take minutes" in said and "--encoder none" in said


def test_space_around_a_text_and_the_encoding_of_an_accent_change_no_prediction():
    rows = reviews(100)
    model = TextRegressor(encoder="none").fit(rows.review, rows.review.str.len())
    clean, *others = model.predict(["good caf\u00e9", "  good caf\u00e9\n", "good cafe\u0301"])
    assert others == pytest.approx([clean, clean])
