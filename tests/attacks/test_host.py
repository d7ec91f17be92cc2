"""An attack is a guest: in a user's training loop, in their threads, and in their process."""

import copy
import pickle
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from lightning.pytorch import LightningModule, Trainer
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

from lit_adv import FGSM, ILA, MIFGSM, PGD, TAP, TRAP, LatentMagic
from lit_adv.engine.feature_objectives import FeatureDistance
from lit_adv.engine.loop import run
from tests.support import Net, pictures, tiny_vae

X = pictures(8)
Y = Net()(X).argmax(1)


class Trainee(LightningModule):
    def __init__(self, whole):
        super().__init__()
        self.net = Net().train()
        self.attack = PGD(self if whole else self.net, steps=2)
        self.made = []

    def forward(self, images):
        return self.net(images)

    def training_step(self, batch):
        images, labels = batch
        clean_loss = F.cross_entropy(self(images), labels)
        before = copy.deepcopy(self.net.state_dict())
        gradients = [weight.grad for weight in self.parameters()]
        adversarial = self.attack(images, labels, seed=self.global_step)

        assert all(module.training for module in self.net.modules())
        assert all(weight.grad is held for weight, held in zip(self.parameters(), gradients, strict=True))
        torch.testing.assert_close(self.net.state_dict(), before, rtol=0, atol=0)
        (snapshot := Net()).load_state_dict(before)
        assert torch.equal(adversarial, PGD(snapshot, steps=2, seed=self.global_step)(images, labels))
        self.made.append(adversarial)
        return clean_loss + F.cross_entropy(self(adversarial), labels)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.02)


@pytest.mark.parametrize("whole", [False, True], ids=["the network", "the LightningModule"])
def test_in_a_training_step(whole):
    trainee = Trainee(whole)
    trainer = Trainer(max_epochs=3, accelerator="cpu", barebones=True)
    trainer.fit(trainee, DataLoader(TensorDataset(X, Y), batch_size=8))
    assert len(trainee.made) == 3 and not torch.equal(trainee.net.head.weight, Net().head.weight)
    assert set(trainee.state_dict()) == {f"net.{name}" for name in Net().state_dict()}


def test_a_seed_per_call_gives_fresh_draws():
    attack = PGD(Net(), steps=1)
    assert torch.equal(attack(X, Y, seed=0), attack(X, Y))
    assert (attack(X, Y, seed=1) != attack(X, Y)).float().mean() > 0.1


class Tempered(Net):
    flipped = False

    def forward(self, x):
        return super().forward(x.flip(3) if self.flipped else x)


CHANGES = {
    "an attribute": lambda net: setattr(net, "flipped", True),
    "a layer": lambda net: setattr(net, "act", nn.Tanh()),
    "a hook": lambda net: net.early.register_forward_hook(lambda _, __, output: -output),
    "a buffer": lambda net: net.late.norm.running_mean.data.add_(1),
    "the order of its classes": lambda net: net.head.weight.data.copy_(net.head.weight.data.flip(0)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_any_change_to_the_module_is_followed(change):
    attack = FGSM(net := Tempered())
    before = attack(X)
    CHANGES[change](net)
    assert torch.equal(attack(X), FGSM(net)(X)) and not torch.equal(attack(X), before)


def test_buffers_and_kept_activations_come_back_as_they_were():
    class Counting(Net):
        def forward(self, x):
            self.calls += 1
            self.last = x
            return super().forward(x)

    net = Counting()
    net.register_buffer("calls", torch.tensor(0))
    net(X)
    MIFGSM(net)(X, Y)
    assert net.calls == 1 and net.last is X


def test_a_copied_attack_follows_the_copied_network():
    original = FGSM(Net())
    original(X, Y)
    for attack in (copy.deepcopy(original), pickle.loads(pickle.dumps(original))):
        attack.surrogate.load_state_dict(Net(1).state_dict())
        assert torch.equal(attack(X, Y), FGSM(Net(1))(X, Y))


def test_a_module_in_16_bits_or_from_inference_mode():
    with torch.inference_mode():
        inferred = Net()
    assert torch.equal(FGSM(inferred)(X, Y), FGSM(Net())(X, Y))
    assert torch.equal(FGSM(half := Net().half())(X, Y), FGSM(Net().half().float())(X, Y))
    assert half.head.weight.dtype == torch.float16


def test_a_module_that_holds_what_cannot_be_copied():
    net = Net()
    net.session = threading.Lock()
    assert torch.equal(FGSM(net)(X, Y), FGSM(Net())(X, Y))


def test_two_threads_share_one_attack():
    attack = TRAP(Net().train(), steps=12)
    batches = [X[:3], X[3:], X[1:5], X[:, :, 4:]]
    expected = [attack(images) for images in batches]
    with ThreadPoolExecutor(4) as pool:
        assert all(map(torch.equal, pool.map(attack, batches * 2), expected * 2))
    assert attack.surrogate.training


def test_the_random_generators_are_not_moved(tmp_path):
    def states():
        return torch.get_rng_state().tolist(), repr(np.random.get_state()), random.getstate()

    tiny_vae().save_pretrained(tmp_path)
    noisy = nn.Sequential(Net())
    noisy.register_forward_pre_hook(lambda _, args: args[0] + 0.1 * torch.rand_like(args[0]))
    before = states()
    LatentMagic(noisy, vae=str(tmp_path), steps=1)(X)
    assert states() == before


@pytest.mark.parametrize(
    ("backend", "value"), [("cudnn.conv", "ieee"), ("mkldnn.conv", "bf16"), ("mkldnn.matmul", "bf16")]
)
def test_torchs_precision_settings_change_nothing_and_stay(backend, value, request):
    expected = ILA(Net(), precision="fp32")(X, Y)
    library, operation = backend.split(".")
    setting = getattr(getattr(torch.backends, library), operation)
    request.addfinalizer(partial(setattr, setting, "fp32_precision", setting.fp32_precision))
    setting.fp32_precision = value
    assert torch.equal(ILA(Net(), precision="fp32")(X, Y), expected)
    assert setting.fp32_precision == value


def test_an_objective_that_reads_features_gets_them_without_a_layer_setting():
    class Mine(MIFGSM):
        def craft(self, job):
            return run(self.phase(FeatureDistance()), job)

    assert torch.equal(Mine(Net())(X, Y), TAP(Net(), layer="auto")(X, Y))


@pytest.mark.parametrize(
    "form",
    [lambda y: y.byte(), lambda y: y.short().numpy(), lambda y: y.float(), lambda y: y[:, None], lambda y: y.tolist()]
    + [lambda y, dtype=dtype: F.one_hot(y, 10).to(dtype) for dtype in (torch.long, torch.float32, torch.bool)],
)
def test_labels_in_any_form(form):
    assert torch.equal(FGSM(Net())(X, form(Y)), FGSM(Net())(X, Y))
