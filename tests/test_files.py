"""Files as people save them give the clean file's result, or a message with the flag that settles it."""

import contextlib
import gzip
import io
import json
import zipfile

import openpyxl
import pandas as pd
import pytest
from conftest import TINY, read, reviews, run

from uncreg.tables import formats, sources

CLEAN = reviews(30).drop(columns="reply")
CLEAN.loc[:5, "review"] = [
    "good café, très bon",
    'fine "soup"; cold',
    "poor\nbed",
    "NA",
    "007",
    "superb\tview",
]


def csv(**options):
    return CLEAN.to_csv(index=False, **options)


def binary(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


def workbook(buffer):
    with pd.ExcelWriter(buffer) as book:
        pd.DataFrame({"about": ["nothing here"]}).to_excel(book, sheet_name="cover")
        CLEAN.to_excel(book, sheet_name="data", index=False, startrow=2, startcol=1)
        book.sheets["data"]["A1"] = "Reviews of March"


def zipped(**members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


VARIANTS = {
    "semicolons.csv": lambda: csv(sep=";", decimal=",").encode(),
    "sep-line.csv": lambda: ("sep=;\n" + csv(sep=";")).encode(),
    "bom.csv": lambda: csv().encode("utf-8-sig"),
    "utf16.txt": lambda: csv(sep="\t", lineterminator="\r\n").encode("utf-16"),
    "windows.csv": lambda: csv(lineterminator="\r\n").encode("cp1252"),
    "old-mac.csv": lambda: csv(lineterminator="\r", quoting=1).encode(),
    "titles.csv": lambda: ("Reviews of March\n,\n\n" + csv() + "\n,\n").encode(),
    "names.csv": lambda: csv(header=[" Review", "STARS "]).encode(),
    "tabs-called.csv": lambda: csv(sep="\t").encode(),
    "packed.csv.gz": lambda: gzip.compress(csv().encode()),
    "packed.zip": lambda: zipped(**{"march/reviews.csv": csv(), "__MACOSX/march/._reviews.csv": "\0"}),
    "book.xlsx": lambda: binary(workbook),
    "records.json": lambda: CLEAN.to_json(orient="records", indent=2).encode(),
    "columns.json": lambda: CLEAN.to_json().encode(),
    "wrapped.json": lambda: json.dumps({"data": CLEAN.to_dict("records")}).encode("utf-16"),
    "lines.jsonl.gz": lambda: gzip.compress(CLEAN.to_json(orient="records", lines=True).encode()),
    "table.parquet": lambda: binary(CLEAN.to_parquet),
}


def results(saved, name, stdin=None):
    fitted = run(
        "fit", name, "--text", "review", "--label", "stars", "--encoder", TINY, "--out", "model", stdin=stdin
    ).stdout
    out = read(io.StringIO(run("predict", saved, name, "--out", "-", stdin=stdin).stdout))
    return fitted, out.filter(regex="(?i)^review$").squeeze(axis=1).tolist(), out.pred_mean.round(4).tolist()


@pytest.fixture(scope="module")
def expected(saved, tmp_path_factory):
    with contextlib.chdir(home := tmp_path_factory.mktemp("clean")):
        (home / "clean.csv").write_text(csv(), encoding="utf-8")
        return results(saved, "clean.csv")


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_gives_the_clean_result(saved, expected, folder, name, monkeypatch):
    monkeypatch.setattr(
        "uncreg.workflows.fit.report_of", lambda *_, **__: ""
    )  # drawing it is half of the time
    (folder / name).write_bytes(VARIANTS[name]())
    assert results(saved, name) == expected and expected[1] == list(CLEAN.review)
    assert results(saved, "-", stdin=VARIANTS[name]()) == expected


def test_a_lone_quote_in_a_tsv_loses_no_row(saved, folder):
    (folder / "new.tsv").write_text('review\tid\n"good soup\t1\nfine\t2\nbed of 6"\t3\npoor\t4\n')
    run("predict", saved, "new.tsv", "--out", "out.csv")
    assert list(read("out.csv").review) == ['"good soup', "fine", 'bed of 6"', "poor"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("review;stars\ngood;1,250\nfine;2,500\npoor;3,000\n", "--decimal"),
        ("review,stars\ngood, really,4\nfine,3\npoor,2\n", "line 2: 3 cells"),
        ('review,stars\n"good, never closed,4\nfine,3\n', "line 2: a quote"),
        ("review,review,stars\na,b,1\n", "several columns called 'review'"),
        ("good,4\nfine,3\n", "column numbers from 1"),
        ("review stars\ngood\t4\nfine\t3\n", "line 1 has spaces, and line 2 has tabs"),
        ("review,stars\ngood;4\nfine;3\n", "line 1 has commas, and line 2 has semicolons"),
        (zipped(**{"ann.jsonl": "{}", "bo.jsonl": "{}"}), "ann.jsonl, bo.jsonl. Choose one with --sheet"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "is not text"),
        ("review text\ngood\nfine soup\npoor\n", "Did you mean 'review text'"),
        ("", "is empty"),
        ('[{"review": "good", "stars": 4}, {"review": ', "not valid JSON"),
        (b"\x1f\x8b\x08\x00broken", "gzip"),
        (b"PAR1broken", "Parquet"),
        (b"PK\x03\x04broken", "workbook"),
        ("review,stars\n" + "a" * (sources.MAX_CELL + 1) + ",1\n", "limit of 1,000,000 characters"),
        (
            "review,stars," + ",".join(f"c{index}" for index in range(sources.MAX_COLUMNS)) + "\n",
            "limit of 10,000 columns",
        ),
        ('[{"review": "a", "stars": 1, "x": ' + "[" * 40 + "]" * 40 + "}]", "limit of 32 levels"),
        ('[{"x": ' + "[" * 200_000, "limit of 32 levels"),
    ],
    ids=lambda value: str(value)[:25],
)
def test_an_ambiguous_broken_or_oversized_file_gets_its_cause(folder, content, message):
    (folder / "data").write_bytes(content if isinstance(content, bytes) else content.encode())
    assert (
        message in run("fit", "data", "--text", "review", "--label", "stars", "--out", "model", code=2).stderr
    )


def test_a_workbook_that_unpacks_too_far_is_refused_unread(saved, folder, monkeypatch):
    monkeypatch.setattr(formats, "MAX_WORKBOOK", 1_000_000)
    (folder / "big.xlsx").write_bytes(zipped(**{"[Content_Types].xml": "", "xl/styles.xml": " " * 1_000_001}))
    assert "Save it as CSV" in run("predict", saved, "big.xlsx", "--out", "out.csv", code=2).stderr


def test_text_stays_text_and_numbers_stay_numbers(saved, folder):
    texts = ["=1+1", "+good", "@home", "-poor", "007", "-3.5"]
    pd.DataFrame({"review": texts, "change": [-1.5, 2, -3, 4, 5, 6]}).to_csv("new.csv", index=False)
    assert "4 text cells" in run("predict", saved, "new.csv", "--out", "out.tsv").stderr
    out = read("out.tsv", sep="\t")
    assert (
        list(out.review) == ["'=1+1", "'+good", "'@home", "'-poor", "007", "-3.5"] and out.change[0] == -1.5
    )
    run("predict", saved, "new.csv", "--out", "out.csv", "--no-escape")
    assert list(read("out.csv").review) == texts
    run("predict", saved, "new.csv", "--out", "out.xlsx")
    rows = list(openpyxl.load_workbook("out.xlsx").active.iter_rows(min_row=2))
    assert [(row[0].value, row[0].data_type, row[1].data_type, row[2].data_type) for row in rows] == [
        (text, "s", "n", "n") for text in texts
    ]


def test_a_total_row_is_left_out_and_full_width_digits_are_numbers(folder):
    (folder / "theirs.csv").write_text(
        "id,y,guess\na,１．５,1.5\nb,2,2\nc,3,3\nd,4,4\ne,5,5\nTotal,15.5,99\n", encoding="utf-8"
    )
    result = run("metrics", "theirs.csv", "--label", "y", "--mean", "guess", "--json")
    assert "line 7" in result.stderr and (
        json.loads(result.stdout)["n"],
        json.loads(result.stdout)["rmse"],
    ) == (5, 0)
