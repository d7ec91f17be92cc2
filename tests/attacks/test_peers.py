"""Against torchattack and torchattacks, on a float64 model. Steps are whole levels, so rounding is no difference."""

import pytest
import torch
import torchattack

import lit_adv
from lit_adv.models.loading import load_classifier
from tests.support import Net, load, pictures, results, save

EPS = 16 / 255
X = pictures(3, dtype=torch.float64)
Y = Net().double()(X).argmax(1)
ITERATED = {"eps": EPS, "steps": 8}


def assert_same(ours, theirs):
    assert not torch.equal(ours, X)
    torch.testing.assert_close(ours, theirs.detach(), atol=1e-9, rtol=0)


@pytest.mark.parametrize(
    ("name", "ours", "peer", "theirs"),
    [
        ("FGSM", {"eps": EPS}, "FGSM", {"eps": EPS}),
        ("IFGSM", ITERATED, "PGD", ITERATED | {"random_start": False}),
        ("MIFGSM", ITERATED, "MIFGSM", ITERATED),
        ("BFA", ITERATED | {"layer": "early"}, "BFA", ITERATED | {"feature_layer_cfg": "early", "num_classes": 10}),
        (
            "ILPD",
            ITERATED | {"layer": "early", "noise": 0},
            "ILPD",
            ITERATED | {"feature_layer_cfg": "early", "sigma": 0},
        ),
        # Its NI drops its momentum, so the two agree only where there is none.
        ("NIFGSM", ITERATED | {"momentum": 0}, "NIFGSM", ITERATED | {"decay": 0}),
    ],
)
def test_torchattack(name, ours, peer, theirs):
    attack = getattr(torchattack, peer)(Net().double(), normalize=lambda x: x, device=torch.device("cpu"), **theirs)
    assert_same(getattr(lit_adv, name)(Net(), **ours)(X, Y), attack(X, Y))


@pytest.mark.parametrize(
    ("name", "ours", "peer", "theirs"),
    [
        ("IFGSM", {}, "BIM", {}),
        ("MIFGSM", {}, "MIFGSM", {}),
        ("NIFGSM", {}, "NIFGSM", {}),
        ("SIM", {"momentum": 0}, "SINIFGSM", {"decay": 0}),
        ("VMIFGSM", {"radius": 0, "copies": 2}, "VMIFGSM", {"beta": 0, "N": 2}),
        ("TIMIFGSM", {}, "TIFGSM", {"decay": 1.0, "diversity_prob": 0.0}),
    ],
)
@pytest.mark.parametrize("targeted", [False, True])
def test_torchattacks(name, ours, peer, theirs, targeted):
    attack = getattr(pytest.importorskip("torchattacks"), peer)(Net().double(), alpha=EPS / 8, **ITERATED, **theirs)
    if name == "TIMIFGSM":
        attack.stacked_kernel = attack.stacked_kernel.double()
    targets = (Y + 1) % 10 if targeted else None
    if targeted:
        attack.set_mode_targeted_by_label(quiet=True)
    found = getattr(lit_adv, name)(Net(), targeted=targeted, **ITERATED, **ours)(X, Y, targets)
    assert_same(found, attack(X, targets if targeted else Y))


def test_precomputed_agrees_with_a_direct_computation(cli, world, tmp_path):
    model = load_classifier(world.surrogate).network
    made = torchattack.MIFGSM(model, lambda x: 2 * x - 1, torch.device("cpu"), eps=32 / 255)(world.images, world.labels)
    # Flat and lossy, as other tools save them, so the true distortion is past the budget.
    images = torch.stack(
        [load(save(image, tmp_path / "theirs" / f"{n:02}.jpg")) for n, image in enumerate(made.detach())]
    )
    command = world.command("run", "--model.folder", "theirs", attack="Precomputed")
    cli(command)
    found, right = results(tmp_path / "run"), model(2 * images - 1).argmax(1) == world.labels
    assert found["models"][world.surrogate]["accuracy"] == int(right.sum()) / 12 < 1
    assert found["quality"]["linf"] == pytest.approx(float((images - world.images).abs().max()))
    assert found["quality"]["linf"] > 33 / 255
    assert found["quality"]["l2"] == pytest.approx(float((images - world.images).flatten(1).norm(dim=1).mean()))
    assert "--data.size" in cli(command, "--data.size", 24, "--out", "other", status=2).err
    (tmp_path / "theirs/03.jpg").unlink()
    assert "no image for bee/03" in cli(command, "--out", "other", status=2).err
