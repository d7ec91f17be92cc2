import pytest
import torch
from lightning.pytorch import Trainer
from torch.utils.data import DataLoader, TensorDataset

from lit_adv import BSR, DEM, ILA, MIFGSM, SGM, TRAP, Attack, InputError, LatentMagic, RunError
from lit_adv.core.batch import Batch
from tests.support import Net, pictures, tiny_vae

X = pictures(3)
Y = Net()(X).argmax(1)


def trainer(**options):
    return Trainer(accelerator="cpu", logger=False, enable_progress_bar=False, **options)


def test_normalised_images_are_refused():
    with pytest.raises(InputError, match="normalisation"):
        MIFGSM(Net())((X - 0.485) / 0.229, Y)


def test_rounding_error_below_zero_is_accepted():
    assert (X - 3e-8).min() < 0
    assert MIFGSM(Net())(X - 3e-8, Y).min() == 0


@pytest.mark.parametrize(
    ("images", "labels", "cause"),
    [
        (X[0], Y, "N×3×H×W"),
        ((X * 255).byte(), Y, "float32"),
        (X * torch.nan, Y, r"\[0, 1\]"),
        (X, Y[:2], "one whole number per image"),
        (X, Y + 10, "from 0 to 9"),
    ],
)
def test_bad_tensors_are_named(images, labels, cause):
    with pytest.raises(InputError, match=cause):
        MIFGSM(Net())(images, labels)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"eps": 16}, "16/255"),
        ({"eps": float("nan")}, "finite"),
        ({"eps": -0.1}, "at least 0"),
        ({"eps": 0.001}, "less than one 8-bit level"),
        ({"step_size": 2}, "2/255"),
        ({"norm": "l2"}, "L2 radius"),
        ({"steps": 4}, "baseline_steps"),
        ({"steps": 7.5}, "whole number"),
        ({"forms": ["spin"]}, "translate, rotate"),
        ({"precision": "half"}, "auto, fp32"),
    ],
)
def test_bad_settings_are_named(settings, cause):
    with pytest.raises(InputError, match=cause):
        TRAP(Net(), **settings)


def test_fractions_may_be_text():
    assert MIFGSM(Net(), eps="8/255").eps == 8 / 255


def test_inference_mode_and_autocast_change_nothing():
    expected = TRAP(Net(), steps=6)(X, Y)
    with torch.inference_mode(), torch.autocast("cpu"):
        assert torch.equal(TRAP(Net(), steps=6)(X.clone(), Y.clone()), expected)


def test_seeded_targets_never_equal_the_label():
    images, labels = pictures(200, 12), torch.arange(200) % 3
    targets = MIFGSM(Net(classes=3), steps=1, targeted=True).attack(Batch.of(images, labels)).target_classes
    assert set(((targets - labels) % 3).tolist()) == {1, 2}


def test_a_nan_gradient_is_an_error():
    class Kinked(Net):
        def forward(self, x):
            return super().forward(x + (x - x.detach()).sqrt())

    with pytest.raises(RunError, match="NaN"):
        MIFGSM(Kinked())(X, Y)


def test_a_vae_that_returns_nan_is_an_error():
    vae = tiny_vae()
    vae.decoder.conv_out.bias.data.fill_(torch.nan)
    with pytest.raises(RunError, match="NaN"):
        LatentMagic(Net(), vae=vae, steps=1)(X, Y)


def test_latent_attack_keeps_any_size():
    images = pictures(1, 27)[..., :25]
    assert LatentMagic(Net(), vae=tiny_vae(), steps=1)(images).shape == images.shape


def test_sgm_refuses_a_model_without_residuals():
    with pytest.raises(InputError, match="residual"):
        SGM(torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 24 * 24, 10)))(X, Y)


def test_feature_losses_stop_at_their_layer():
    model, heads = Net(), []
    model.head.register_forward_hook(lambda *_: heads.append(1))
    attack = ILA(model, layer="early", steps=20)
    attack(X, Y)
    heads.clear()
    cost = attack.attack(Batch.of(X, Y)).cost
    assert len(heads) == 4
    assert cost.passes == 3 * 20 and 3 * 4 < cost.work < 3 * 17


@pytest.mark.parametrize(
    ("kind", "few", "many"), [(BSR, {"copies": 1}, {"copies": 6}), (DEM, {"rates": [1.2]}, {"rates": [1.2] * 6})]
)
def test_more_copies_do_not_make_a_larger_pass(kind, few, many):
    def largest_pass(settings):
        model, sizes = Net(), []
        model.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
        kind(model, steps=1, **settings)(pictures(12), torch.zeros(12, dtype=torch.long))
        return max(sizes)

    assert largest_pass(many) == largest_pass(few) == 12


@pytest.mark.parametrize("precision", ["bf16-true", "bf16-mixed"])
def test_the_trainers_precision_is_refused(precision):
    with pytest.raises(InputError, match=r"--model\.precision"):
        trainer(precision=precision).test(MIFGSM(Net()), DataLoader(TensorDataset(X, Y)))


def test_an_empty_dataset_is_no_success():
    with pytest.raises(InputError, match="no images"):
        trainer().test(MIFGSM(Net()), DataLoader(TensorDataset(X[:0], Y[:0])))


def test_stop_iteration_is_no_success():
    class Exhausted(Attack):
        def craft(self, job):
            return next(iter(()))

    with pytest.raises(RunError, match="StopIteration"):
        trainer().test(Exhausted(Net()), DataLoader(TensorDataset(X, Y)))


def test_running_out_of_memory_names_the_batch_size():
    class Greedy(Attack):
        def craft(self, job):
            return torch.empty(2**60, dtype=torch.uint8)

    with pytest.raises(RunError, match=r"--data\.batch_size"):
        Greedy(Net())(X, Y)
