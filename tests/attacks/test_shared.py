"""What every attack must do."""

import copy
import inspect
from functools import cache

import pytest
import torch
import yaml
from jsonargparse import ArgumentParser
from lightning.pytorch import Trainer
from torch.utils.data import DataLoader, TensorDataset

import lit_adv
from lit_adv.cli.arguments import ATTACKS
from lit_adv.core.batch import Batch
from lit_adv.engine.estimators import Mean
from lit_adv.engine.objectives import Classification
from lit_adv.engine.spaces import LinfBall
from lit_adv.engine.transforms import BlockShuffle, Flip
from lit_adv.engine.updates import Momentum
from lit_adv.models.traits import Offer
from tests.attending import suited
from tests.support import DEVICES, Net, pictures, save, tiny_vae

CRAFTING = [name for name in ATTACKS if name != "Precomputed"]
BOUNDED = [name for name in CRAFTING if issubclass(ATTACKS[name], lit_adv.PixelAttack)]
OPTIMISING = [name for name in CRAFTING if name != "RandomNoise"]
SMALL = {
    "steps": 6,
    "baseline_steps": 2,
    "copies": 2,
    "scales": 2,
    "partners": 2,
    "noises": 2,
    "chains": 2,
    "passes": 8,
    "queries": 40,
}
IMAGES = pictures(4, dtype=torch.float64)
LABELS = Net().double()(IMAGES).argmax(1)
vae = cache(tiny_vae)


def settings_of(name):
    return inspect.signature(ATTACKS[name]).parameters


def make(name, surrogate=None, **settings):
    small = {key: value for key, value in (SMALL | {"vae": vae()}).items() if key in settings_of(name)}
    # CFM mixes only the head of this network, which leaves the direction of one logit's gradient as it was.
    small |= {"loss": "ce", "probability": 0.5} if name == "CFM" else {}
    return ATTACKS[name](suited(ATTACKS[name], surrogate or Net()), **small | settings)


def start_of(name, images):
    return make("LatentMagic", lr=0)(images, LABELS) if name.startswith("Latent") else images


@cache
def default_result(name):
    return make(name)(IMAGES, LABELS)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", BOUNDED)
def test_budget_holds_after_rounding(name, device):
    clean = IMAGES.float().to(device)
    adversarial = make(name, eps=0.03)(clean, LABELS)
    levels = (adversarial * 255).round()
    assert torch.equal(levels / 255, adversarial)
    assert levels.min() >= 0 and levels.max() <= 255
    assert 0 < (levels - (clean * 255).round()).abs().max() <= 7


@pytest.mark.parametrize("name", BOUNDED)
def test_l2_budget_holds_after_rounding_and_is_used(name):
    adversarial = make(name, norm="l2", eps=0.5)(IMAGES, LABELS)
    distances = (adversarial - IMAGES).flatten(1).norm(dim=1)
    assert torch.equal((adversarial * 255).round() / 255, adversarial)
    assert distances.max() <= 0.5 and distances.min() > 0.1


@pytest.mark.parametrize("name", BOUNDED)
def test_eps_zero_changes_nothing(name):
    between_levels = torch.rand(2, 3, 24, 24, generator=torch.Generator().manual_seed(0))
    assert torch.equal(make(name, eps=0)(between_levels, LABELS[:2]), between_levels)


@pytest.mark.parametrize("name", CRAFTING)
def test_calls_and_batches_do_not_change_the_images(name):
    attack, whole = make(name), default_result(name)
    assert not torch.equal(whole, IMAGES)
    order = torch.tensor([2, 0, 3, 1])
    pieces = [attack(IMAGES[rows], LABELS[rows]) for rows in order.split([1, 3])]
    assert torch.equal(torch.cat(pieces), whole[order])
    assert torch.equal(attack(IMAGES, LABELS), whole)


@pytest.mark.parametrize("name", OPTIMISING)
def test_raises_the_loss_or_lowers_the_targets(name):
    def loss(images, classes):
        return torch.nn.functional.cross_entropy(Net().double()(images), classes)

    start = start_of(name, IMAGES)
    targets = (LABELS + 3) % 10
    # Six steps would follow TRAP's warps more than its guide.
    steady = {"steps": 120, "baseline_steps": 40} if name == "TRAP" else {}
    assert loss(make(name, **steady)(IMAGES, LABELS), LABELS) > loss(start, LABELS)
    assert loss(make(name, targeted=True, **steady)(IMAGES, LABELS, targets), targets) < loss(start, targets)


