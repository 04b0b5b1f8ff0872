"""Numbers in a file's cells: the short cuts, and the advice for a cell that is none."""

import pytest

from uncreg.core.errors import UncregError
from uncreg.tables.cells import DecimalEvidence, decimal_marks, parse_number
from uncreg.tables.columns import Columns, read_examples
from uncreg.tables.table import Table


def complaint(folder, cells):
    (path := folder / "rows.csv").write_text("\n".join(["size,stars", *(f"{cell},3" for cell in cells)]))
    with pytest.raises(UncregError) as error:
        read_examples(Table(path, ["size"]), Columns(feature=("size",), label=("stars",)))
    return str(error.value)


@pytest.mark.parametrize("cell", ["#DIV/0!", "#VALUE!", "#NAME?", "#REF!", "Err:502", "inf", "12 kg", "1O"])
def test_a_stray_cell_among_numbers_is_to_be_corrected(tmp_path, cell):
    message = complaint(tmp_path, ["1", "", cell, "2.5"])
    assert f"line 4: {cell!r}" in message and "Correct it" in message and "--category" not in message


def test_a_column_of_formula_errors_is_no_category_and_one_of_words_is(tmp_path):
    assert "--category" not in complaint(tmp_path, ["#DIV/0!"] * 3)
    message = complaint(tmp_path, ["", "#REF!", "small", "large", "3"])
    assert "line 4: 'small'" in message and "--category size" in message


@pytest.mark.parametrize("decimal", ".,")
def test_a_plain_cell_is_read_as_one_that_needs_tidying(decimal):
    for cell in "7", "-007", f"1{decimal}250", f"-0{decimal}1", "9" * 99:
        assert parse_number(cell, decimal) == parse_number(f" {cell}", decimal)
    with pytest.raises(ValueError):
        parse_number("9" * 400, decimal)


@pytest.mark.parametrize(
    "cell", ["0,250", "9,250", "9.870", "09.870", "9.876.543", "9.876,5", "9,87e5", "9,8,7"]
)
def test_the_evidence_of_a_cell_is_not_hidden_by_one_that_looks_like_it(cell):
    for before in "0,100", "1,000", "0.100", "1.000", "10.000":
        evidence, marks = DecimalEvidence(), [decimal_marks(each) for each in (before, cell)]
        evidence.add(enumerate([before, cell]))
        assert evidence.certain == {mark for mark in marks if len(mark) == 1}
        assert bool(evidence.doubtful) == (".," in marks)
