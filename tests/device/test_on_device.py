"""These run on CUDA, or on the stand-in device under `pytest -p tests.simulated_device`."""

import json
import sys
from collections import Counter
from contextlib import nullcontext

import pytest
import timm
import torch
from lightning.pytorch import Trainer
from torch import nn

import lit_adv
from lit_adv.audit import Audit, AuditRun
from lit_adv.core.batch import Batch
from lit_adv.core.pixels import from_levels, to_levels
from lit_adv.engine.estimators import Mean
from lit_adv.engine.transforms import Transform
from lit_adv.models.loading import load_classifier
from tests.small_attacks import CRAFTING, NOT_REPLAYED, small
from tests.support import Net, pictures, results

STAND_IN = sys.modules.get("tests.simulated_device")
DEVICE = STAND_IN.DEVICE if STAND_IN else torch.device("cuda", 0)
pytestmark = pytest.mark.skipif(not (STAND_IN or torch.cuda.is_available()), reason="needs a GPU")
counting = pytest.mark.skipif(not STAND_IN, reason="only the stand-in counts")
IMAGES = pictures(2, 16, dtype=torch.float64)


@pytest.fixture(autouse=True)
def device():
    with STAND_IN.simulated() if STAND_IN else nullcontext():
        yield


def assert_alike(found, expected):
    """A GPU rounds the draws' sines and the like differently, which flips a few signs."""
    assert (to_levels(found.cpu()) != to_levels(expected)).double().mean() <= (0 if STAND_IN else 0.02)


def places():
    """A Trainer's arguments for the CPU, and then for the device."""
    yield "cpu", {"accelerator": "cpu"}
    yield "device", {"strategy": STAND_IN.strategy()} if STAND_IN else {"accelerator": "cuda", "devices": 1}


def last_step(attack, images):
    """What the last step asks of the device, and its work per image."""
    marks = []
    with STAND_IN.counted() as ledger:
        attack.watchers.append(lambda step: marks.append((ledger.counts.copy(), step.job.surrogate.cost.work)))
        attack(images.to(DEVICE))
    (before, work_before), (after, work) = marks[-2:]
    return Counter(kind for kind, _, _ in (after - before).elements()), (work - work_before) / len(images)


@pytest.mark.parametrize("name", CRAFTING)
def test_every_attack_gives_the_cpus_images_and_cost(name):
    """A step that waits for the device or uploads to it is not replayed, so this finds those too."""
    attack = small(name)
    found, expected = attack.attack(Batch.of(IMAGES.to(DEVICE))), small(name).attack(Batch.of(IMAGES))
    assert_alike(found.images, expected.images)
    assert found.cost.work == pytest.approx(expected.cost.work)
    assert attack.replays.replayed_steps or name in NOT_REPLAYED


def test_a_replay_serves_later_batches_in_single_precision():
    attack, eager = small("BSR", precision="fp32"), small("BSR", precision="fp32")
    eager.replays.enabled = False
    for images in pictures(4, 16).to(DEVICE).split(2):
        assert_alike(attack(images), eager(images).cpu())
    assert (len(attack.replays.kept), attack.replays.replayed_steps) == (1, 3 + 5)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_a_step_in_16_bits_is_replayed(precision):
    attack = small("MIFGSM", precision=precision)
    found, expected = attack(IMAGES.float().to(DEVICE)).cpu() - IMAGES, small("MIFGSM")(IMAGES) - IMAGES
    assert attack.replays.replayed_steps and torch.cosine_similarity(found.flatten(), expected.flatten(), 0) > 0.8


@counting
@pytest.mark.parametrize(
    ("name", "settings", "limit"),
    [
        ("MIFGSM", {"steps": 2}, 300),
        ("TRAP", {"steps": 3, "baseline_steps": 1}, 330),
        ("BSR", {"steps": 2}, 600),
        ("FastTransfer", {"passes": 7}, 500),
    ],
)
def test_a_step_on_resnet_50_launches_few_kernels_and_never_waits(resnet, name, settings, limit):
    counts, work = last_step(getattr(lit_adv, name)(resnet, **settings), pictures(2, 32))
    assert counts["kernel"] <= limit * (work if name == "FastTransfer" else 1)
    assert counts["sync"] == counts["upload"] == 0


@pytest.fixture(scope="module")
def resnet():
    network = timm.create_model("resnet50")
    return lit_adv.Classifier(
        network, mean=(0.4, 0.5, 0.6), std=(0.2, 0.3, 0.25), architecture="resnet50", private=True
    )


class Stubborn(Transform):
    def __call__(self, images, draws):
        assert len(images) == len(IMAGES)
        return images.flip(-1) if draws.copy and draws.uniform().sum() > 1 else images


