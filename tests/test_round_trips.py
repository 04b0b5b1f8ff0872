"""Every input cell comes back as it was, in every pair of formats."""

import csv
import datetime
import json
import re
import tempfile
import warnings
from decimal import Decimal
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import read, reviews, run
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl.utils.escape import unescape

from uncreg.tables.table import Table
from uncreg.tables.writers import Writing

KINDS = "csv", "tsv", "json", "jsonl", "parquet", "xlsx"
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=12)
texts = st.text(st.sampled_from("ab ř\"',;|\t\n\r=-0.\\中😀"), max_size=8) | st.sampled_from(
    [
        "NA",
        "null",
        "007",
        "1e5",
        "1.10",
        "1,000",
        "-0",
        "'=1",
        "#N/A",
        "_x000D_",
        "123456789012345.678901",
        "[4]",
    ]
)
numerals = (
    st.integers(-(10**17), 10**17).map(str) | st.floats().filter(lambda x: x % 1).map(repr) | st.just("")
)
tables = st.lists(st.tuples(texts, texts, numerals) | st.just(("", "", "")), min_size=1, max_size=6)
HEADER = ["review", "my note", "count"]


def save(path, rows):
    """Write texts as another program would."""
    frame = pd.DataFrame(rows, columns=HEADER)
    if path.suffix in (".csv", ".tsv"):
        frame.to_csv(path, sep="," if path.suffix == ".csv" else "\t", index=False, lineterminator="\r\n")
    elif path.suffix == ".parquet":
        frame.to_parquet(path)
    elif path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for number, row in enumerate([HEADER, *rows], 1):
            for column, cell in enumerate(row, 1):
                stored = cell.replace("_x", "_x005F_x").replace("\r", "_x000D_")
                book.active.cell(number, column, stored).data_type = "s"
        book.save(path)
    else:
        frame.to_json(path, orient="records", lines=path.suffix == ".jsonl")


def load(path):
    """The header and the rows as another program reads them, each cell as it prints."""
    if path.suffix in (".csv", ".tsv"):
        with path.open(newline="", encoding="utf-8") as file:
            return list(csv.reader(file, delimiter="," if path.suffix == ".csv" else "\t"))
    if path.suffix == ".xlsx":
        return [
            [unescape(printed(cell)) for cell in row] for row in openpyxl.load_workbook(path).active.values
        ]
    if path.suffix == ".parquet":
        records = pq.read_table(path).to_pylist()
    else:
        text = path.read_text(encoding="utf-8")
        records = json.loads(text) if path.suffix == ".json" else list(map(json.loads, text.split("\n")[:-1]))
    return [
        [*HEADER, "pred_note"],
        *([printed(record[name]) for name in [*HEADER, "pred_note"]] for record in records),
    ]


