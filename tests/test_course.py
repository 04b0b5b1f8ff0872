"""The course runs, each exercise can be solved from its lesson alone, and no page is left out."""

import re
from pathlib import Path

import nbformat
import pytest
import yaml
from conftest import needs_data
from slides import write_deck

from uncreg.study.notebooks import execute_notebook, shared_kernel

NBS = Path(__file__).resolve().parent.parent / "nbs"
COURSE = NBS / "course"
LESSONS = sorted(path.name for path in COURSE.glob("[0-9]*.ipynb"))
SMALL = {"rows": 300, "steps": 100, "trials": 200, "questions": 45}
CHECK = "\n# Check\n"

pytestmark = pytest.mark.xdist_group("course")  # one worker, so that one kernel imports PyTorch


def read(path):
    return nbformat.read(path, 4)


def prose(name):
    return "\n".join(cell.source for cell in read(COURSE / name).cells if cell.cell_type == "markdown")


def tagged(notebook, tag):
    return [cell for cell in notebook.cells if tag in cell.metadata.get("tags", ())]


def exercises(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code" and CHECK in cell.source]


def signature_and_check(cell):
    return cell.source.splitlines()[0], cell.source.partition(CHECK)[2]


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", ())]


def figures(notebook):
    return sum("image/png" in output.get("data", {}) for output in outputs(notebook))


def printed(notebook):
    shown = (output for output in outputs(notebook) if output.get("name") != "stderr")
    return "".join(output.get("text") or output.data["text/plain"] for output in shown)


@pytest.fixture(scope="module")
def kernel():
    with shared_kernel() as started:
        yield started


@pytest.mark.parametrize("name", LESSONS)
def test_the_solutions_answer_the_lessons_own_checks(name):
    lesson, solutions = read(COURSE / name), read(COURSE / "solutions" / name)
    asked, answered = exercises(lesson), exercises(solutions)
    assert len(asked) >= 3 and asked == tagged(lesson, "skip-execution")
    assert all("raise NotImplementedError" in cell.source for cell in asked)
    assert list(map(signature_and_check, asked)) == list(map(signature_and_check, answered))
    assert not tagged(solutions, "skip-execution")
    questions = re.findall(r"^### (?:Exercise|For discussion).*\n\n(.*)", prose(name), re.MULTILINE)
    assert len(questions) == len(asked) + 1
    assert [question for question in questions if question not in prose(f"solutions/{name}")] == []


@needs_data
@pytest.mark.parametrize("name", LESSONS)
def test_a_lesson_runs_at_a_small_size_with_its_solutions_filled_in(name, kernel, tmp_path):
    lesson = read(COURSE / name)
    for asked, answered in zip(exercises(lesson), exercises(read(COURSE / "solutions" / name)), strict=True):
        asked.source, asked.metadata.tags = answered.source, []
    nbformat.write(lesson, tmp_path / name)
    settings = [cell.source.partition(" = ")[0] for cell in tagged(lesson, "parameters")]
    ran = execute_notebook(
        kernel, tmp_path / name, tmp_path / "ran.ipynb", {key: SMALL[key] for key in settings}
    )
    assert figures(ran) == figures(lesson) >= 3  # the site shows the stored ones
    if not settings:  # it ran at full size, on the study's stored runs
        assert printed(ran) == printed(lesson), "run the lesson again, and read its text against the numbers"


@pytest.mark.parametrize("name", LESSONS)
def test_a_page_of_solutions_runs_alone(name, kernel, tmp_path):
    ran = execute_notebook(kernel, COURSE / "solutions" / name, tmp_path / name, {})
    assert all(cell.execution_count for cell in exercises(ran))


@needs_data
def test_the_teachers_preparation_runs(kernel, tmp_path):
    (code,) = re.findall(r"```python\n(.*?)```", prose("teachers.ipynb"), re.DOTALL)
    page = read(COURSE / "teachers.ipynb")
    page.cells = [nbformat.v4.new_code_cell(code)]
    nbformat.write(page, tmp_path / "prepare.ipynb")
    execute_notebook(kernel, tmp_path / "prepare.ipynb", tmp_path / "ran.ipynb", {})
    used = {
        name
        for page in LESSONS
        for name in re.findall(r'load_dataset\(\\"(\w+)', (COURSE / page).read_text("utf-8"))
    }
    assert used and all(f'"{name}"' in code for name in used)


def test_every_page_is_in_the_sidebar_and_every_lesson_in_the_teachers_table():
    *pages, solutions = yaml.safe_load((COURSE / "contents.yml").read_text())
    found = (path for path in COURSE.rglob("*.ipynb") if ".ipynb_checkpoints" not in path.parts)
    assert sorted(NBS / page for page in pages + solutions["contents"]) == sorted(found)
    table = prose("teachers.ipynb")
    assert all(f"]({name})" in table and f"](solutions/{name})" in table for name in LESSONS)


@needs_data
def test_the_project_gives_each_seed_other_figures_from_the_students_own_data(kernel, tmp_path):
    solution = COURSE / "solutions" / "project.ipynb"
    ran = execute_notebook(kernel, solution, tmp_path / "ran.ipynb", {"seed": 2})
    assert not set(printed(ran).splitlines()) & set(printed(read(solution)).splitlines())
    drawn = [
        re.search(
            r"random = .*calibration, test = .*?\n", "".join(cell.source for cell in page.cells), re.DOTALL
        )[0]
        for page in (read(COURSE / "project.ipynb"), read(solution))
    ]
    assert drawn[0] == drawn[1]


def test_a_deck_has_a_lessons_figures_and_formulas_and_no_exercises(tmp_path):
    lesson = read(COURSE / "4-conformal.ipynb")
    deck = write_deck(COURSE / "4-conformal.ipynb", tmp_path).read_text()
    assert len(list(tmp_path.glob("*.png"))) == figures(lesson) == deck.count("![](")
    assert deck.count("$$") == prose("4-conformal.ipynb").count("$$") and "fewest_rows" not in deck


def test_links_to_the_released_lessons_keep_working():
    released = "1-uncertainty", "2-calibration", "3-bayes", "4-conformal", "5-abstaining", "6-choosing"
    assert {f"{name}.ipynb" for name in released} <= set(LESSONS)
