"""The models that an audit transfers from."""

from collections.abc import Sequence

from torch import Tensor

from lit_adv.attacks.fitting import Fit, with_head
from lit_adv.attacks.needs import require
from lit_adv.attacks.task import Task
from lit_adv.core.errors import InputError
from lit_adv.models.classifier import Classifier
from lit_adv.models.identity import digest
from lit_adv.models.loading import load_classifier
from lit_adv.models.traits import Offer

PUBLIC = ("resnet50.a1_in1k", "swin_tiny_patch4_window7_224.ms_in1k")
# Below this side, an ImageNet model sees a blur, and costs hundreds of times what the audited model does.
_SMALLEST_SIDE = 65


def default_surrogates(images: Tensor) -> Sequence[str]:
    return PUBLIC if min(images.shape[2:]) >= _SMALLEST_SIDE else ()


def load_surrogates(
    names: Sequence[str], task: Task | None, images: Tensor
) -> tuple[list[Classifier], dict[str, str], dict[str, str]]:
    """Those that can be had, with the data's classes; the digest of each by its name; and why the others cannot."""
    models, digests, missing = [], {}, {}
    for name in names:
        try:
            model = _for_task(load_classifier(name), task)
            require(Offer.GRADIENTS, [model], images, "Transfer")
        except InputError as error:
            missing[name] = str(error)
        else:
            models.append(model)
            digests[name] = digest(model)
    return models, digests, missing


def _for_task(model: Classifier, task: Task | None) -> Classifier:
    if task is None:
        raise InputError("Without a Trainer and its data, no head can be fitted for it.")
    reading = model.traits(task.probe).plain.reading
    if reading.kind != "features" and reading.classes == len(task.class_names):
        return model
    return with_head(model, task.data, Fit(task.dataset, task.probe, [model], task.surrogates, [0]), False)[0]
