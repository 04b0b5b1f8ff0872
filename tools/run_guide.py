"""Run the guide's pages, or those named as arguments, on the demo's files, and save their outputs."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient

from uncreg.study.notebooks import keep_outputs

GUIDE = Path(__file__).resolve().parent.parent / "nbs" / "guide"
TERMINAL = re.compile(r".*━.*\n|\x1b\[[?\d;]*[A-Za-z]|\r")  # progress bars, and control codes


def run_page(page: Path, folder: str) -> None:
    notebook = nbformat.read(page, 4)
    if any(cell.cell_type == "code" for cell in notebook.cells):
        NotebookClient(notebook, coalesce_streams=True).execute(cwd=folder)
        for output in (output for cell in notebook.cells for output in cell.get("outputs", ())):
            if "text" in output:
                output.text = TERMINAL.sub("", output.text)
        keep_outputs(page, notebook)


def main() -> None:
    if "UNCREG_DATA" in os.environ:
        os.environ["UNCREG_DATA"] = os.path.abspath(os.environ["UNCREG_DATA"])
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["uncreg", "demo"], cwd=folder, check=True, capture_output=True)
        for page in [Path(name) for name in sys.argv[1:]] or sorted(GUIDE.glob("*.ipynb")):
            print(page.name, flush=True)
            run_page(page, folder)


if __name__ == "__main__":
    main()
