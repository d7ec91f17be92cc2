"""Writing small data sets, and reading them back as a run would."""

import torch

from lit_adv import FGSM, ImageNetSubset
from lit_adv.attacks.task import bind
from lit_adv.models.loading import load_classifier
from tests.support import pictures, save

CPU = torch.device("cpu")


def lay_out(root, *names, **texts):
    for name, image in zip(names, pictures(len(names), 12), strict=True):
        save(image, root / name)
    for name, text in texts.items():
        (root / ".".join(name.rsplit("_", 1))).write_text(text, encoding="utf-8")
    return root


def task_of(data, surrogate, *targets, **settings):
    return bind(FGSM(surrogate, **settings), data, [load_classifier(target) for target in targets], CPU)


def labels_of(root, outputs=1000, **options):
    dataset = ImageNetSubset(root, **options).dataset((3, 12, 12), outputs)
    return {sample.id: label for sample, label in zip(dataset.samples, dataset.labels, strict=True)}


def everything(data):
    """All the images and labels, as the loader gives them without a model."""
    batches = list(data.test_dataloader())
    assert not any(batch.unreadable for batch in batches)
    return torch.cat([batch.images for batch in batches]), torch.cat([batch.labels for batch in batches]).tolist()
