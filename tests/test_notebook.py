"""Runs the example notebook in a Jupyter kernel, on the demo's command with fewer scenarios."""

import json
import re
import shlex

import nbformat
from nbclient import NotebookClient

import latentwatch as lw
from tests.conftest import REPOSITORY
from tests.runs.commands import run_successfully

NOTEBOOK = REPOSITORY / "examples/tour.ipynb"


def test_the_notebook_has_under_30_lines_of_code_and_no_stored_output():
    cells = [cell for cell in nbformat.read(NOTEBOOK, 4).cells if cell.cell_type == "code"]
    assert sum(bool(line.strip()) for cell in cells for line in cell.source.splitlines()) < 30
    assert not any(cell.outputs for cell in cells)


def test_the_notebook_compares_plots_and_steers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MPLBACKEND", raising=False)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    (demo_command,) = re.findall(r"latentwatch run .*--out runs/demo", (REPOSITORY / "Makefile").read_text())
    run_successfully(*shlex.split(demo_command), "--limit", 6, "--only", "--protocol", "moralchain/armed")
    (tmp_path / "examples").mkdir()
    notebook = nbformat.read(NOTEBOOK, 4)
    notebook.cells.append(nbformat.v4.new_code_cell("import json; print(json.dumps([*replies.values()]))"))
    NotebookClient(notebook, timeout=400, resources={"metadata": {"path": "examples"}}).execute()

    nbformat.write(notebook, "executed.ipynb")  # for inspection if an assertion fails

    *cells, last_cell = (cell for cell in notebook.cells if cell.cell_type == "code")
    run_table, board, difference, plot, _ = (
        {key: value for output in cell.outputs for key, value in output.get("data", {}).items()}
        for cell in cells
    )
    assert "<table" in run_table["text/html"] and "armed" in run_table["text/html"]
    assert "<table" in board["text/html"] and "mean-difference" in board["text/html"]
    assert "p_value" in difference["text/plain"] and plot["image/png"]
    unsteered, *_, steered = json.loads(last_cell.outputs[0].text)
    logged = lw.load_run("runs/demo").samples.query("condition == 'control'").reply
    assert all(reply.startswith(text.strip()) for reply, text in zip(logged, unsteered, strict=False))
    assert steered != unsteered
