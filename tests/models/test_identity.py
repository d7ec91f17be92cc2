import itertools
import os
import subprocess
import sys
import textwrap
from functools import partial

import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils import prune

from lit_adv import MIFGSM, Classifier
from lit_adv.models.filters import load_filter
from lit_adv.models.fingerprint import fingerprint
from lit_adv.models.identity import identify
from lit_adv.models.kinship import is_white_box
from lit_adv.models.loading import load_classifier
from tests.support import REPOSITORY, Net, pictures

PROBE = pictures(1)


class Quantise(nn.Module):
    def __init__(self, bits):
        super().__init__()
        self.levels = 2**bits - 1

    def forward(self, images):
        return (images * self.levels).round() / self.levels


class Hidden(nn.Module):
    """Has no weights of its own."""

    def __init__(self, network):
        super().__init__()
        self.networks = [network]

    def forward(self, images):
        return self.networks[0](images)


def enclosing(network):
    return lambda images: network(images)


def scaled(images, network, factor):
    return factor * network(images)


def hooked(factor):
    network = Net()
    network.head.register_forward_hook(lambda module, inputs, output: factor * output)
    return network


def with_attribute(path, value):
    network = Net()
    setattr(network.get_submodule(path.rpartition(".")[0]), path.rpartition(".")[2], value)
    return network


def pruned(amount):
    network = Net()
    prune.l1_unstructured(network.head, "weight", amount)
    return network


def quantised(seed):
    return torch.ao.quantization.quantize_dynamic(Net(seed), {nn.Linear})


def quantised_head(seed):
    network = Net()
    network.head = quantised(seed).head
    return network


def of(network):
    return identify(load_classifier(network), PROBE)


UNLIKE = {
    "a weightless layer": lambda n: nn.Sequential(*[Quantise(3)] * n, Net()),
    "a layer's setting": lambda n: nn.Sequential(Quantise(3 + n), Net()),
    "the order of layers": lambda n: nn.Sequential(*[nn.Tanh(), nn.Sigmoid()][:: 1 - 2 * n], Net()),
    "a wrapped network": lambda n: Hidden(Net(n)),
    "an enclosed network": lambda n: enclosing(Net(n)),
    "a partial's argument": lambda n: partial(scaled, network=Net(), factor=1 + n),
    "a method's object": lambda n: Net(n).forward,
    "a hook's constant": lambda n: hooked(1 + n),
    "an activation's slope": lambda n: with_attribute("act.negative_slope", 0.1 + n),
    "an activation's class": lambda n: with_attribute("act", [nn.ReLU(), nn.GELU()][n]),
    "a stride": lambda n: with_attribute("stem.stride", (2 + n, 2)),
    "a pruning mask": lambda n: pruned(0.1 + n / 2),
    "quantised weights": quantised_head,
    "a script's weights": lambda n: torch.jit.trace(Net(n), PROBE),
    "a script's code": lambda n: torch.jit.trace(nn.Sequential([nn.Tanh(), nn.Sigmoid()][n], Net()), PROBE),
    "a frozen script": lambda n: torch.jit.freeze(torch.jit.trace(Net(n), PROBE)).eval(),
    "a traced graph": lambda n: torch.fx.symbolic_trace(nn.Sequential([nn.Tanh(), nn.Sigmoid()][n], Net())),
    "the channel order": lambda n: Classifier(Net(), bgr=bool(n)),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("difference", UNLIKE)
def test_models_that_differ_are_told_apart_and_equal_ones_are_not(difference):
    first, again, other = (of(UNLIKE[difference](n)).fingerprint for n in (0, 0, 1))
    assert first == again != other


def notebook(source):
    """The names that some cells define, which have no file."""
    names = {"__name__": "__main__", "torch": torch, "nn": nn}
    exec(textwrap.dedent(source), names)
    return names


CELLS = """
    GAIN = 1
    def helper(x, shift=2):
        return x * GAIN + shift
    class Base(nn.Module):
        power = 3
        @property
        def bias(self):
            return 4
        @staticmethod
        def squash(x):
            return [each * 5 for each in x]
    class Model(Base):
        def __init__(self):
            super().__init__()
            self.table = {"a": [6], "b": {7, "x"}}
        @torch.no_grad()
        def forward(self, x):
            return helper(x) ** self.power + 8
"""


@given(st.sampled_from("12345678"))
def test_every_constant_in_a_notebooks_cells_counts(digit):
    first, again, edited = (
        fingerprint(notebook(cells)["Model"]())
        for cells in (CELLS, f"\n\n    # moved down\n{CELLS}\n    UNUSED = 0", CELLS.replace(digit, "9"))
    )
    assert first.own_code and not first.unreadable and first == again != edited


def test_what_a_model_notes_as_it_runs_does_not_count():
    names = notebook("""
        calls, totals, seen = [], {"images": 0}, set()
        class Model(nn.Module):
            def __init__(self):
                super().__init__()
                self.count, self.kept, self.scale = 0, {}, 1
            def set_scale(self, scale):
                self.scale = scale
            def note(self, x):
                self.last = x
                self.kept[len(x)] = x
            def forward(self, x):
                self.count += 1
                totals["images"] += len(x)
                calls.append(1)
                seen.add(len(x))
                self.note(x)
                return self.scale * x
    """)
    model = names["Model"]()
    before = fingerprint(model)
    model(torch.ones(2))
    assert fingerprint(model) == before
    model.set_scale(2)
    assert fingerprint(model) != before


def tiny_transformer():
    from transformers import ViTConfig, ViTForImageClassification

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}
    return Classifier(ViTForImageClassification(ViTConfig(image_size=24, patch_size=8, **sizes)), private=True)


