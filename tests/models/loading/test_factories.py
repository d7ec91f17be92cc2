"""Users' own Python files."""

import sys
import textwrap

import pytest
import torch

from lit_adv import InputError
from lit_adv.models.loading import load_classifier
from tests.support import Net, pictures

X = pictures(2)


@pytest.fixture(autouse=True)
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def written(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(textwrap.dedent(text))

    return written


@pytest.mark.parametrize("line", ["from gains import GAIN", "from .gains import GAIN"])
def test_each_load_runs_a_file_and_its_neighbours_as_they_are_now(write, line):
    for folder, gain in (("a", 2), ("b", 3), ("b", 4)):
        write(f"{folder}/gains.py", f"GAIN = {gain}")
        write(f"{folder}/net.py", f"{line}\ndef predict(images): return GAIN * images.mean((2, 3))")
        torch.testing.assert_close(load_classifier(f"{folder}/net.py:predict").logits(X), gain * X.mean((2, 3)))


@pytest.mark.parametrize("name", ["zoo.nets:build", "zoo/nets.py:build", "zoo.nets:Zoo.build", "zoo.nets:instance"])
def test_a_package_in_the_working_directory(write, name):
    write("zoo/__init__.py", "from tests.support import Net")
    write(
        "zoo/nets.py", "from zoo import Net\ndef build(): return Net(3)\ninstance = build()\nclass Zoo: build = build"
    )
    torch.testing.assert_close(load_classifier(name).logits(X), Net(3)(X))


def test_a_library_stays_imported_though_a_folder_has_its_name(write, monkeypatch):
    monkeypatch.delitem(sys.modules, "wave", raising=False)
    write("wave/log.txt", "")
    write("net.py", "import wave\nfrom tests.support import Net")
    load_classifier("net.py:Net")
    library = sys.modules["wave"]
    load_classifier("net.py:Net")
    assert sys.modules["wave"] is library


def test_an_installed_module_keeps_its_name():
    assert load_classifier("tests.support:Net").source == "tests.support:Net"


def test_a_lightning_module_gets_its_saved_settings_and_normalises_once(write):
    write(
        "lit.py",
        """
        import lightning
        from tests.support import Net

        class Lit(lightning.LightningModule):
            def __init__(self, classes, mean=0.0, std=1.0):
                super().__init__()
                self.save_hyperparameters()
                self.net = Net(classes=classes)

            def forward(self, x):
                return self.net((x - self.hparams.mean) / self.hparams.std)
        """,
    )
    network = Net(seed=5, classes=3)
    state = {f"net.{key}": value for key, value in network.state_dict().items()}
    torch.save({"state_dict": state, "hyper_parameters": {"classes": 3, "mean": 0.5, "std": 0.25}}, "last.ckpt")
    torch.testing.assert_close(load_classifier("lit.py:Lit@last.ckpt").logits(X), network((X - 0.5) / 0.25))


def test_a_module_with_its_own_statistics_is_not_normalised_twice(write):
    write(
        "net.py",
        """
        import torch

        class Net(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer("mean", torch.zeros(3, 1, 1))
                self.register_buffer("std", torch.ones(3, 1, 1))

            def forward(self, x):
                return ((x - self.mean) / self.std).mean((2, 3))
        """,
    )
    state = {"mean": torch.full((3, 1, 1), 0.5), "std": torch.full((3, 1, 1), 0.25)}
    torch.save({"model": state, "mean": 0.5, "std": 0.25}, "a.pt")
    torch.testing.assert_close(load_classifier("net.py:Net@a.pt").logits(X), (X.mean((2, 3)) - 0.5) / 0.25)


def test_a_factory_may_give_a_classifier(write):
    write(
        "net.py", "import lit_adv, tests.support\ndef build(): return lit_adv.Classifier(tests.support.Net(), size=9)"
    )
    model = load_classifier("net.py:build:name=Mine:std=2")
    assert (model.name, model.size, model.preprocessing.std, model.assumed) == ("Mine", 9, (2, 2, 2), set())


def test_a_module_that_the_factory_keeps_stays_trainable(write):
    write("net.py", "from tests.support import Net\nkept = Net().train()\ndef build(): return kept")
    model = load_classifier("net.py:build")
    model.predict(X)
    assert model.network.training
    assert all(parameter.requires_grad for parameter in model.network.parameters())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def build(:", "SyntaxError.*line 1"),
        ("import no_such_thing", "No module named 'no_such_thing'"),
        ("def build():\n    return 1 / 0", r"ZeroDivisionError at net\.py, line 2"),
        ("def build(): pass", "not NoneType"),
        ("def build(classes): pass", "needs classes"),
        ("raise SystemExit(0)", "exits when it is imported"),
    ],
)
def test_a_fault_in_the_file_gets_one_line(write, text, message):
    write("net.py", text)
    with pytest.raises(InputError, match=rf"^[^\n]*{message}[^\n]*$"):
        load_classifier("net.py:build")
