"""One network in every form that a user may have it in."""

import gzip
import random
import runpy
import sys
import warnings

import numpy as np
import pytest
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from lit_adv import MIFGSM, InputError
from lit_adv.models.loading import load_classifier
from lit_adv.models.loading.batches import in_batches
from lit_adv.models.loading.names import parse_name
from lit_adv.models.loading.options import escaped
from lit_adv.models.traits import Offer
from tests.support import NIPS, outcome, pictures, results

SOURCE = """
import pathlib

import torch
from torch import nn


class Net(nn.Sequential):
    def __init__(self):
        super().__init__(
            nn.Conv2d(1, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU(),
            nn.Flatten(), nn.Linear(32 * 7 * 7, 100), nn.ReLU(), nn.Linear(100, 10),
        )


def build():
    network = Net()
    network.load_state_dict(torch.load(pathlib.Path(__file__).with_name("net.pt")))
    return lambda images: network(images).detach().softmax(1).numpy()
"""
ROBUST = NIPS.parent / "robust"
WITH_GRADIENT = ["net.py:Net@net.pt", "net:Net@net.pt", "net.ts", "script.pt", "free.pt2", "fixed.pt2", "bounded.pt2"]
WITHOUT_GRADIENT = ["net.py:build", "free.onnx", "fixed.onnx"]
X = pictures(7, 28)[:, :1].contiguous()


