"""Multiple choice, word vectors, and the sets of Desai and Durrett."""

import numpy as np
import pandas as pd
import pytest
from conftest import MOODS, THINGS, TINY, needs_data, reviews, run

from uncreg import TextClassifier, UncregError, evaluate, load, load_dataset, self_train
from uncreg.datasets.readers import data_folder

pytestmark = pytest.mark.filterwarnings("ignore::uncreg.UncregWarning")
SETTINGS = {"epochs": 6, "learning_rate": 5e-3}


def quiz(rows, seed):
    """Three choices, of which the superb one is right."""
    random = np.random.default_rng(seed)
    answers = random.integers(3, size=rows)
    things = [[" ".join(random.choice(THINGS, 3)) for _ in range(4)] for _ in answers]
    return [
        (
            first,
            *(f"{thing} was {'superb' if place == answer else 'poor'}" for place, thing in enumerate(rest)),
        )
        for (first, *rest), answer in zip(things, answers, strict=True)
    ], answers


@pytest.mark.parametrize("method", ["quick", "tuned", "first-token", "esim"])
def test_multiple_choice_learns_saves_and_ignores_the_order_of_choices(method, folder):
    (rows, answers), (new, truth) = quiz(120, 0), quiz(60, 1)
    model = TextClassifier(
        method, TINY, multiple_choice=True, settings=None if method == "quick" else SETTINGS
    )
    model.fit(rows, answers).save("model")
    assert evaluate(model.predict_dist(new), truth, intervals=False)["accuracy"] > 0.8
    turned = load("model").predict_proba([(row[0], *row[:0:-1]) for row in new])
    assert (
        np.allclose(turned[:, ::-1], model.predict_proba(new), atol=1e-3) and model.predict(new).dtype == int
    )
    assert "from Python" in run("predict", "model", "new.csv", "--out", "out.csv", code=2).stderr


def test_multiple_choice_names_its_mistakes():
    (rows, answers), model = quiz(30, 0), TextClassifier(encoder=TINY, multiple_choice=True)
    with pytest.raises(UncregError, match="position, from 0 to 2"):
        model.fit(rows, answers + 1)
    with pytest.raises(UncregError, match="context, first choice"):
        model.fit([(row[0], list(row[1:])) for row in rows], answers)
    with pytest.raises(UncregError, match="reads 4 texts"):
        model.fit(rows, answers).predict([row[:3] for row in rows])


def test_self_training_answers_in_the_labels_own_type():
    frame = reviews(200)
    student = self_train(
        TextClassifier(encoder=TINY), frame.review[:120], frame.stars[:120] > 3, frame.review[120:]
    )
    assert student.predict(frame.review[:3]).dtype == bool


def test_a_glove_file_serves_the_two_baselines_only(folder):
    random, frame = np.random.default_rng(0), reviews(200)
    (folder / "glove.txt").write_text(
        "".join(f"{word} {' '.join(map(str, random.normal(size=20)))}\n" for word in (*MOODS, *THINGS, "was"))
    )
    frame.assign(kind=np.where(frame.stars > 3.5, "up", "down")).to_csv("rows.csv", index=False)
    fit = "fit", "rows.csv", "--text", "review", "--label", "kind", "--encoder", "glove.txt", "--out", "model"
    assert "Only decomposable-attention and esim" in run(*fit, code=2).stderr
    assert "--text twice" in run(*fit, "--method", "esim", code=2).stderr
    run(
        *fit,
        "--text",
        "reply",
        "--method",
        "decomposable-attention",
        "--set",
        "epochs=12",
        "--set",
        "learning_rate=0.01",
    )
    (folder / "glove.txt").rename("moved.txt")
    assert (
        load("model", encoder="moved.txt").score(
            frame[["review", "reply"]], np.where(frame.stars > 3.5, "up", "down")
        )
        > 0.85
    )


@needs_data
@pytest.mark.parametrize(
    ("name", "rows", "classes"),
    [
        ("snli", 20_000 + 9842 - 1514, 3),
        ("mnli", 9815 - 1599, 3),
        ("chaosnli", 3113, 3),
        ("qqp", 20_212, 2),
        ("swag", 1100, 4),
        ("hellaswag", 10_042, 4),
    ],
)
def test_every_row_of_a_set_with_classes_is_read(name, rows, classes):
    frame = pd.concat(load_dataset(name).values())
    assert abs(len(frame) - rows) <= 3 and frame.label.nunique() == classes


@needs_data
def test_no_item_of_chaosnli_is_in_a_split_that_is_fitted_on():
    for name, items in load_dataset("chaosnli").items():
        assert all(frame.merge(items, on=["text", "text2"]).empty for frame in load_dataset(name).values())


def test_supplied_tweets_and_whole_sets_are_read_from_the_data_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("UNCREG_DATA", str(tmp_path))
    with pytest.raises(UncregError, match="on request"):
        load_dataset("twitterppdb")
    for name in "twitterppdb", "qqp-full", "swag-full":
        (data_folder() / name).mkdir()
    (tmp_path / "twitterppdb" / "Twitter_URL_Corpus_test.txt").write_text(
        "".join(f'"a {votes}\tb {votes}\t({votes}, 6)\turl\n' for votes in range(7))
    )
    assert pd.concat(load_dataset("twitterppdb").values()).label.value_counts().to_dict() == {
        "different": 3,
        "paraphrase": 3,
    }

    texts = {
        "question1": list("abcd"),
        "question2": ["w", "x", "y", ""],
        "sent1": list("abcd"),
        "sent2": "He",
    }
    frame = pd.DataFrame(
        texts | {f"ending{index}": f"ends {index}." for index in range(4)} | {"label": [0, 1, 1, 0]}
    )
    for name in "qqp-full", "swag-full":
        for part in "train", "validation":
            frame.to_parquet(tmp_path / name / f"{part}.parquet")
    assert load_dataset("qqp-full")["train"].label.tolist() == ["different", "paraphrase", "paraphrase"]
    assert load_dataset("swag-full")["train"].iloc[1].tolist() == [
        "b",
        *(f"He ends {index}." for index in range(4)),
        1,
    ]


def test_enough_new_rows_correct_the_probabilities_and_keep_the_coverage():
    random = np.random.default_rng(0)

    def draw(rows, noise):
        x = random.normal(size=rows)
        return pd.DataFrame({"x": x}), x + random.normal(0, noise, rows) > 0

    model, (x, labels) = TextClassifier().fit(*draw(500, 0.3)), draw(4000, 1.5)
    assert evaluate(model.predict_dist(x), labels, intervals=False)["ece"] > 15
    after = evaluate(model.recalibrate(*draw(1500, 1.5)).predict_dist(x), labels, intervals=False)
    assert after["ece"] < 5 and after["coverage"] > 0.9 and model.about_["promise"] == "guaranteed"
