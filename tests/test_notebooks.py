import nbformat
import pytest
from nbclient import NotebookClient

from tests.support import ROOT

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
WITHOUT_WANDB = """
import sys, link_moe.analysis.benchmark, link_moe.cli.commands, link_moe.cli.lightning
assert "wandb" not in sys.modules
"""


def cells_of(path):
    return nbformat.read(path, as_version=4).cells


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_stores_no_output(path):
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells_of(path))


@pytest.mark.slow
@pytest.mark.slowest
def test_the_notebooks_run(tmp_path, monkeypatch):
    """In one kernel, to import torch once. No notebook sees another's names."""
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    cells = [cell for path in NOTEBOOKS for cell in (nbformat.v4.new_code_cell("%reset -f"), *cells_of(path))]
    joined = nbformat.v4.new_notebook()
    joined.cells = [*cells, nbformat.v4.new_code_cell(WITHOUT_WANDB)]
    NotebookClient(joined, kernel_name="python3", startup_timeout=300).execute(cwd=tmp_path)

    shown = [output.get("data", {}) for cell in cells for output in cell.get("outputs", [])]
    text = "\n".join(each.get("text/plain", "") for each in shown)
    assert all(word in text for word in ("Cosette", "probability", "gain", "test/expected_mrr"))
    assert any("image/png" in each for each in shown)
    assert (tmp_path / "runs/characters/report.html").exists()
