import re

import nbclient
import nbformat
import pytest

from tests.support import REPOSITORY

SMALLER = {r"^STEPS = \d+": "STEPS = 6", r"^IMAGES, SIZE, STEPS = \d+, \d+, \d+": "IMAGES, SIZE, STEPS = 1, 64, 2"}


@pytest.mark.usefixtures("hub")
@pytest.mark.parametrize("path", sorted((REPOSITORY / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem)
def test_notebook_runs_and_shows_its_result(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    for cell in notebook.cells:
        for setting, smaller in SMALLER.items():
            cell.source = re.sub(setting, smaller, cell.source, flags=re.MULTILINE)
    nbclient.NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    shown = [output.get("data", {}) for output in notebook.cells[-1].outputs]
    assert any("image/png" in data or "Rolling" in data.get("text/plain", "") for data in shown)
