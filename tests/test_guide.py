"""Every `bash` and `python` block of the guide works as printed, on a few of the demo's rows."""

import json
import re
import shlex
from pathlib import Path

import pytest
from conftest import run

from uncreg import load_dataset

BLOCKS = {
    path.stem: found
    for path in sorted((Path(__file__).parent.parent / "nbs" / "guide").glob("*.ipynb"))
    if (
        found := re.findall(
            r"```(bash|python)\n(.*?)```",
            "".join("".join(cell["source"]) for cell in json.loads(path.read_text())["cells"]),
            re.DOTALL,
        )
    )
}


@pytest.mark.filterwarnings("ignore::uncreg.UncregWarning")
@pytest.mark.parametrize("page", BLOCKS)
def test_the_examples_of_a_page_run(page, folder):
    (folder / "uncreg-demo").mkdir()
    for part, frame in load_dataset("vader").items():
        frame[::20].to_csv(folder / "uncreg-demo" / f"{part}.csv", index=False)
    for kind, code in BLOCKS[page]:
        if kind == "python":
            exec(code, {})
        for line in code.splitlines() if kind == "bash" else ():
            assert run(*shlex.split(line)[1:]).output
