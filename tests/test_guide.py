"""The docs are true: their examples run, their figures are measured, and their links lead somewhere."""

import json
import re
import shlex
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from build_site import broken_links, relinked
from conftest import needs_data, read, run

from uncreg import load, load_dataset
from uncreg.datasets.registry import DATASETS
from uncreg.heads.neural import HEADS
from uncreg.methods.registry import METHODS

ROOT = Path(__file__).resolve().parent.parent
NBS = ROOT / "nbs"
PAGES = sorted(path.stem for path in NBS.glob("guide/*.ipynb"))
COMPARED = "estimate", "commands"  # run at full size, and compared with their saved outputs


def prose(path):
    cells = json.loads(path.read_text())["cells"]
    return "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown")


def code_cells(page):
    cells = json.loads((NBS / "guide" / f"{page}.ipynb").read_text())["cells"]
    return [cell for cell in cells if cell["cell_type"] == "code"]


def saved_output(cell, kind=None):
    return "".join("".join(each["data"][kind] if kind else each.get("text", "")) for each in cell["outputs"])


def check_written(path):
    """Each output is there, and predictions follow the demo's labels."""
    assert path.stat().st_size
    if path.suffix == ".csv" and "pred_mean" in (rows := read(path)):
        assert (rows.pred_lower <= rows.pred_upper).all() and rows.pred_mean.corr(rows.score) > 0.5
        assert rows.score.between(rows.pred_lower, rows.pred_upper).mean() > 0.8
    if path.is_dir():
        assert np.isfinite(load(path).about_["held_out"]["rmse"])


def run_cells(page, names):
    """Run a page in this process. Yields each cell that has commands, with what they printed."""
    for cell in code_cells(page):
        if not (code := "".join(cell["source"])).startswith("!"):
            exec(code, names)
            continue
        printed = []
        for line in code.splitlines():
            words = shlex.split(line.partition(" > ")[0])[1:]
            printed.append(run(*words).stdout)
            for flag, value in pairwise(words):
                if flag in ("--out", "--report", "--summary"):
                    check_written(Path(value))
        yield cell, printed


@pytest.mark.filterwarnings("ignore::uncreg.UncregWarning")
@pytest.mark.parametrize("page", [page for page in PAGES if code_cells(page) and page not in COMPARED])
def test_the_examples_of_a_page_run_on_a_few_of_the_demos_rows(page, folder):
    (folder / "uncreg-demo").mkdir()
    few = {part: frame[::20] for part, frame in load_dataset("vader").items()}
    for part, frame in few.items():
        frame.to_csv(folder / "uncreg-demo" / f"{part}.csv", index=False)
    with patch.dict(HEADS), patch.dict(METHODS), patch.dict(DATASETS):
        DATASETS["vader"] = replace(DATASETS["vader"], read=lambda: few)
        for cell, printed in run_cells(page, {}):
            assert all(printed) and saved_output(cell), "run `make guide`"


@needs_data
@pytest.mark.filterwarnings("ignore::uncreg.UncregWarning")
def test_the_estimates_are_what_the_page_shows(folder):
    compared = list(run_cells("estimate", {}))
    assert len(compared) == 3 and all(printed in saved_output(cell) for cell, [printed] in compared)


def test_the_reference_is_that_of_todays_commands():
    [cell], names = code_cells("commands"), {}
    exec("".join(cell["source"]), names)
    assert saved_output(cell, "text/markdown") == "\n\n".join(names["parts"]), "run `make guide`"
    assert "`--miss-rate " in saved_output(cell, "text/markdown")


def test_the_table_of_encoders_is_the_studys():
    measured = pd.read_csv(ROOT / "reports" / "tables" / "default_encoders.csv")
    for encoder, rows in measured.groupby("encoder"):
        cells = [
            f"{r.split()[0]}, {seconds:.0f}" for r, seconds in rows[["r", "processor seconds"]].to_numpy()
        ]
        assert re.search(
            rf"{encoder}` \|[^|]+\| {re.escape(' | '.join(cells))} \|", prose(NBS / "guide" / "methods.ipynb")
        )


def test_links_work_in_the_repository_and_are_moved_for_the_site():
    for path in NBS.rglob("*.ipynb"):
        for link in re.findall(r"\]\((?!https?:)([\w./-]+)", prose(path)):
            assert (path.parent / link).exists(), (path, link)
    moved = relinked(
        "[a](../../reports/tables/default_test.md) [b](files.ipynb#limits)", NBS / "guide" / "scale.ipynb"
    )
    assert moved == "[a](../study/default.ipynb) [b](files.ipynb#limits)"


def test_the_sites_link_check_finds_missing_pages_and_anchors(tmp_path):
    (tmp_path / "a.html").write_text('<p id="x"><a href="a.html#x"></a><a href="#y"></a><img src="b.png">')
    assert list(broken_links(tmp_path)) == ["a.html: #y", "a.html: b.png"]
