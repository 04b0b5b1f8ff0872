"""Fail when uncreg/ or README.md is not exactly what the notebooks give. With --readme, write README.md."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parent.parent


def modules(root: Path) -> dict[Path, str]:
    return {path.relative_to(root): path.read_text() for path in (root / "uncreg").rglob("*.py")}


def readme() -> str:
    """The front page, with its links made relative to the root."""
    cells = json.loads((ROOT / "nbs" / "index.ipynb").read_text())["cells"]
    text = "\n\n".join("".join(cell["source"]) for cell in cells) + "\n"
    return re.sub(r"\]\((?!http)", "](nbs/", text).replace("](nbs/../", "](")


def main() -> None:
    if "--readme" in sys.argv:
        (ROOT / "README.md").write_text(readme())
        return
    if (ROOT / "README.md").read_text() != readme():
        sys.exit("README.md does not match nbs/index.ipynb. Edit the notebook, and run `make export`.")
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder)
        shutil.copytree(ROOT / "nbs", copy / "nbs")
        shutil.copy(ROOT / "pyproject.toml", copy)
        subprocess.run([Path(sys.executable).with_name("nbdev-export")], cwd=copy, check=True)
        fresh, ours = modules(copy), modules(ROOT)
    if stale := sorted(str(path) for path in fresh | ours if fresh.get(path) != ours.get(path)):
        sys.exit(f"Run `make export`, and delete modules that have no notebook: {', '.join(stale)}")


if __name__ == "__main__":
    main()
