"""A table holds the file's own cells, and says what it guessed or skipped."""

import datetime
import json
import re
import warnings
import zipfile

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import FIXTURES

from uncreg import UncregError
from uncreg.tables.sources import FileOptions
from uncreg.tables.table import Table


def opened(path, *wanted, **options):
    """The wanted columns' cells by row, or all cells; and the warnings as one text."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        table = Table(path, wanted, FileOptions(**options))
        rows = pd.concat(table.chunks())[list(table.find_all(wanted) or table.names)]
    return rows.to_numpy().tolist(), " ".join(str(each.message) for each in caught)


@pytest.fixture
def saved_as(tmp_path):
    def save(content, name="table.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize("plain_rows", [0, 20_000])
@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1250", "Pokój był czysty ale zbyt głośny"),
        ("cp1251", "Очень хороший ресторан"),
        ("cp1252", "Das Frühstück war großartig – für 5 €"),
        ("cp1254", "Yemekler çok güzeldi ve çalışanlar ilgiliydi"),
        ("shift_jis", "料理はとても美味しかったです"),
        ("utf-16", "příjemná"),
        ("utf-16-le", "příjemná"),
        ("utf-16-be", "příjemná"),
        ("utf-32", "příjemná"),
        ("utf-8", "příjemná"),
        ("utf-8-sig", "příjemná"),
        ("utf-8", "\x1b[31mpoor\x1b[0m +AGE- ~{"),
    ],
)
def test_one_line_of_letters_is_enough_and_a_guess_is_named(saved_as, encoding, text, plain_rows):
    content = "text,y\r\n" + "a plain room,3\r\n" * plain_rows + f"{text},4\r\n"
    rows, said = opened(saved_as(content.encode(encoding)), "text")
    assert rows[-1] == [text] and len(rows) == plain_rows + 1
    if encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-32"):
        assert not said
    else:
        assert content.encode(encoding).decode(re.findall(r"reading it as ([\w-]+)", said)[0]) == content


@pytest.mark.parametrize("name", ["czech-cp1250", "hungarian-cp1250", "french-cp1252"])
def test_a_short_file_in_a_code_page_has_the_right_letters(name):
    path = FIXTURES / "files" / f"{name}.csv"
    assert opened(path, "text")[0] == pd.read_csv(path, encoding=name[-6:])[["text"]].to_numpy().tolist()


def test_a_given_encoding_is_used_and_a_wrong_one_shows_where(saved_as):
    path = saved_as("text,y\npříjemná,4\n".encode("cp1250"))
    assert opened(path, "text", encoding="cp1252") == ([["pøíjemná"]], "")
    with pytest.raises(UncregError, match=r"not text in utf-8 near .*p\\xf8"):
        opened(path, "text", encoding="utf-8")


@pytest.mark.parametrize("header", [False, None])
def test_first_rows_with_no_label_are_not_titles(saved_as, header):
    rows, said = opened(saved_as("first,\nsecond,\nthird,4\nfourth,5\nfifth,3\n"), "1", header=header)
    assert rows == [["first"], ["second"], ["third"], ["fourth"], ["fifth"]] and not said


@pytest.mark.parametrize("wanted", [("text", "y"), ("1", "2")])
def test_every_skipped_line_is_reported(saved_as, wanted):
    rows, said = opened(saved_as("March\ntext,y\n" + "a,1\n" * 10 + "\n,\ntext,y\nb,2\n"), *wanted)
    assert rows == [["a", "1"]] * 10 + [["b", "2"]]
    for report in "above the header (line 1)", "content (the first is line 13)", "header again (line 15)":
        assert report in said


def test_a_short_row_is_kept_and_reported(saved_as):
    rows, said = opened(saved_as("text,y\na,1\nb;2\nc,3\n"), "text", "y")
    assert rows[1] == ["b;2", ""] and "line 3 is the first with too few cells" in said


def test_one_column_keeps_its_commas(saved_as):
    rows, _ = opened(saved_as('text\n"a fine, warm room"\n\nprice 1,000 too high,\n""\ntext\n'), "text")
    assert rows == [["a fine, warm room"], ["price 1,000 too high,"], [""], ["text"]]


def test_a_space_after_a_comma_is_padding_only_when_every_row_has_it(saved_as):
    assert opened(saved_as('y, text\n1, "a, b"\n2, c\n'), "text")[0] == [["a, b"], ["c"]]
    assert opened(saved_as("y,text\n1, a\n2,c\n"), "text")[0] == [[" a"], ["c"]]


@pytest.mark.parametrize("wanted", [("Q1", "Q2"), ("Tell us", "Mark it")])
def test_a_surveys_three_headers_are_not_rows(saved_as, wanted):
    ids = '"{""ImportId"":""QID1_TEXT""}","{""ImportId"":""QID2""}"'
    rows, said = opened(saved_as(f"Q1,Q2\nTell us,Mark it\n{ids}\ngood,4\n"), *wanted)
    assert rows == [["good", "4"]] and "survey" in said


def test_old_and_open_workbooks_are_read(tmp_path):
    expected = [["příjemná", 4], ["007", 2.5]]
    text = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'.format
    number = '<table:table-cell office:value-type="float" office:value="{}"/>'.format
    rows = [text("review") + text("stars"), *(text(review) + number(stars) for review, stars in expected)]
    with zipfile.ZipFile(tmp_path / "reviews.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        sheet = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
        book.writestr("content.xml", f'<table:table table:name="data">{sheet}</table:table>')
    for path in tmp_path / "reviews.ods", FIXTURES / "files" / "reviews.xls":
        assert repr(opened(path, "review", "stars")) == repr((expected, ""))


def test_a_workbook_keeps_its_errors_and_dates_also_in_a_zip(tmp_path):
    book, cells = openpyxl.Workbook(), ["#DIV/0!", datetime.datetime(2024, 3, 1, 12, 30)]
    book.active.append(["ratio", "when"])
    book.active.append(cells)
    book.save(tmp_path / "book.xlsx")
    with zipfile.ZipFile(tmp_path / "book.zip", "w") as archive:
        archive.write(tmp_path / "book.xlsx", "book.xlsx")
    assert opened(tmp_path / "book.zip", "ratio", "when") == ([cells], "")


def test_a_folder_of_parts_is_one_table_with_all_their_columns(tmp_path):
    (tmp_path / "shop=007").mkdir()
    (tmp_path / "_SUCCESS").touch()
    pd.DataFrame({"text": ["b"], "y": [2]}).to_parquet(tmp_path / "shop=007" / "part-10.parquet")
    pd.DataFrame({"text": ["a"]}).to_parquet(tmp_path / "shop=007" / "part-2.parquet")
    assert opened(tmp_path, "text", "y", "shop")[0] == [["a", None, "007"], ["b", 2, "007"]]


def test_records_under_a_key_are_read_and_the_other_keys_named(saved_as):
    rows, said = opened(saved_as(json.dumps({"version": 2, "rows": [{"text": "a"}]}), "table.json"), "text")
    assert rows == [["a"]] and "not the key version" in said


def test_a_parquet_file_may_repeat_a_name(tmp_path):
    pq.write_table(pa.Table.from_arrays([[1], [2]], names=["a", "a"]), tmp_path / "twice.parquet")
    assert opened(tmp_path / "twice.parquet", "2") == ([[2]], "")
