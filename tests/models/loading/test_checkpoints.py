"""Checkpoints as training scripts leave them."""

import argparse
import collections
import os
import pathlib
import pickle

import numpy as np
import pytest
import timm
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils import prune

from lit_adv import InputError
from lit_adv.models.loading import load_classifier
from lit_adv.models.loading.checkpoints import Checkpoint
from lit_adv.models.loading.options import Options
from tests.support import Net, pictures

X = pictures(2, 32)
MEAN, STD = (0.1, 0.2, 0.3), (0.4, 0.5, 0.6)
PLAIN = ":size=32:mean=0:std=1"


class Settings(dict):
    pass


def resnet(seed=0, **options):
    torch.manual_seed(seed)
    return timm.create_model("test_resnet", num_classes=7, **options).eval()


def below(prefix, network):
    return {prefix + key: value for key, value in network.state_dict().items()}


def column(values):
    return torch.tensor(values).view(3, 1, 1)


@pytest.fixture(scope="module")
def network():
    return resnet()


@pytest.fixture
def load(tmp_path):
    def saved_and_loaded(saved, options=PLAIN, architecture="test_resnet", **how):
        torch.save(saved, tmp_path / "epoch=3.ckpt", **how)
        return load_classifier(f"{architecture}@{tmp_path}/epoch=3.ckpt{options}")

    return saved_and_loaded


BESIDE = {
    "namespace": argparse.Namespace(lr=0.1, mean=None, std=None),
    "numpy": [np.float64(0.9), np.int64(3), np.random.get_state(), np.array(["a", None])],
    "objects": Settings(
        out=pathlib.Path("runs"), log=collections.defaultdict(list, a=[1]), last=collections.deque([1])
    ),
    "optimiser": torch.optim.Adam(Net().parameters()),
}


@pytest.mark.parametrize("beside", BESIDE)
@pytest.mark.parametrize("protocol", [2, 4])
def test_other_things_beside_the_network(load, network, beside, protocol):
    model = load({"weights": network.state_dict(), "args": BESIDE[beside]}, pickle_protocol=protocol)
    torch.testing.assert_close(model.logits(X), network(X))


def test_the_format_before_torch_1_6(load, network):
    model = load(
        {"state_dict": network.state_dict(), "args": BESIDE["namespace"]}, _use_new_zipfile_serialization=False
    )
    torch.testing.assert_close(model.logits(X), network(X))
    assert argparse.Namespace not in torch.serialization.get_safe_globals()


def test_a_module_that_was_saved_whole(load, network):
    torch.testing.assert_close(load(nn.DataParallel(network)).logits(X), network(X))


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("way", ["call", "exec", "nested", "rebuild"])
def test_code_beside_the_weights_is_not_run(load, network, tmp_path, way, zipped):
    class Call:
        def __init__(self, *reduced):
            self.reduced = reduced

        def __reduce__(self):
            return self.reduced

    mark = str(tmp_path / "ran")
    payload = {
        "call": Call(os.mkdir, (mark,)),
        "exec": Call(exec, (f"open({mark!r}, 'w')",)),
        "nested": Call(pickle.loads, (pickle.dumps(Call(os.mkdir, (mark,))),)),
        "rebuild": Call(torch._tensor._rebuild_from_type_v2, (os.mkdir, torch.Tensor, (mark,), {})),
    }[way]
    saved = {"model": network.state_dict(), "extra": payload}
    if zipped:
        torch.testing.assert_close(load(saved).logits(X), network(X))
    else:
        with pytest.raises(InputError, match="never run"):
            load(saved, _use_new_zipfile_serialization=False)
    assert not os.path.exists(mark)


@pytest.mark.parametrize(
    ("layout", "listed", "key"),
    [
        (lambda a, b: {"state_dict": below("model.", a) | below("ema.", b)}, "model, ema", "ema"),
        (
            lambda a, b: {"teacher": below("module.", a), "student": below("module.", b)},
            "teacher.module, stu",
            "student",
        ),
        (lambda a, b: {"state_dict": a.state_dict(), "state_dict_ema": b.state_dict()}, "state_dict, state_d", "ema"),
        (lambda a, b: a.state_dict() | below("ema.", b), "main, ema", "ema"),
        (lambda a, b: {"models": [a.state_dict(), b.state_dict()]}, "0, 1", "1"),
    ],
)
def test_several_networks_are_listed_and_chosen_by_key(load, network, layout, listed, key):
    saved = layout(resnet(1), network)
    with pytest.raises(InputError, match=f"several networks: {listed}.*:key="):
        load(saved)
    with pytest.raises(InputError, match=f"no network 'best'. It holds {listed}"):
        load(saved, ":key=best")
    model = load(saved, f"{PLAIN}:key={key}")
    torch.testing.assert_close(model.logits(X), network(X))
    assert model.weights == f"test_resnet@epoch=3.ckpt:key={key}"


def test_a_head_that_only_training_uses_is_left_out(load, network):
    model = load(network.state_dict() | below("aux_head.", nn.Linear(96, 4)) | below("rotation.", nn.Linear(96, 4)))
    torch.testing.assert_close(model.logits(X), network(X))


