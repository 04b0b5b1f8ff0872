"""Made-up exports in the layouts of labelling tools are read as they are."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import FIXTURES, TINY, reviews, run

from uncreg import load
from uncreg.data.examples import Examples
from uncreg.data.rows import Rows
from uncreg.tables.table import Table

RATED = [(review, round(stars)) for review, stars in reviews(30)[["review", "stars"]].to_numpy()]


def label_studio(text, stars):
    """Two questions in either order. A task that was skipped keeps its draft."""
    result = [
        {"from_name": name, "to_name": "text", "type": "rating", "value": {"rating": rating}}
        for name, rating in sorted({"quality": stars or 1, "tone": 9}.items(), reverse=len(text) % 2 == 1)
    ]
    annotation = {"completed_by": 1, "result": result, "was_cancelled": stars is None}
    return {"id": 1, "annotations": [annotation], "predictions": [], "data": {"text": text}}


def label_studio_min(text, stars):
    return {"text": text, "annotator": 1, **({"quality": [{"rating": stars}]} if stars else {})}


def argilla(text, stars):
    responses = {"quality": [{"value": stars, "user_id": "u1"}]} if stars else {}
    return {"id": "a", "fields": {"text": text}, "metadata": {}, "suggestions": {}, "responses": responses}


def argilla_flat(text, stars):
    return {"text": text, "quality.responses": stars and [stars], "quality.responses.users": stars and ["u1"]}


def prodigy(text, stars):
    """A task that was ignored keeps what had been clicked."""
    options = [{"id": index, "text": "*" * index} for index in range(1, 6)]
    return {
        "text": text,
        "options": options,
        "accept": [stars or 1],
        "answer": "accept" if stars else "ignore",
    }


def doccano(text, stars):
    return {"id": 1, "text": text, "label": [str(stars)] if stars else [], "Comments": []}


def save(records, name):
    lines = "".join(json.dumps(record) + "\n" for record in records)
    if name.endswith("zip"):
        with zipfile.ZipFile(name, "w") as archive:
            archive.writestr("all.jsonl", lines)
    elif name.endswith(("csv", "parquet")):
        getattr(pd.DataFrame(records), f"to_{name.split('.')[1]}")(name, index=False)
    else:
        with open(name, "w") as file:
            file.write(lines if name.endswith("jsonl") else json.dumps(records))


@pytest.mark.parametrize(
    ("layout", "name", "text", "label"),
    [
        (label_studio, "export.json", "data.text", "annotations.0.result.quality.value.rating"),
        (label_studio_min, "export.json", "text", "quality.0.rating"),
        (label_studio_min, "export.csv", "text", "quality.0.rating"),
        (argilla, "export.json", "fields.text", "responses.quality.0.value"),
        (argilla_flat, "export.parquet", "text", "quality.responses.0"),
        (prodigy, "export.jsonl", "text", "accept.0"),
        (doccano, "export.zip", "text", "label.0"),
    ],
)
def test_an_export_gives_its_texts_and_only_its_real_labels(folder, layout, name, text, label):
    save([layout(*row) for row in [("never rated", None), *RATED]], name)
    table = Table(name, [text, label])
    table.settle_decimals([label])
    (chunk,) = table.chunks()
    assert list(zip(chunk[text], table.numbers(chunk, label), strict=True))[1:] == RATED
    assert chunk[label].iloc[0] is None


def test_a_model_remembers_nested_names_and_the_records_come_back_whole(folder):
    save(records := [argilla(*row) for row in RATED], "export.json")
    columns = "--text", "fields.text", "--label", "responses.quality.0.value"
    run("fit", "export.json", *columns, "--encoder", TINY, "--out", "model")
    out = json.loads(run("predict", "model", "export.json", "--out", "-", "--format", "json").stdout)
    assert [{key: row[key] for key in row if not key.startswith("pred_")} for row in out] == records
    assert all(1 <= row["pred_mean"] <= 5.5 for row in out[:3])


@pytest.mark.parametrize("name", ["fields.txt", "text", "fields", "field.text"])
def test_a_wrong_name_gets_the_nearest_paths(folder, name):
    save([argilla(*row) for row in RATED], "export.json")
    with pytest.raises(ValueError, match="'fields.text'"):
        Table("export.json", [name])


def test_one_annotators_file_is_chosen_from_an_archive(folder):
    with zipfile.ZipFile("export.zip", "w") as archive:
        for name, shift in ("first.jsonl", 0), ("second.jsonl", 1):
            archive.writestr(
                name, "".join(json.dumps(doccano("a", y) | {"guess": y + shift}) + "\n" for y in (1, 2, 3))
            )
    flags = "--label", "label.0", "--mean", "guess", "--json", "--sheet", "second.jsonl"
    assert json.loads(run("metrics", "export.zip", *flags).stdout)["rmse"] == 1


def fitted_on(path, *flags):
    """The model's record, and what the run said."""
    result = run("fit", path, *flags, "--encoder", "none", "--out", "model")
    return load("model").about_, result.stdout + result.stderr


