"""Other shapes than ImageNet's, and surrogates with other classes than the data's."""

import json
import shutil

import numpy as np
import pytest
import timm
import torch
from lightning.pytorch import Trainer
from PIL import Image
from torch import nn

from lit_adv import FGSM, ILA, MIFGSM, Classifier, Evaluation, ImageNetSubset, InputError
from lit_adv.attacks.task import bind
from lit_adv.models import heads
from tests.data.layouts import CPU, task_of
from tests.support import Net, contents, pictures, results, save

TINTS = {"blue": 2, "green": 1, "red": 0}


@pytest.fixture(scope="module")
def tints(tmp_path_factory):
    root = tmp_path_factory.mktemp("tints")
    for index, image in enumerate(pictures(24, 16) / 2):
        name, channel = [*TINTS.items()][index % 3]
        image[channel] += 0.4
        save(image, root / name / f"{index:02}.png")
    return root


def private(gain=1):
    return Classifier(lambda x: gain * x.mean((2, 3)).flip(1), f"private{gain}")


def public(seed=0):
    return Classifier(Net(seed, classes=1000), f"public{seed}", size=24)


def backbone():
    network = Net(2)
    network.head = nn.Identity()
    return Classifier(network, "backbone", output="features")


def run(attack, data, out, *targets):
    callbacks = [Evaluation(out, list(targets))]
    Trainer(accelerator="cpu", callbacks=callbacks, logger=False, enable_progress_bar=False).test(
        attack, data, verbose=False
    )
    return contents(out / "images")