@pytest.mark.parametrize("name", OPTIMISING)
def test_every_member_of_a_mixed_size_ensemble_counts(name):
    first, second = lit_adv.Classifier(Net(0), size=24), lit_adv.Classifier(Net(1), size=32)
    together = make(name, [first, second])(IMAGES, LABELS)
    assert not torch.equal(together, default_result(name))
    assert not torch.equal(together, make(name, second)(IMAGES, LABELS))


class Blocked(Net):
    """Passes no gradient to the rows that `blocked` names."""

    def __init__(self, blocked):
        super().__init__()
        self.blocked = blocked

    def forward(self, x):
        return super().forward(torch.where(self.blocked(x), x.detach(), x))


@pytest.mark.parametrize("name", [name for name in OPTIMISING if name != "FGSM"])
def test_a_zero_gradient_on_one_step_does_not_stall(name):
    steps = [None]
    attack = make(name, Blocked(lambda x: torch.tensor(len(steps) in (0, 2))))
    attack(IMAGES[:1], LABELS[:1])
    steps.clear()
    attack.watchers.append(lambda step: steps.append(step.index))
    outcome = attack.attack(Batch.of(IMAGES[:1], LABELS[:1]))
    start = IMAGES[:1] if outcome.reconstruction is None else outcome.reconstruction
    assert (outcome.images != start).float().mean() > 0.05 and not outcome.stalled.any()


@pytest.mark.filterwarnings("ignore:1 of 4 images gave no gradient")
@pytest.mark.parametrize("name", [name for name in OPTIMISING if name not in ("DEM", "LatentMagic")])
def test_a_zero_gradient_on_one_image_leaves_the_others_alone(name):
    model = Blocked(lambda x: (torch.arange(len(x)) == 0).view(-1, 1, 1, 1) & (len(x) == 4))
    assert torch.equal(make(name, model)(IMAGES, LABELS)[1:], default_result(name)[1:])


@pytest.mark.parametrize("name", [name for name in OPTIMISING if ATTACKS[name].needs >= Offer.GRADIENTS])
def test_a_model_without_a_gradient_is_refused(name):
    with pytest.raises(lit_adv.InputError, match=r"gives no gradient.*lit-adv audit"):
        make(name, Blocked(lambda x: torch.tensor(True)))(IMAGES, LABELS)


@pytest.mark.parametrize("name", OPTIMISING)
def test_saturated_logits_do_not_stop_the_attack(name):
    model = Net()
    model.head.weight.data *= 1e4
    model.head.bias.data *= 1e4
    images, start = IMAGES.float(), start_of(name, IMAGES.float())
    assert (make(name, model)(images, model(start).argmax(1)) != start).float().mean((1, 2, 3)).min() > 0.3


@pytest.mark.parametrize("name", CRAFTING)
def test_each_call_attacks_the_present_weights(name):
    attack = make(name, model := Net(1))
    attack(IMAGES, LABELS)
    for weight, later in zip(model.state_dict().values(), Net().state_dict().values(), strict=True):
        weight.data.copy_(later)
    assert torch.equal(attack(IMAGES, LABELS), default_result(name))


@pytest.mark.parametrize("name", CRAFTING)
def test_one_channel_and_oblong_images(name):
    network = Net(channels=1)
    images = IMAGES[:2, :1, :, :18]
    adversarial = make(name, network)(images)
    assert adversarial.shape == images.shape and not torch.equal(adversarial, images)