@pytest.mark.parametrize("layer", ["layer4.1.conv1", "norm_pre"])
def test_a_layer_that_may_take_part_in_the_prediction_is_refused(load, network, layer):
    saved = network.state_dict() | below(f"{layer}.", nn.LayerNorm(96))
    with pytest.raises(InputError, match=f"also has {layer}.weight.*:ignore={layer}"):
        load(saved)
    torch.testing.assert_close(load(saved, f"{PLAIN}:ignore={layer}").logits(X), network(X))


def robustness_layout(network):
    statistics = {"new_mean": column(MEAN), "new_std": column(STD)}
    state = below("module.model.", network) | below("module.attacker.model.", network)
    places = ("module.normalizer", "module.attacker.normalize")
    return {"model": state | {f"{place}.{key}": value for place in places for key, value in statistics.items()}}


@pytest.mark.parametrize(
    "layout",
    [
        robustness_layout,
        lambda net: net.state_dict() | {"mu": column(MEAN), "sigma": column(STD)},
        lambda net: below("1.", net) | {"0.pixel_mean": 255 * column(MEAN), "0.pixel_std": 255 * column(STD)},
        lambda net: {"net": net.state_dict(), "mean": np.array(MEAN), "std": np.array(STD)},
        lambda net: {
            "net": net.state_dict(),
            "args": argparse.Namespace(mean=MEAN, std=STD),
            "acc_mean": 1,
            "acc_std": 1,
        },
    ],
)
def test_a_stored_mean_and_std_are_used_unless_others_are_declared(load, network, layout):
    model = load(layout(network), ":size=32")
    torch.testing.assert_close(model.logits(X), network((X - column(MEAN)) / column(STD)))
    torch.testing.assert_close(load(layout(network)).logits(X), network(X))


def test_statistics_are_assumed_unless_they_were_stored(load, network):
    assert load(network.state_dict(), "").assumed == {"size", "statistics"}
    assert load(robustness_layout(network), "").assumed == {"size"}


def test_what_may_be_a_normalisation_is_refused_by_name(load, network):
    with pytest.raises(InputError, match=r"pre\.shift"):
        load(below("net.", network) | {"pre.shift": column(MEAN)}, "")
    with pytest.raises(InputError, match="several means"):
        load(robustness_layout(network) | {"mean": 0.5, "std": 0.5}, "")


def test_a_pruned_and_compiled_checkpoint(load):
    pruned = resnet()
    prune.l1_unstructured(pruned.fc, "weight", 0.5)
    torch.testing.assert_close(load(below("_orig_mod.", pruned)).logits(X), pruned(X))


def test_one_channel_and_a_size_that_is_not_square(load):
    grey = resnet(in_chans=1)
    model = load(grey.state_dict(), ":mean=0:std=1:size=32")
    assert model.preprocessing.channels == 1
    torch.testing.assert_close(model.logits(X[:, :1]), grey(X[:, :1]))
    vit, wide = timm.create_model("test_vit", img_size=(32, 48), num_classes=3).eval(), pictures(2, (32, 48))
    with pytest.raises(InputError, match=":size="):
        load(vit.state_dict(), "", "test_vit")
    torch.testing.assert_close(load(vit.state_dict(), ":size=32x48", "test_vit").logits(wide), vit(2 * wide - 1))


def test_a_checkpoint_without_a_head_is_a_backbone_only_if_declared(load, network):
    state = {key: value for key, value in network.state_dict().items() if not key.startswith("fc.")}
    with pytest.raises(InputError, match=":output=features"):
        load(state)
    features = network.forward_head(network.forward_features(X), pre_logits=True)
    torch.testing.assert_close(load(state, f"{PLAIN}:output=features").logits(X), features)


def test_a_torchvision_architecture_with_a_checkpoint(load):
    squeezenet = torchvision.models.squeezenet1_1(num_classes=3).eval()
    model = load(squeezenet.state_dict(), architecture="torchvision:squeezenet1_1")
    torch.testing.assert_close(model.logits(X), squeezenet(X))


def test_a_git_lfs_pointer(tmp_path):
    (tmp_path / "a.pt").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(InputError, match="git lfs pull"):
        load_classifier(f"test_resnet@{tmp_path}/a.pt")


@given(st.lists(st.tuples(st.sampled_from(["model", "module", "net", "0", "_orig_mod", "ema"]), st.booleans())))
def test_the_network_is_found_under_any_nesting(tmp_path_factory, wrappers):
    original, empty = Net(seed=1), Net(seed=2)
    saved = original.state_dict()
    for word, nested in wrappers:
        saved = {word: saved, "epoch": 3} if nested else {f"{word}.{key}": value for key, value in saved.items()}
    torch.save(saved, path := tmp_path_factory.getbasetemp() / "nested.pt")
    checkpoint = Checkpoint(path, Options())
    checkpoint.fill(empty, checkpoint.locate(empty.state_dict(), "Net"), "Net")
    torch.testing.assert_close(empty.state_dict(), original.state_dict(), rtol=0, atol=0)