class Sigmoid(nn.Module):
    """One channel of 12×20 in, one probability out."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(12 * 20, 1)
        nn.init.constant_(self.linear.weight, 0.1)
        nn.init.constant_(self.linear.bias, -12)

    def forward(self, x):
        return self.linear(x.flatten(1)).sigmoid()[:, 0]


def test_one_channel_one_output_and_a_size_that_is_not_square(tmp_path):
    for name, shade in (("dark/a", 120), ("dark/b", 20), ("light/c", 135), ("light/d", 250)):
        (tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (20, 12), shade).save(tmp_path / "data" / f"{name}.png")
    colour = Classifier(Net(classes=2), "colour")
    first = run(FGSM(Sigmoid(), eps=16 / 255), ImageNetSubset(tmp_path / "data"), tmp_path / "out", colour)
    saved = Image.open(tmp_path / "out" / "images" / "dark" / "a.png")
    assert (saved.mode, saved.size, saved.getpixel((0, 0))) == ("L", (20, 12), 136)
    assert results(tmp_path / "out")["models"]["Sigmoid"]["success_rate"] == 0.5
    data = ImageNetSubset(tmp_path / "data", size="12x20")
    assert run(FGSM(Sigmoid(), eps=16 / 255), data, tmp_path / "out", colour, Classifier(Net(1, 2), "more")) == first


@pytest.mark.parametrize("size", ["12x", "12x20x3", "8x20", [20, 5000], "big"])
def test_a_size_that_is_none_is_refused(size):
    with pytest.raises(InputError, match="a side or HxW"):
        ImageNetSubset(size=size)


def test_grey_arrays_stay_grey_and_small_under_a_colour_surrogate(tmp_path):
    np.savez(tmp_path / "a.npz", x=pictures(4, 28)[:, 0].numpy())
    task = task_of(ImageNetSubset(tmp_path), Classifier(Net(), size=64), Net(channels=1))
    assert task.shape == (1, 28, 28) and task.framing["channels"] == 1
    assert [len(model.predict(task.batch([0, 3]).images)) for model in (*task.surrogates, *task.targets)] == [2, 2]


@pytest.mark.parametrize("surrogate", [public, backbone, lambda: [public(), backbone(), private()]])
def test_a_surrogate_with_other_classes_gets_a_head(tints, surrogate):
    task = task_of(ImageNetSubset(tints), surrogate(), private())
    (batch,) = task.batches(24)
    assert task.shape == (3, 16, 16) and task.class_names == list(TINTS)
    assert all(torch.equal(model.predict(batch.images), batch.labels) for model in task.surrogates)
    assert "a linear head was fitted to its frozen features on 24 labelled images" in task.notes[0]


def test_a_head_keeps_layers_and_leaves_the_network_alone(tints):
    attack, data = ILA(model := public(), layer="early", steps=6), ImageNetSubset(tints)
    task = bind(attack, data, [], CPU)
    batch = task.batch(range(4))
    assert bind(attack, data, [], CPU) is task
    assert (attack(batch.images, batch.labels) != batch.images).any()
    assert torch.equal(*(each.features(batch.images, ["early"])[0] for each in (model, attack.members[0])))
    assert model.count_classes(batch.images) == 1000 and not model.network._forward_hooks
    assert bind(attack, ImageNetSubset(tints, labels="predicted"), [], CPU).surrogates == [model]


@pytest.mark.parametrize("wrap", [lambda net: lambda x: net(x).softmax(1), torch.jit.script])
def test_functions_and_scripts_get_heads_too(tints, wrap):
    task = task_of(ImageNetSubset(tints), wrap(Net(classes=1000)))
    batch = task.batch(range(24))
    assert (task.surrogates[0].predict(batch.images) == batch.labels).float().mean() > 0.9


def test_nothing_of_a_target_or_the_selection_enters_the_attack(tints, tmp_path):
    def images(name, *targets, **options):
        return run(MIFGSM(public(), steps=3), ImageNetSubset(tints, **options), tmp_path / name, *targets)

    alone = images("alone")
    assert images("one", private()) == images("other", private(3), batch_size=5) == alone
    assert images("few", private(), limit=4, seed=1).items() < alone.items()


def test_numbered_classes_take_their_count_from_the_target_and_nothing_else(tmp_path):
    np.savez(tmp_path / "a.npz", x=pictures(8, 16).numpy(), y=[0, 2] * 4)
    data = ImageNetSubset(tmp_path, check_labels=False)
    batch = task_of(data, public()).batch(range(8))
    three, five = (task_of(data, public(), Net(classes=count)).surrogates[0].logits(batch.images) for count in (3, 5))
    assert torch.allclose(three, five[:, :3], atol=1e-4) and set(five.argmax(1).tolist()) == {0, 2}
    with pytest.raises(InputError, match="needs images of every class, but 1 has none"):
        task_of(data, public(), Net(classes=3), targeted=True)


def test_a_head_needs_labels_and_no_target_gets_one(tints):
    with pytest.raises(InputError, match=r"public0 has 1000 outputs, but private1 has 3.*need labels"):
        task_of(ImageNetSubset(tints, labels="predicted"), public(), private())
    with pytest.raises(InputError, match=r"3 classes.*public1 has 1000 outputs"):
        task_of(ImageNetSubset(tints), private(), public(1))
    with pytest.raises(InputError, match="no classification head"):
        task_of(ImageNetSubset(tints), private(), backbone())


def test_a_head_is_the_weighted_ridge_solution_and_its_accuracy_is_held_out():
    generator, labels = torch.Generator().manual_seed(0), torch.tensor([0] * 20 + [1] * 6 + [2] * 10)
    features = torch.randn(36, 50, generator=generator).double() + 0.5 * labels[:, None] * (torch.arange(50) < 8) + 3
    head = heads.fit_head(Classifier(Net()), pictures(1), features, labels, 3, "")
    scaled = (features - features.mean(0)) / (features - features.mean(0)).square().sum(1).mean().sqrt()
    rows, weights = torch.cat([scaled, torch.ones(36, 1)], 1), 12 / labels.bincount()[labels].double()

    def solved(kept):
        penalty = heads.PENALTY * torch.diag((torch.arange(51) < 50).double())
        weighted = rows[kept].T * weights[kept]
        return rows @ torch.linalg.solve(
            weighted @ rows[kept] + penalty, weighted @ torch.eye(3).double()[labels[kept]]
        )

    ours, theirs = features.float() @ head.weight + head.bias, solved(torch.arange(36)).float() - 1 / 3
    assert torch.allclose(ours / ours.norm(), theirs / theirs.norm(), atol=1e-4)
    held_out = [solved(torch.arange(36) != row)[row].argmax() == labels[row] for row in range(36)]
    assert head.held_out_accuracy == pytest.approx(sum(held_out) / 36) and head.held_out_accuracy < 0.9


def test_a_sweep_from_public_surrogates_inside_the_root_repeats_from_its_config(world, cli, tmp_path):
    root = shutil.copytree(world.root, tmp_path / "data")
    shutil.rmtree(root / "bee")
    (tmp_path / "classes.txt").write_text("ant\nbee\ncat\ndog\n")
    torch.manual_seed(0)
    torch.save(timm.create_model("test_resnet", num_classes=1000).state_dict(), tmp_path / "public.pt")
    grid = {"attacks": ["FGSM"], "surrogates": ["test_resnet@public.pt:name=public", world.surrogate]}
    (tmp_path / "grid.yaml").write_text(json.dumps(grid))
    options = ["--data.root", root, "--data.classes", "classes.txt", "--data.size", "32x36", "--out", root / "sweep"]
    command = ["sweep", "grid.yaml", *options, "--eval.targets", world.surrogate, "--trainer.accelerator", "cpu"]
    assert "a linear head was fitted" in " ".join(cli(command).err.split())
    assert "2 of 2 cells are already finished" in cli(command).err
    (cell,) = (root / "sweep").glob("*public*")
    cli("test", "--config", cell / "config.yaml", "--out", "again")
    assert contents(tmp_path / "again" / "images") == contents(cell / "images")
    assert Image.open(cell / "images" / "dog" / "11.png").size == (36, 32)


def test_a_head_reads_what_enters_the_last_layer_unless_more_follows_it():
    def width(network):
        return heads.frozen_features(heads.as_backbone(Classifier(network), pictures(1)), pictures(1)).shape[1]

    assert (width(Net(classes=20)), width(nn.Sequential(Net(classes=20), nn.Tanh()))) == (54, 20)


@pytest.mark.parametrize("scale", [0.1, 1, 100])
def test_leads_follow_their_formula_in_value_and_gradient(scale):
    scores = (scale * torch.randn(9, 5, generator=torch.Generator().manual_seed(0)).double()).requires_grad_()
    sharp = heads.SHARPNESS * scores
    plain = (sharp - (sharp[:, None] - 1e9 * torch.eye(5)).logsumexp(2)) / (2 * heads.SHARPNESS)
    ours = heads.leads(scores)
    assert torch.allclose(ours, plain) and torch.equal(ours.argmax(1), scores.argmax(1))
    assert torch.allclose(*(torch.autograd.grad(each[:, 0].sum(), scores)[0] for each in (ours, plain)))