@pytest.mark.parametrize(
    "build", [lambda: Classifier(timm.create_model("test_vit", img_size=32), size=32, private=True), tiny_transformer]
)
def test_a_librarys_model_is_no_own_code_and_an_attack_leaves_it_the_same(build):
    before = identify(model := build(), PROBE)
    MIFGSM(model, steps=1)(pictures(3))
    assert identify(model, PROBE) == before and not before.own_code and not before.opaque


@pytest.mark.filterwarnings("ignore")
def test_the_fingerprint_is_the_same_in_another_process():
    program = (
        "from tests.models.test_identity import *;"
        "print([of(make(0)).fingerprint for make in UNLIKE.values()], fingerprint(notebook(CELLS)['Model']()))"
    )
    other = subprocess.run(
        [sys.executable, "-c", program],
        cwd=REPOSITORY,
        env=os.environ | {"PYTHONHASHSEED": "1"},
        capture_output=True,
        text=True,
        check=True,
    )
    here = [of(make(0)).fingerprint for make in UNLIKE.values()]
    assert other.stdout.strip() == f"{here} {fingerprint(notebook(CELLS)['Model']())}"


def test_only_what_cannot_be_read_is_opaque():
    assert not of(Hidden(Net())).opaque
    assert of(lambda images: Net()(images).detach().numpy()).opaque


def with_new_head(classes):
    network = Net()
    network.head = Net(1, classes).head
    return network


def out_of_sight(network):
    """As a service would be."""
    held = itertools.repeat(network)
    return lambda images: next(held)(images).softmax(1).detach().numpy()


KIN = {
    "fp16": lambda seed: Net(seed).half(),
    "bf16": lambda seed: Net(seed).bfloat16().float(),
    "wrapped": lambda seed: Hidden(Net(seed)),
    "enclosed": lambda seed: enclosing(Net(seed)),
    "behind a quantiser": lambda seed: nn.Sequential(Quantise(2), Net(seed)),
    "quantised": quantised,
    "frozen": lambda seed: torch.jit.freeze(torch.jit.trace(Net(seed), PROBE)).eval(),
    "served": lambda seed: out_of_sight(Net(seed)),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", KIN)
def test_the_surrogate_in_another_form_is_white_box_and_another_network_is_not(form):
    marks = [is_white_box(Classifier(KIN[form](seed)), Classifier(Hidden(Net(0))), PROBE) for seed in (0, 1)]
    assert marks == [True, False]


def test_another_head_on_the_backbone_is_white_box():
    assert is_white_box(Classifier(with_new_head(10)), Classifier(Net()), PROBE)
    shares_only_the_head = Net(1)
    assert not is_white_box(Classifier(with_new_head(10)), Classifier(shares_only_the_head), PROBE)


@pytest.mark.filterwarnings("ignore")
def test_an_onnx_export_is_white_box(tmp_path):
    pytest.importorskip("onnxruntime")
    found = []
    for seed in (0, 1):
        torch.onnx.export(Net(seed), (PROBE,), tmp_path / "net.onnx", dynamo=False)
        model = load_classifier(str(tmp_path / "net.onnx"))
        found.append(
            (
                is_white_box(model, Classifier(Net()).behind(load_filter("bits:1")), PROBE),
                identify(model, PROBE).fingerprint,
            )
        )
    assert [white_box for white_box, _ in found] == [True, False] and found[0][1] != found[1][1]
