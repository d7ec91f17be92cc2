"""What every attack shares: its settings, its surrogate, and the way from a batch to 8-bit images."""

import dataclasses
import time
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from lit_adv.attacks.configured import Configured
from lit_adv.attacks.module import AttackModule, Outcome
from lit_adv.attacks.settings import Rule, class_path, init_args, plain, setting
from lit_adv.data.batch import UNKNOWN, Batch
from lit_adv.engine.draws import Draws
from lit_adv.engine.job import Job
from lit_adv.engine.spaces import Space
from lit_adv.errors import InputError, RunError, memory_advice
from lit_adv.models.classifier import Classifier
from lit_adv.models.heap import kept_heap
from lit_adv.models.layers import KNOWN_LAYERS, resolve_layers
from lit_adv.models.loading import Model, load_classifier, numbered_names
from lit_adv.models.precision import Precision, gradient_dtype, plain_torch
from lit_adv.models.surrogate import Surrogate
from lit_adv.models.tuning import images_in_cpu_pass

# Resizing and casting leave images slightly outside [0, 1].
_RANGE_SLACK = 1e-3


class Attack(Configured):
    """The base of every attack. A subclass declares its settings as fields and writes `craft`."""

    surrogate: Model | list[Model] = dataclasses.field(
        default="resnet50.a1_in1k", kw_only=False, metadata={"rule": Rule("The attacked model; a list is an ensemble.")}
    )
    targeted: bool = setting(False, "Aim at a target class: the label file's, or else a seeded one.")
    precision: Precision = setting("auto", "The format of gradient passes. auto takes 16 bits where they are native.")
    seed: int = setting(0, "With an image's pixels, decides every random draw for it.")

    #: The layer that 'auto' stands for, by architecture.
    known_layers: ClassVar[Mapping[str, str]] = KNOWN_LAYERS
    #: The size of its largest features per image, over a ResNet-50's. A CPU takes so many times fewer at once.
    bulk = 1

    def __post_init__(self) -> None:
        AttackModule.__init__(self)
        self.check()
        given = self.surrogate if isinstance(self.surrogate, list | tuple) else [self.surrogate]
        if not given:
            raise InputError("surrogate is an empty list.")
        self.members = numbered_names([load_classifier(model) for model in given])

    def craft(self, job: Job) -> Tensor:
        """Return the adversarial images. They are rounded to 8 bits afterwards, inside the budget."""
        raise NotImplementedError

    def check(self) -> None:
        """Refuse settings that do not go together, before any model loads."""

    def check_inputs(self, ids: Sequence[str], probe: Tensor) -> None:
        """Refuse, before the run, what would stop it on these images. `probe` is one image of their size."""
        common_classes(self.members, probe)
        self.layers(probe)

    def budget(self) -> Space:
        """The space that the result must lie in."""
        return Space()

    def wanted_layers(self) -> str | list[str] | None:
        """The layer that the attack reads, for all members or for each."""
        return None

    def weights(self) -> dict[str, str]:
        """A digest of everything that the attack loads besides its surrogate."""
        return {}

    def variant(self) -> str | None:
        """What sets this attack apart from the published one, for its label in results."""
        return None

    def forward(self, images: Tensor, labels: Tensor | None = None, targets: Tensor | None = None) -> Tensor:
        """Attack images in [0, 1]. Without labels, the surrogate's predictions stand in."""
        if targets is not None and not self.targeted:
            raise InputError("Target classes were given, but the attack was not made with targeted=True.")
        batch = Batch.of(_checked_images(images), labels, targets)
        return self.attack(batch).images if len(batch) else images.clone()

    def attack(self, batch: Batch) -> Outcome:
        with plain_torch(batch.images.device), memory_advice(), kept_heap():
            # Copies, because tensors that were made in inference mode cannot enter a graph.
            clean = _checked_images(batch.images).detach().clamp(0, 1).contiguous()
            draws = Draws.for_images(clean, self.seed)
            labels, targets = self._aims(clean, batch, draws)
            surrogate = Surrogate(self.members, self.layers(clean), self.precision, clean)
            job = Job(clean, labels, targets, batch.ids, draws, surrogate, self.watchers)
            started = time.perf_counter()
            size = self.images_at_once(clean)
            parts = [job.part(slice(row, row + size)) for row in range(0, len(clean), size)]
            images = torch.cat([self._settled(part) for part in parts])
            baselines = [part.baseline for part in parts if part.baseline is not None]
            surrogate.cost.seconds = time.perf_counter() - started
        return Outcome(
            batch.ids,
            clean,
            torch.cat(baselines) if baselines else None,
            images,
            labels,
            targets,
            surrogate.cost,
            surrogate.tuned[0].dtype,
        )

    def images_at_once(self, images: Tensor) -> int:
        """How many images `craft` gets."""
        fitting = max(1, images_in_cpu_pass(images, gradient_dtype(self.precision, images)) // self.bulk)
        return min(fitting, len(images)) if images.is_cpu else len(images)

    def _settled(self, job: Job) -> Tensor:
        try:
            images = self.craft(job)
        except StopIteration as error:  # Lightning would take it for the end of the data
            raise RunError(f"{type(self).__name__} raised StopIteration.") from error
        if not images.isfinite().all():
            raise RunError(f"{type(self).__name__} made an image that holds a NaN or an infinity.")
        return self.budget().settle(images.detach(), job.images)

    def _aims(self, clean: Tensor, batch: Batch, draws: Draws) -> tuple[Tensor, Tensor | None]:
        classes = common_classes(self.members, clean)
        for name, given in (("labels", batch.labels), ("targets", batch.targets)):
            if (
                given.shape != clean.shape[:1]
                or given.is_floating_point()
                or given.min() < UNKNOWN
                or given.max() >= classes
            ):
                raise InputError(f"The {name} must be one whole number per image, from 0 to {classes - 1}.")
        labels = batch.labels.long().clone()
        if (labels == UNKNOWN).any():
            labels = torch.where(labels == UNKNOWN, self._predicted_labels(clean), labels)
        if not self.targeted:
            return labels, None
        seeded = (labels + 1 + draws.at("target").integers(classes - 1)) % classes
        return labels, torch.where(batch.targets == UNKNOWN, seeded, batch.targets.long())

    def _predicted_labels(self, clean: Tensor) -> Tensor:
        if len(self.members) == 1:
            return self.members[0].predict_clean(clean)
        return torch.stack([member.logits(clean) for member in self.members]).mean(0).argmax(1)

    def layers(self, images: Tensor) -> list[list[str]]:
        """The modules that the attack reads in each member."""
        wanted = self.wanted_layers()
        if wanted is None:
            return [[] for _ in self.members]
        each = [wanted] * len(self.members) if isinstance(wanted, str) else wanted
        if len(each) != len(self.members):
            raise InputError(f"layer lists {len(each)} names for {len(self.members)} surrogates. Give one for each.")
        return [resolve_layers(*pair, images, self.known_layers) for pair in zip(self.members, each, strict=True)]

    def config(self) -> dict[str, Any]:
        """The class and its settings, as `--config` reads them."""
        fields = {name: plain(getattr(self, name)) for name in self._fields}
        return {"class_path": class_path(type(self)), "init_args": fields | init_args(self)}

    def changed_settings(self) -> dict[str, Any]:
        """The settings that are not at their defaults."""
        defaults = {field.name: field.default for field in dataclasses.fields(self)}
        return {
            name: value
            for name, value in self.config()["init_args"].items()
            if defaults.get(name, dataclasses.MISSING) is dataclasses.MISSING or value != plain(defaults[name])
        }


def common_classes(models: Sequence[Classifier], images: Tensor) -> int:
    """The number of classes, which all the models must share."""
    counts = [model.count_classes(images) for model in models]
    for model, count in zip(models, counts, strict=True):
        if count != counts[0]:
            raise InputError(f"{model.name} has {count} outputs, but {models[0].name} has {counts[0]}.")
    return counts[0]


def _checked_images(images: Tensor) -> Tensor:
    if not isinstance(images, Tensor) or images.ndim != 4 or images.shape[1] != 3:
        raise InputError(f"Images must be a tensor of N×3×H×W, not {getattr(images, 'shape', type(images).__name__)}.")
    if images.dtype not in (torch.float32, torch.float64):
        raise InputError(f"Images must be float32 or float64 in [0, 1], not {images.dtype}.")
    low, high = (float(value) for value in images.detach().aminmax()) if len(images) else (0.0, 1.0)
    if not -_RANGE_SLACK <= low <= high <= 1 + _RANGE_SLACK:
        raise InputError(
            f"Images must lie in [0, 1], but these span [{low:.3g}, {high:.3g}]. "
            "Leave out any normalisation: each model applies its own."
        )
    return images