def printed(cell):
    """A Parquet column of numbers has one type, so 3 beside 3.5 is stored as 3.0."""
    return "" if cell is None else repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def copy(source, target, escape=False):
    """Pass a table through as `predict` does, and return the number of lines that were reported as skipped."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        table = Table(source, ["review"])
        chunks = (chunk.assign(pred_note="seen") for chunk in table.chunks(2))
        Writing(target, escape=escape).write(
            table, ["review"], chunks, {"pred_note": pa.string()}, table.length
        )
    return sum(int(count) for each in caught for count in re.findall(r"^Skipped (\d+)", str(each.message)))


@seeded
@pytest.mark.parametrize("source", KINDS)
@given(rows=tables)
def test_every_cell_comes_back_and_every_row_is_written_or_reported(source, rows):
    kept = [row for row in rows if "".join(row).strip() or source in ("json", "jsonl", "parquet")]
    with tempfile.TemporaryDirectory() as folder:
        save(path := Path(folder, f"in.{source}"), rows)
        for target in KINDS:
            reported = copy(path, out := Path(folder, f"out.{target}"))
            assert load(out) == [[*HEADER, "pred_note"], *([*row, "seen"] for row in kept)], target
            assert len(rows) == len(kept) + reported


@seeded
@pytest.mark.parametrize("kind", [*KINDS, "csv.gz", "xlsx.gz"])
@given(rows=tables)
def test_our_own_output_is_read_back_through_its_escaping(kind, rows):
    with tempfile.TemporaryDirectory() as folder:
        save(path := Path(folder, "in.jsonl"), rows)
        copy(path, middle := Path(folder, f"middle.{kind}"), escape=True)
        copy(middle, out := Path(folder, "out.csv"))
        assert load(out)[1:] == [[*row, "seen"] for row in rows]


@settings(seeded, max_examples=8)
@given(rows=tables, source=st.sampled_from(KINDS), target=st.sampled_from(KINDS))
def test_predict_keeps_every_row_in_its_place(saved, rows, source, target):
    rows = [(review, f"r{index}", count) for index, (review, _, count) in enumerate(rows)]
    with tempfile.TemporaryDirectory() as folder:
        save(path := Path(folder, f"in.{source}"), rows)
        run("predict", saved, path, "--out", out := Path(folder, f"out.{target}"), "--no-escape")
        header, *found = load(out)
    assert [tuple(row[:3]) for row in found] == rows
    assert ["not scored" in row[header.index("pred_note")] for row in found] == [
        not review.strip() for review, *_ in rows
    ]


def test_parquet_keeps_its_types_and_pandas_keeps_a_long_id(folder):
    columns = {
        "review": ["good", "poor"],
        "id": [2**60 + 1, None],
        "small": pa.array([1, None], pa.uint8()),
        "whole": [1, 2],
        "ratio": [float("inf"), None],
        "price": [Decimal("1.10"), None],
        "when": pa.array([1_700_000_000_123_456_789, None], pa.timestamp("ns", "Europe/Prague")),
        "nested": [{"tags": ["a"]}, None],
        "kind": pa.array(["x", None]).dictionary_encode(),
        "raw": [b"\xff", None],
    }
    pq.write_table(table := pa.table(columns), "in.parquet")
    for kind in KINDS:
        copy("in.parquet", f"out.{kind}")
    assert pq.read_table("out.parquet").drop_columns("pred_note").equals(table)
    out = pd.read_parquet("out.parquet")
    assert int(out.id[0]) == 2**60 + 1 and out.whole.dtype == "int64"
    sheet = pd.read_excel("out.xlsx", engine="calamine", dtype=object).iloc[0]
    assert (sheet.id, sheet.price, sheet.when) == (str(2**60 + 1), 1.1, "2023-11-14 23:13:20.123456789+01:00")


def test_json_keeps_its_types_and_its_digits(folder):
    cells = (
        '"review": "a", "v": 1.10, "long": 123456789012345.678901, "id": "7", "on": true, "in": {"x": [0.50]}'
    )
    Path("in.jsonl").write_text(f'{{{cells}}}\n{{"review": "b", "v": 2, "id": 8}}\n')
    for kind in "jsonl", "csv", "parquet":
        copy("in.jsonl", f"out.{kind}")
    assert Path("out.jsonl").read_text().startswith(f"{{{cells}, ")
    assert Path("out.csv").read_text().splitlines()[1].startswith("a,1.10,123456789012345.678901,7,")
    assert pd.read_parquet("out.parquet").iloc[0, 1:5].tolist() == [1.1, "123456789012345.678901", "7", True]


def test_plain_numbers_and_dates_keep_a_type(folder):
    Path("in.csv").write_text("review,n,x,version\n1,7,0.5,1.10\n2,,3,1.1\n")
    copy("in.csv", "out.parquet")
    assert list(map(str, pq.read_schema("out.parquet").types[:4])) == ["string", "int64", "double", "string"]
    pd.DataFrame({"review": ["a"], "when": [when := datetime.datetime(2024, 3, 1, 12, 30)]}).to_excel(
        "in.xlsx"
    )
    copy("in.xlsx", "out.xlsx")
    assert pd.read_excel("out.xlsx", engine="calamine").when[0] == when


def test_a_header_comes_back_with_its_blanks_and_repeats(folder):
    Path("in.csv").write_text(",review,note,note\n0,good,a,b\n")
    copy("in.csv", "out.csv")
    assert Path("out.csv").read_text() == ",review,note,note,pred_note\n0,good,a,b,seen\n"
    copy("in.csv", "out.jsonl")
    assert list(json.loads(Path("out.jsonl").read_text()).values()) == [0, "good", "a", "b", "seen"]


def test_only_our_own_columns_are_replaced(saved, folder):
    theirs = reviews(3).assign(pred_gpt4=1.5, pred_gpt4_mean=2.5, pred_p_value=0.5, pred_class="mine")
    theirs.to_csv("new.csv", index=False)
    assert "Replacing" not in run("predict", saved, "new.csv", "--out", "a.csv", "--threshold", 3).stderr
    run("predict", saved, "a.csv", "--out", "b.csv")
    pd.testing.assert_frame_equal(read("b.csv"), read("a.csv").drop(columns="pred_p_below"))
    pd.testing.assert_frame_equal(read("b.csv")[list(theirs)], theirs, check_dtype=False)


def test_metrics_reads_escaped_classes_and_the_warning_names_the_columns(folder):
    signs = pd.DataFrame({"id": [f"-r{row}" for row in range(60)], "x": [-1, 1] * 30, "y": ["=", "+"] * 30})
    signs.assign(x=signs.x + signs.index / 1000).to_csv("signs.csv", index=False)
    run("fit", "signs.csv", "--feature", "x", "--label", "y", "--out", "model")
    said = run("predict", "model", "signs.csv", "--out", "out.csv").stderr
    assert "columns 'id', 'y', 'pred_class'" in said and "join" in said and "--no-escape" in said
    assert json.loads(run("metrics", "out.csv", "--label", "y", "--json").stdout)["accuracy"] == 1
