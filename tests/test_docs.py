"""The manual's code and the notebooks run. `make site` checks the links."""

import re
import shlex
from functools import partialmethod

import nbformat
import pytest

import tfrec
from tests.support import ROOT
from tfrec.models import Recommender
from tfrec_launcher.arguments import parser

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


def code_of(page, language="python"):
    """Blocks marked `python` run. Those marked `py` need a server or further packages."""
    text = page.read_text(encoding="utf-8")
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL))


def code_cells(path):
    return [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]


def run(code, path):
    exec(compile(code, str(path), "exec"), {"__name__": "__main__"})


@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page)], ids=lambda x: x.name)
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run(code_of(page), page)


def test_the_commands_of_the_manual_have_the_options_that_it_shows():
    lines = "\n".join(code_of(page, "sh") for page in PAGES).replace("\\\n", " ").splitlines()
    commands = [shlex.split(line, comments=True) for line in lines if line.startswith("tfrec ")]
    assert len(commands) > 20
    for _, *words in commands:
        assert parser().parse_args(words).command == words[0]


def test_the_api_pages_have_every_public_name():
    text = "\n".join(page.read_text(encoding="utf-8") for page in (ROOT / "docs/api").glob("*.md"))
    shown = set(re.findall(r"^ *(?:::: |heading: )(\S+)$", text, re.MULTILINE))
    names = {f"{x.__name__}.{n}" for x in (tfrec, tfrec.models, tfrec.export) for n in x.__all__}
    # The first two are listed name by name, and the third is `model.export`.
    assert names - shown == {"tfrec.models", "tfrec.export", "tfrec.export.export_as"}


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs(path, tmp_path, monkeypatch):
    """Briefly, and in this process. `make notebooks` runs them in full."""
    monkeypatch.setattr(Recommender, "fit", partialmethod(Recommender.fit, epochs=2))
    monkeypatch.chdir(tmp_path)
    run("\n".join(cell.source for cell in code_cells(path)), path)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_stored_with_clean_results(path):
    cells = code_cells(path)
    counts = [cell.execution_count for cell in cells]
    assert counts == list(range(1, len(cells) + 1)), "run `make notebooks`"
    for cell in cells:
        shown = [output.get("data", output) for output in cell.outputs]
        assert sum("image/png" in x for x in shown) == cell.source.count("tfrec.plots.")
        text = "".join(x.get("text") or x["text/plain"] for x in shown)
        assert not re.search(r"(^|\s)/\w+/|tensorflow:|Warning|\b[IWE]0000 ", text)