OTHER_VALUES = {
    "targeted": True, "precision": "bf16", "seed": 1, "eps": 8 / 255, "loss": "logit", "steps": 5,
    "step_size": 1 / 255, "momentum": 0.2, "kernel_size": 3, "copies": 3, "radius": 0.5, "balance": 0.1, "push": 2.0,
    "memory": 0.1, "gamma": 0.1, "probability": 0.3, "rate": 1.5, "forms": ["rotate"], "scales": 3, "partners": 1,
    "share": 0.5, "noise": 0.3, "spread": 0.1, "blocks": 2, "rotation": 5.0, "rates": [1.2], "noises": 1, "chains": 3,
    "layer": "stem", "feature_weight": 0.1, "smooth_weight": 0.1, "drop": 0.7, "distance": 1.0, "keep": 0.9,
    "baseline_steps": 3, "form": "projection", "beta": 0.1, "ridge": 0.01, "aligned": True, "resize_rate": 1.3,
    "lr": 0.02, "optimizer": "ascent", "space": LinfBall(4 / 255), "transforms": [Flip()],
    "objective": Classification("logit"), "update": Momentum(1 / 255), "passes": 12,
    "min_ssim": 0.99, "min_psnr": 36.0, "defence": "blur:1", "rounding": False, "queries": 2,
    "patches": 3, "patch_out": False, "adaptation": 1.0, "max_ssim_drop": 1.0,
}  # fmt: skip
DETERMINISTIC = "FGSM IFGSM MIFGSM NIFGSM TIMIFGSM SGM SIM TAP BFA ILA DGILA ILAPP DGILAPP LatentMagic TGR"
# Settings that have no effect on their own, by design.
IDLE = {name: {"seed"} for name in DETERMINISTIC.split()} | {
    "RandomNoise": {"surrogate", "targeted", "precision", "defence"},
    "FIA": {"loss"},
    "SubtleTransfer": {"vae"},
    "Composed": {"seed", "layer", "estimator"},
    # `draws` needs a random model, and this one breaks before `effort` or a random start has a say: see test_white_box.
    "WorstCase": {"draws", "effort", "seed"},
    "APGD": {"draws"},
    "Square": {"draws", "precision"},
}


@pytest.mark.parametrize("name", CRAFTING)
def test_every_setting_changes_the_output(name, tmp_path):
    save(pictures(1, seed=9)[0], tmp_path / "partner.png")
    others = OTHER_VALUES | {"surrogate": Net(1), "vae": tiny_vae(1), "pool": str(tmp_path)}
    others |= {"SubtleTransfer": {"space": "latent"}, "APGD": {"loss": "dlr"}}.get(name, {})
    others |= {"loss": "ce"} if name == "S4ST" else {}
    for setting in sorted(set(settings_of(name)) - IDLE.get(name, set()) - {"norm"}):
        assert not torch.equal(make(name, **{setting: others[setting]})(IMAGES, LABELS), default_result(name)), setting


@pytest.fixture(scope="module")
def parser():
    parser = ArgumentParser()
    parser.add_subclass_arguments(lit_adv.Attack, "model")
    return parser


@pytest.fixture(scope="module")
def vae_folder(tmp_path_factory):
    vae().save_pretrained(folder := tmp_path_factory.mktemp("vae"))
    return str(folder)


@pytest.mark.parametrize("name", CRAFTING)
def test_config_round_trips(name, world, parser, vae_folder):
    named = {"vae": vae_folder, "seed": 3, "transforms": [BlockShuffle(2)], "estimator": Mean(2)}
    attack = make(name, world.surrogate, **{key: value for key, value in named.items() if key in settings_of(name)})
    again = parser.instantiate_classes(parser.parse_string(yaml.safe_dump({"model": attack.config()}))).model
    assert again.config() == attack.config()
    assert torch.equal(again(world.images[:1]), attack(world.images[:1]))


@pytest.mark.parametrize("name", CRAFTING)
def test_the_callers_model_is_left_alone(name):
    model = Net().train()
    model.head.bias.requires_grad_(False)
    model.early.register_forward_hook(lambda *_: None)

    def state():
        flags = [(weight.requires_grad, weight.grad, weight.dtype) for weight in model.parameters()]
        return flags, [(module.training, len(module._forward_hooks)) for module in model.modules()]

    before, weights = state(), copy.deepcopy(model.state_dict())
    attack = make(name, model)
    assert torch.equal(attack(IMAGES, LABELS), default_result(name))
    attack.watchers.append(lambda step: 1 / 0)
    if name in OPTIMISING:
        with pytest.raises(ZeroDivisionError):
            attack.double().eval()(IMAGES, LABELS)
    assert state() == before
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", CRAFTING)
def test_a_plain_trainer_returns_white_box_metrics_twice(name, device):
    attack, images = make(name), IMAGES.float()
    loader = DataLoader(TensorDataset(images, LABELS), batch_size=3)
    trainer = Trainer(accelerator=device, devices=1, logger=False, enable_progress_bar=False)
    first, second = (trainer.test(attack, loader, verbose=False)[0] for _ in range(2))
    fooled = torch.cat([Net()(attack(x.to(device), y).cpu()).argmax(1) != y for x, y in loader]).float().mean()
    assert first["clean_accuracy"] == 1
    assert first["success_rate"] == second["success_rate"] == fooled == 1 - first["accuracy"]