def test_a_users_part_with_python_control_flow_gets_one_copy_at_a_time():
    attack = lit_adv.Composed(Net(), transforms=[Stubborn()], estimator=Mean(2), steps=6)
    assert_alike(attack(IMAGES.to(DEVICE)), attack(IMAGES))


@pytest.mark.parametrize("defence", ["jpeg:75", "blur:1", "resize_pad:1.2"])
def test_an_attack_through_a_defence(defence):
    attack = small("MIFGSM", defence=defence)
    assert_alike(attack(IMAGES.to(DEVICE)), attack(IMAGES))


def test_levels_are_the_cpus():
    levels = torch.arange(256, dtype=torch.uint8)
    assert torch.equal(from_levels(levels.to(DEVICE)).cpu(), from_levels(levels))
    found = small("PGD", eps=0.03)(pictures(2, 16).to(DEVICE)).cpu()
    assert torch.equal(found, from_levels(to_levels(found)))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_padded_average_pool_keeps_its_gradient_and_the_fast_layout(layout):
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 8, 3), nn.AvgPool2d(3, 1, 1), nn.Conv2d(8, 8, 3), nn.Tanh(), nn.Flatten(), nn.Linear(1152, 5)
    attack, layouts = lit_adv.FGSM(nn.Sequential(*layers).to(memory_format=layout)), []
    attack.watchers.append(lambda step: layouts.append(step.job.surrogate.backends[0].layout))
    assert_alike(attack(IMAGES.to(DEVICE)), attack(IMAGES))
    assert layouts[0] == torch.channels_last


@pytest.mark.parametrize("name", ["DIMIFGSM", "TRAP", "SIA"])
def test_deterministic_algorithms_give_the_same_images_every_time(name, monkeypatch):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Tanh(), nn.Conv2d(4, 4, 3), nn.Flatten(), nn.Linear(256, 5))
    attack = small(name, lit_adv.Classifier(network, size=12), steps=3, **{"layer": "1"} if name == "TRAP" else {})
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True)
    try:
        with STAND_IN.counted() if STAND_IN else nullcontext() as ledger:
            first, second = (attack(IMAGES.to(DEVICE)).cpu() for _ in range(2))
    finally:
        torch.use_deterministic_algorithms(False)
    assert torch.equal(first, second) and not (ledger and ledger.sites("unordered"))
    assert_alike(first, attack(IMAGES))


class Cramped(Net):
    def forward(self, x):
        if len(x) > 4 and not x.is_cpu:
            raise torch.OutOfMemoryError("out of memory")
        return super().forward(x)


def test_copies_that_do_not_fit_go_in_smaller_groups():
    attack = small("BSR", Cramped(), steps=2)
    assert_alike(attack(IMAGES.to(DEVICE)), attack(IMAGES))


def test_a_run_is_scored_as_on_the_cpu_in_a_batch_that_fills_the_card(world, tmp_path):
    for name, place in places():
        filters = {"corruptions": ["noise:0.1", "jpeg:50"], "defences": ["bits:3"]}
        evaluation = lit_adv.Evaluation(tmp_path / name, [world.target], snapshots=[4], feature_shifts=True, **filters)
        callbacks = [evaluation, lit_adv.Board(evaluation)]
        trainer = Trainer(callbacks=callbacks, logger=False, enable_progress_bar=False, **place)
        attack = lit_adv.MIFGSM(world.surrogate, steps=5, precision="fp32")
        trainer.test(attack, datamodule=lit_adv.ImageNetSubset(world.root), verbose=False)
    assert trainer.test_dataloaders.batch_size > 16 and attack.replays.replayed_steps and not attack.replays.kept
    found, expected = results(tmp_path / "device"), results(tmp_path / "cpu")
    assert found["quality"]["ssim"] == pytest.approx(expected["quality"]["ssim"], abs=0.01)
    for model, scores in expected["models"].items():
        assert found["models"][model]["clean_accuracy"] == scores["clean_accuracy"]
        assert found["models"][model]["accuracy"] == pytest.approx(scores["accuracy"], abs=0.1)


@pytest.mark.parametrize("kind", ["gradients", "classes"])
def test_an_audit_finds_what_it_finds_on_the_cpu(world, tmp_path, kind):
    def answers(images):
        return model.predict(images.detach())

    model, found = load_classifier(world.surrogate), {}
    audited = model if kind == "gradients" else lit_adv.Classifier(answers, size=32)
    for name, place in places():
        trainer = Trainer(callbacks=[AuditRun(tmp_path / name)], logger=False, enable_progress_bar=False, **place)
        audit = Audit(audited, eps=64 / 255, queries=6, transfer_from=[])
        trainer.test(audit, datamodule=lit_adv.ImageNetSubset(world.root, limit=4), verbose=False)
        summary = json.loads((tmp_path / name / "audit.json").read_text())
        found[name] = summary["clean_accuracy"], summary["budgets"][0]["robust_accuracy"]
    assert found["device"] == found["cpu"]
