import pytest
import torch
from torch import nn
from torch.utils.data import TensorDataset

from lit_adv import Classifier, ImageNetSubset, InputError
from lit_adv.attacks.label_check import check_labels
from tests.data.layouts import task_of
from tests.support import NIPS, Net, pictures

ROBUST = NIPS.parent / "robust"


def simulated(count, classes, accuracy):
    """A model that is right on some images, and ranks the true class fairly high on the others."""
    generator = torch.Generator().manual_seed(0)
    labels = torch.randint(1, classes - 1, (count,), generator=generator)
    logits = torch.randn(count, classes, generator=generator)
    logits[range(count), labels] += torch.where(torch.arange(count) < accuracy * count, 10, 1.5)
    return logits, labels


@pytest.mark.parametrize("count", [2, 8, 128])
def test_shifted_labels_name_the_option_that_mends_them(count):
    logits, labels = simulated(count, 1000, 0.8)
    with pytest.raises(InputError, match=r"--data\.label_base 1"):
        check_labels(logits, labels + 1, "model", base=0)
    with pytest.raises(InputError, match=r"--data\.label_base 0"):
        check_labels(logits, labels - 1, "model", base=1)


@pytest.mark.parametrize(("count", "classes"), [(8, 1000), (128, 1000), (128, 10)])
def test_unrelated_labels_are_refused_but_a_weak_model_is_not(count, classes):
    logits, labels = simulated(count, classes, 0.1)
    check_labels(logits, labels, "model", base=0)
    with pytest.raises(InputError, match="near chance"):
        check_labels(logits, labels.roll(1), "model", base=0)


SHADES = torch.tensor([0.2, 0.4, 0.6, 0.8])


class Shade(nn.Module):
    """Names the nearest of four shades, if it gets them under the statistics that it was made for."""

    def __init__(self, mean=0.0, std=1.0, order=(0, 1, 2, 3), side=None):
        super().__init__()
        self.shades, self.side, self.seen = (SHADES[list(order)] - mean) / std, side, []

    def forward(self, x):
        self.seen.append(len(x))
        shade = x.mean((1, 2, 3)) * (x.shape[-1] / (self.side or x.shape[-1])) ** 2
        return -(shade[:, None] - self.shades).square()


def shades(count=160, mislabelled=0.0, seed=0, **options):
    generator, labels = torch.Generator().manual_seed(seed), torch.arange(count) % 4
    images = SHADES[labels].view(-1, 1, 1, 1) + 0.1 * (pictures(count, 12, seed) - 0.5)
    noise = torch.randint(4, (count,), generator=generator)
    labels = torch.where(torch.rand(count, generator=generator) < mislabelled, noise, labels)
    return ImageNetSubset.from_dataset(TensorDataset(images, labels), **options)


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        (Net(classes=4), "Net agrees with .* near chance"),
        (Classifier(lambda x: torch.zeros(len(x)).long(), "service"), "service agrees with 32 of 128 .* near chance"),
        (Shade(order=(1, 0, 3, 2)), r"out of order.*--data\.classes"),
    ],
)
def test_every_model_is_checked_even_under_a_small_limit(target, cause):
    with pytest.raises(InputError, match=cause):
        task_of(shades(limit=2), Shade(), target)
    task_of(shades(check_labels=False), Shade(), target)


def test_a_target_that_gives_only_classes_passes():
    task = task_of(shades(), Shade(), lambda x: Shade()(x).argmax(1))
    assert task.targets[0].count_classes(task.probe) is None and len(task.class_names) == 4


def test_without_labels_a_target_that_never_agrees_is_noted():
    notes = task_of(shades(labels="predicted"), Shade(), Classifier(Net(classes=4)), Classifier(Shade(), "twin")).notes
    assert [note.split()[0] for note in notes if "hardly any" in note] == ["Net"]


@pytest.mark.parametrize("count", [16, 160])
@pytest.mark.parametrize(
    ("mean", "std", "option"), [(0.5, 0.5, ":mean=0.5:std=0.5"), (0, 1 / 255, ":mean=0:std=0.00392157")]
)
def test_other_statistics_are_named_and_declaring_them_settles_it(count, mean, std, option):
    for models in ([Shade(mean, std)], [Shade(), Shade(mean, std)]):
        with pytest.raises(InputError, match=f"and {count if count < 128 else 128} with .* add {option} "):
            task_of(shades(count), *models)
    assert not task_of(shades(count), Classifier(Shade(mean, std), mean=[mean], std=[std])).notes


@pytest.mark.parametrize(("mean", "std", "option"), [(0, 1, ":size=12 "), (0.5, 0.5, ":size=12:mean=0.5:std=0.5 ")])
def test_the_images_own_size_is_tried(mean, std, option):
    model = Classifier(Shade(mean, std, side=12), size=24)
    model.assumed = frozenset({"size", "statistics"})
    with pytest.raises(InputError, match=option):
        task_of(shades(size=24), model)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("mislabelled", [0.1, 0.5])
def test_a_right_model_passes_however_often_it_errs(mislabelled, seed):
    (note,) = task_of(shades(mislabelled=mislabelled, seed=seed), Shade()).notes
    assert "assumed to take images of 12×12 and pixels in [0, 1]" in note


def test_the_checks_are_cheap_when_all_is_well_and_made_once():
    data, model = shades(), Classifier(network := Shade(), private=True)
    model.assumed = frozenset({"size", "statistics"})
    task_of(data, model)
    first = sum(network.seen)
    task_of(data, model)
    assert 32 <= first == sum(network.seen) <= 40


@pytest.mark.skipif(not ROBUST.exists(), reason="needs the published models")
def test_a_published_cifar_model_needs_its_statistics():
    from benchmarks.robust_models import cifar_cnn

    inside = cifar_cnn()
    inside.load_state_dict(torch.load(ROBUST / "cifar_cnn_a.pt"))
    task_of(ImageNetSubset(ROBUST / "cifar10_200.npz"), inside)
    with pytest.raises(InputError, match=r"preprocessing .* looks wrong.*'s statistics"):
        task_of(ImageNetSubset(ROBUST / "cifar10_200.npz"), nn.Sequential(*inside))
