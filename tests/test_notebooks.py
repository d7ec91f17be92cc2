import re

import nbclient
import nbformat
import pytest

from tests.support import REPOSITORY

SMALLER = {
    r"^STEPS = \d+": "STEPS = 6",
    r"^IMAGES, SIZE, STEPS = \d+, \d+, \d+": "IMAGES, SIZE, STEPS = 1, 64, 2",
    r"^SAMPLES, EPOCHS = \d+, \d+": "SAMPLES, EPOCHS = 1536, 3",
}
TRAINING = REPOSITORY / "notebooks" / "04_adversarial_training.ipynb"
PRETRAINED = sorted(set(TRAINING.parent.glob("*.ipynb")) - {TRAINING})


def run(path, folder):
    notebook = nbformat.read(path, as_version=4)
    for cell in notebook.cells:
        for setting, smaller in SMALLER.items():
            cell.source = re.sub(setting, smaller, cell.source, flags=re.MULTILINE)
    nbclient.NotebookClient(notebook, timeout=600, resources={"metadata": {"path": folder}}).execute()
    shown = [output.get("data", {}) for output in notebook.cells[-1].outputs]
    assert any("image/png" in data or "Rolling" in data.get("text/plain", "") for data in shown)
    return notebook


@pytest.mark.usefixtures("hub")
@pytest.mark.parametrize("path", PRETRAINED, ids=lambda path: path.stem)
def test_notebook_runs_and_shows_its_result(path, tmp_path):
    run(path, tmp_path)


def test_adversarial_training_raises_the_robust_accuracy(tmp_path):
    printed = "".join(output.get("text", "") for output in run(TRAINING, tmp_path).cells[-2].outputs)
    plain, adversarial = map(int, re.findall(r"robust (\d+)%", printed))
    assert adversarial > plain + 30
