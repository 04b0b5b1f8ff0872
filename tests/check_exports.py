"""Fail when uncreg/ is not exactly what the notebooks export."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parent.parent


def modules(root):
    return {path.relative_to(root): path.read_text() for path in (root / "uncreg").rglob("*.py")}


def main():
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