@pytest.mark.parametrize(
    ("name", "flags", "rows", "said"),
    [
        ("log-with-header.json", "--text output.text --label scores.rubric.value", 40, "under 'samples'"),
        ("second-header.csv", "--text Why --label Rating", 60, "further headers (line 2)"),
        ("dates-month-name.csv", "--text text --label y --time date", 0, "the latest"),
    ],
)
def test_a_file_that_a_tool_wrote_is_read(folder, name, flags, rows, said):
    about, output = fitted_on(FIXTURES / "files" / name, *flags.split())
    assert about["rows"] == (rows or about["rows"]) and said in output


def test_records_two_keys_deep_and_the_last_turn_of_a_chat(folder):
    chats = [json.loads(line) for line in (FIXTURES / "files" / "chats.jsonl").read_text().splitlines()]
    Path("deep.json").write_text(json.dumps({"notes": [{"by": "a"}] * 999, "run": {"chats": chats}}))
    about, _ = fitted_on("deep.json", "--text", "messages.-1.content", "--label", "rating")
    assert about["rows"] == len(chats) and about["held_out"]["rmse"] < 0.6


def test_lists_of_raters_and_rows_of_stars(folder):
    about, _ = fitted_on(FIXTURES / "files" / "spaced-list.csv", "--text", "text", "--label", "y")
    assert about["held_out"]["rmse"] < 0.8 and about["held_out"]["raters_r"] > 0.5
    save(
        [
            {"text": text, "ratings": [{"value": y}, {"value": y}], "y": "★" * y + "☆" * (5 - y)}
            for text, y in RATED
        ],
        "rows.jsonl",
    )
    every, stars = (
        fitted_on("rows.jsonl", "--text", "text", "--label", name)[0]["held_out"]
        for name in ("ratings.*.value", "y")
    )
    assert every["raters_r"] == pytest.approx(1) and every["baseline"]["rmse"] == stars["baseline"]["rmse"]


def test_a_classifier_learns_from_votes_in_columns_or_in_a_list(folder):
    votes = pd.read_csv(path := FIXTURES / "files" / "class-raters.csv")
    about, _ = fitted_on(path, "--text", "text", "--label", "r1", "--label", "r2", "--label", "r3")
    save(
        [
            {"text": text, "votes": [vote for vote in own if pd.notna(vote)]}
            for text, *own in votes.to_numpy()
        ],
        "rows.jsonl",
    )
    assert fitted_on("rows.jsonl", "--text", "text", "--label", "votes")[0]["held_out"] == about["held_out"]
    assert about["held_out"]["accuracy"] > about["held_out"]["baseline"]["accuracy"] + 0.15
    task, examples = (
        load("model").fitted_.task,
        Examples.of(
            Rows(np.empty((1, 0)), np.ones((1, 1))), np.array([["No", "No", "Yes", ""]], dtype=object)
        ),
    )
    assert task.targets(examples).tolist() == [[2 / 3, 1 / 3]]


@pytest.mark.parametrize("label", ["quality.responses", "quality.responses.0"])
def test_argillas_discarded_responses_are_left_out_and_counted(folder, label):
    rows = [
        argilla_flat(*row) | {"quality.responses.status": ["discarded" if at < 4 else "submitted"]}
        for at, row in enumerate(RATED)
    ]
    save(rows, "export.csv")
    about, said = fitted_on("export.csv", "--text", "text", "--label", label)
    assert about["rows"] == 26 and "Left out 4 rows" in said


def test_label_studios_short_export_has_a_row_for_each_annotator(folder):
    save(
        [
            label_studio_min(*row) | {"id": at, "annotator": by}
            for at, row in enumerate(RATED)
            for by in (1, 2)
        ],
        "export.json",
    )
    about, _ = fitted_on(
        "export.json", "--text", "text", "--label", "quality.0.rating", "--item", "id", "--rater", "annotator"
    )
    assert about["rows"] == 30 and about["held_out"]["raters_r"] == pytest.approx(1)