def to_onnx(network, example, path, free=False, **options):
    options |= {"input_names": ["x"], "dynamic_axes": {"x": {0: "n"}} if free else None}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(network, (example,), path, dynamo=False, **options)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The folder, and the network in it: the published one where that is at hand."""
    folder = tmp_path_factory.mktemp("my models")
    (folder / "net.py").write_text(SOURCE)
    torch.manual_seed(0)
    network = runpy.run_path(str(folder / "net.py"), run_name="saved")["Net"]().eval()
    if ROBUST.is_dir():
        network.load_state_dict(torch.load(ROBUST / "mnist_cnn_a.pt", "cpu"))
    torch.save(network.state_dict(), folder / "net.pt")
    with warnings.catch_warnings(action="ignore"):
        torch.jit.trace(network, X).save(folder / "net.ts")
        torch.jit.script(network).save(folder / "script.pt")
    for name, batch in {
        "free": torch.export.Dim("n"),
        "fixed": None,
        "bounded": torch.export.Dim("n", min=3, max=5),
    }.items():
        program = torch.export.export(network, (X[:4],), dynamic_shapes=[{0: batch}])
        torch.export.save(program, folder / f"{name}.pt2")
    to_onnx(network, X[:4], folder / "free.onnx", free=True)
    to_onnx(network, X[:4], folder / "fixed.onnx")
    return folder, network


@pytest.fixture
def network(saved, monkeypatch):
    monkeypatch.chdir(saved[0])
    return saved[1]


@pytest.mark.parametrize("name", WITH_GRADIENT + WITHOUT_GRADIENT)
def test_every_form_gives_the_same_scores_and_gradient(network, name):
    model = load_classifier(name)
    for count in (1, 7):
        expected = network(X[:count]).log_softmax(1)
        torch.testing.assert_close(model.logits(X[:count]).log_softmax(1), expected, atol=1e-4, rtol=1e-4)
    if name in WITHOUT_GRADIENT:
        assert model.offer(X) is Offer.SCORES
        with pytest.raises(InputError, match="gives no gradient"):
            MIFGSM(model)(X)
    else:
        ours, plain = (MIFGSM(each, steps=2, precision="fp32")(X) for each in (model, network))
        assert not torch.equal(ours, X)
        assert (ours == plain).float().mean() > 0.99


@pytest.mark.skipif(not ROBUST.is_dir(), reason="needs the published MNIST models")
def test_five_forms_agree_on_all_of_mnist(network):
    def read(stem, start):
        (path,) = ROBUST.glob(f"t10k-{stem}*")
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        return torch.tensor(np.frombuffer(data, np.uint8, offset=start))

    images, labels = read("images", 16).view(-1, 1, 28, 28) / 255, read("labels", 8)
    forms = ["net.py:Net@net.pt", "free.pt2", "net.ts", "free.onnx", lambda batch: network(batch)]
    first, *others = (load_classifier(form).predict(images) for form in forms)
    assert (len(images), int((first == labels).sum())) == (10_000, 9633)
    assert all(torch.equal(first, each) for each in others)


@pytest.mark.parametrize("name", ["net.py:Net@net.pt", "net:Net@./net.pt:size=28", "fixed.onnx:name=A%3AB", "net.ts"])
def test_a_source_loads_the_same_model_from_any_directory(network, name, monkeypatch, tmp_path):
    model = load_classifier(name)
    monkeypatch.chdir(tmp_path)
    again = load_classifier(model.source)
    assert model.name == ("A:B" if "name=" in name else name)
    assert (again.name, again.weights, again.source) == (model.name, model.weights, model.source)
    assert torch.equal(again.logits(X), model.logits(X))


def test_a_program_tells_its_size_and_channels(network):
    for name in ("fixed.pt2", "free.onnx"):
        model = load_classifier(name)
        assert (model.size, model.preprocessing.channels, model.assumed) == (28, 1, {"statistics"})
        assert model.logits(pictures(2, 40)).shape == (2, 10)
    assert load_classifier("net.ts").assumed == {"size", "statistics"}
    assert not load_classifier("net.ts:size=28:mean=0:std=1").assumed


@pytest.mark.parametrize("name", ["net.py:Net@net.pt", "net:build", "free.pt2"])
def test_loading_leaves_the_host_as_it_was(network, saved, name):
    def host():
        generators = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
        return generators, list(sys.path), sys.dont_write_bytecode, sorted(saved[0].rglob("*"))

    before = host()
    load_classifier(name)
    assert host() == before


@pytest.mark.parametrize("name", ["net.ts", "free.pt2", "free.onnx", "net.pt"])
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_cut_file_gets_one_line(saved, tmp_path, name, share, capfd):
    whole = (saved[0] / name).read_bytes()
    (tmp_path / name).write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(InputError, match=rf"^[^\n]*{name} is damaged[^\n]*$"):
        load_classifier(f"{saved[0]}/net.py:Net@{tmp_path / name}" if name == "net.pt" else tmp_path / name)
    assert not capfd.readouterr().err


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("net.pt", "needs its architecture before it"),
        ("net.py", "which class or factory"),
        ("net.py:Nett", "Did you mean Net"),
        ("net.py:Net@script.pt", "is TorchScript"),
        ("net.py:build@net.pt", "no module with weights"),
        ("net.py:Net@", "no file ''"),
        ("gone.onnx", "no file 'gone.onnx'"),
        ("no_such_package.module:build", "No module named 'no_such_package'"),
        ("google/vit-base", "hf:"),
        ("fixed.pt2:size=32", "exported for a size of 28x28"),
        ("free.onnx:mean=0.1/0.2/0.3", "one mean"),
        ("net.ts:std=0", "positive"),
        ("net.ts:mean=nan", "one number"),
        ("net.ts:size=0", "N or HxW"),
        ("net.ts:sise=28", "Did you mean size"),
        ("net.ts:size=28:size=32", "twice"),
        ("net.ts:key=ema", "none is named"),
        ("net.ts:output=scores", "logits, probabilities"),
    ],
)
def test_a_mistaken_name_says_what_is_wrong(network, name, message):
    with pytest.raises(InputError, match=message):
        load_classifier(name)


@pytest.mark.filterwarnings("ignore")
def test_a_program_saved_in_training_mode_is_refused(tmp_path):
    network = nn.Sequential(nn.BatchNorm2d(1), nn.Flatten())
    torch.export.save(torch.export.export(network, (X,)), tmp_path / "a.pt2")
    torch.jit.trace(network, X).save(tmp_path / "a.ts")
    for name in ("a.pt2", "a.ts"):
        with pytest.raises(InputError, match="training mode"):
            load_classifier(tmp_path / name)


def test_onnx_with_bytes_channels_last_and_several_outputs(tmp_path):
    class Served(nn.Module):
        def forward(self, pixels):
            scores = pixels.float().mean((1, 2))
            return scores.argmax(1), scores, -scores

    path, images = tmp_path / "a.onnx", pictures(3, (8, 12))
    to_onnx(Served(), torch.zeros(1, 8, 12, 3, dtype=torch.uint8), path, output_names=["label", "up", "down"])
    with pytest.raises(InputError, match="label, up, down"):
        load_classifier(path)
    model = load_classifier(f"{path}:key=up")
    assert model.size == (8, 12)
    torch.testing.assert_close(model.logits(images), 255 * images.mean((2, 3)))
    assert torch.equal(load_classifier(f"{path}:key=label").predict(images), model.predict(images))


def test_onnx_weights_in_a_file_of_their_own_identify_the_model(saved, tmp_path):
    import onnx

    onnx.save(onnx.load(saved[0] / "free.onnx"), tmp_path / "a.onnx", save_as_external_data=True, location="a.data")
    before = load_classifier(tmp_path / "a.onnx").network.identified_by()
    (tmp_path / "a.data").write_bytes(bytes(8) + (tmp_path / "a.data").read_bytes()[8:])
    assert load_classifier(tmp_path / "a.onnx").network.identified_by() != before


def test_onnx_without_its_runtime_says_what_to_install(network, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(InputError, match=r"lit-adv\[onnx\]"):
        load_classifier("free.onnx")


@given(st.integers(1, 20), st.integers(1, 6), st.integers(0, 3))
def test_any_batch_is_cut_and_filled_to_fit(count, least, slack):
    def program(rows):
        assert least <= len(rows) <= least + slack
        return {"a": (rows + 1,)}

    rows = torch.arange(count)
    assert torch.equal(in_batches(program, rows, least, least + slack)["a"][0], rows + 1)


@given(st.text(min_size=1).filter(str.strip))
def test_any_text_can_be_a_models_name(title):
    assert parse_name(f"resnet18:name={escaped(title)}:size=8x9").title == title


def test_a_sweep_over_every_form_repeats_from_another_directory(cli, saved, monkeypatch, tmp_path):
    folder, network = saved
    np.savez(
        tmp_path / "digits.npz", images=(255 * X[:, 0]).round().byte().numpy(), labels=network(X).argmax(1).numpy()
    )
    names = ["free.pt2", "fixed.onnx:name=Served", "net.ts", "net:build"]
    sweep = {
        "attacks": [{"attack": "MIFGSM", "steps": 2, "eps": 0.4}],
        "surrogates": ["net.py:Net@net.pt"],
        "data": {"root": str(tmp_path / "digits.npz")},
        "eval": {"targets": names},
    }
    (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(sweep))
    monkeypatch.chdir(folder)
    cli("sweep", tmp_path / "sweep.yaml", "--out", tmp_path / "sweep")
    monkeypatch.chdir(tmp_path)
    (config,) = tmp_path.glob("sweep/**/config.yaml")
    cli("test", "--config", config, "--out", "again")
    assert outcome(tmp_path / "again") == outcome(config.parent)
    models = results(config.parent)["models"]
    assert list(models) == ["net.py:Net@net.pt", "free.pt2", "Served", "net.ts", "net:build"]
    assert {(each["clean_accuracy"], each["white_box"]) for each in models.values()} == {(1, True)}
    assert len({each["success_rate"] for each in models.values()} - {0}) == 1
