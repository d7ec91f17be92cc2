"""What every attack shares: its settings, its surrogate, and the way from a batch to 8-bit images."""

import dataclasses
import math
import time
import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import ClassVar

import torch
from torch import Tensor, nn

from lit_adv.attacks.aims import aims
from lit_adv.attacks.configured import Configured
from lit_adv.attacks.module import AttackModule
from lit_adv.attacks.needs import check_images, common_classes, require
from lit_adv.attacks.outcome import Outcome
from lit_adv.core.batch import Batch
from lit_adv.core.draws import Draws
from lit_adv.core.errors import InputError, RunError, memory_advice
from lit_adv.core.memory import in_pieces
from lit_adv.core.settings import Rule, setting
from lit_adv.core.waiting import patient_group
from lit_adv.engine.job import Job
from lit_adv.engine.replay import Replays
from lit_adv.engine.spaces import Space
from lit_adv.models.backends.cpu import images_in_cpu_pass
from lit_adv.models.backends.cuda import check_card, images_in_gpu_pass
from lit_adv.models.backends.heap import kept_heap
from lit_adv.models.filters import load_filter
from lit_adv.models.layers import KNOWN_LAYERS, resolve_layers
from lit_adv.models.loading import Model, load_classifier, numbered_names
from lit_adv.models.precision import Precision, full_precision, gradient_dtype
from lit_adv.models.surrogate import Surrogate
from lit_adv.models.traits import Offer


class Attack(Configured):
    """The base of every attack. A subclass declares its settings as fields and writes `craft`."""

    surrogate: Model | list[Model] = dataclasses.field(
        default="resnet50.a1_in1k", kw_only=False, metadata={"rule": Rule("The attacked model; a list is an ensemble.")}
    )
    targeted: bool = setting(False, "Aim at a target class: the label file's, or else a seeded one.")
    precision: Precision = setting("auto", "The format of gradient passes. auto takes 16 bits where they are native.")
    seed: int = setting(0, "With an image's pixels, decides every random draw for it.")
    defence: str | nn.Module | None = setting(None, "Attack the surrogate through this filter, such as jpeg:75.")

    #: The layer that 'auto' stands for, by architecture.
    known_layers: ClassVar[Mapping[str, str]] = KNOWN_LAYERS
    #: The least that a surrogate must offer. An attack that names a layer needs features as well.
    needs: ClassVar[Offer] = Offer.GRADIENTS
    #: Goes up whenever the same settings come to give other images, so that no run mixes the two.
    recipe: ClassVar[int] = 1
    #: Whether a batch in which most images give no gradient is an error. The audit goes on by other means.
    refuses_stalls: ClassVar[bool] = True

    def __post_init__(self) -> None:
        AttackModule.__init__(self)
        self.replays = Replays()
        #: By device and image shape: the size of a pass, where a larger one has run out of memory.
        self._fitting: dict[tuple[torch.device, torch.Size], int] = {}
        self.check()
        given = self.surrogate if isinstance(self.surrogate, list | tuple) else [self.surrogate]
        if not given:
            raise InputError("surrogate is an empty list.")
        members = numbered_names([load_classifier(model) for model in given])
        self.members = members if self.defence is None else [each.behind(load_filter(self.defence)) for each in members]

    @property
    def planned_steps(self) -> int:
        """How many steps the watchers will see for each image, at most."""
        return getattr(self, "steps", 1)

    @property
    def activation_scale(self) -> int:
        return self.budget().activation_scale

    @property
    def default_batch_size(self) -> int:
        on_gpu = self.task is not None and not self.task.probe.is_cpu
        return self.rows_in_pass(self.task.probe) if self.task and on_gpu else max(4, 16 // self.activation_scale)

    def setup(self, stage: str) -> None:
        patient_group()
        super().setup(stage)

    def on_load_checkpoint(self, checkpoint: dict[str, object]) -> None:
        """An attack has no weights or progress to restore. Under SLURM, Lightning offers it a training job's."""
        checkpoint.update(state_dict=self.state_dict(), loops=None, callbacks=None)

    def on_test_epoch_end(self) -> None:
        if group := patient_group():
            torch.distributed.barrier(group)  # the metrics' sums would wait for only 30 minutes
        super().on_test_epoch_end()

    def teardown(self, stage: str) -> None:
        self.replays.kept.clear()  # their memory, for a sweep's next cell
        super().teardown(stage)

    def craft(self, job: Job) -> Tensor:
        """Return the adversarial images. They are rounded to 8 bits afterwards, inside the budget."""
        raise NotImplementedError

    def check(self) -> None:
        """Refuse settings that do not go together, before any model loads."""

    def check_inputs(self, ids: Sequence[str], probe: Tensor) -> None:
        """Refuse, before the run, what would stop it on these images. `probe` is one image of their size."""
        common_classes(self.members, probe)
        require(self.needs, self.members, probe, type(self).__name__)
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

    def forward(
        self,
        images: Tensor,
        labels: Tensor | None = None,
        target_classes: Tensor | None = None,
        seed: int | None = None,
    ) -> Tensor:
        """Attack images in [0, 1]. Without labels, the surrogate's predictions stand in.

        `seed` replaces the attack's own for this call, which gives an image that comes again fresh draws.
        """
        if target_classes is not None and not self.targeted:
            raise InputError("Target classes were given, but the attack was not made with targeted=True.")
        batch = Batch.of(check_images(images), labels, target_classes)
        if not len(batch):
            return images.clone()
        outcome = self.attack(batch, seed)
        if stalled := int(outcome.stalled.sum()):
            warnings.warn(
                f"{stalled} of {len(batch)} images gave no gradient, so they were not attacked.", stacklevel=4
            )
        return outcome.images

    def attack(self, batch: Batch, seed: int | None = None) -> Outcome:
        seed = self.seed if seed is None else seed
        check_card(batch.images.device)
        with full_precision(batch.images.device), memory_advice(), kept_heap(), ExitStack() as loans:
            for member in self.members:
                loans.enter_context(member.in_use())
            # Copies, because tensors that were made in inference mode cannot enter a graph.
            clean = check_images(batch.images).detach().clamp(0, 1).contiguous()
            draws = Draws.for_images(clean, seed)
            labels, target_classes = aims(self.members, clean, batch, draws, self.targeted)
            require(self.needs, self.members, clean, type(self).__name__)
            default_layers = partial(self._resolved, "auto", clean)
            surrogate = Surrogate(
                self.members, self.layers(clean), self.precision, clean, self.needs, seed, default_layers
            )
            job = Job(clean, labels, target_classes, batch.ids, draws, surrogate, self.watchers, replays=self.replays)
            started = time.perf_counter()
            parts, images = self._crafted_in_parts(job)
            reconstructions = [part.reconstruction for part in parts if part.reconstruction is not None]
            surrogate.cost.seconds = time.perf_counter() - started
        return Outcome(
            batch.ids,
            clean,
            torch.cat(reconstructions) if reconstructions else None,
            images,
            labels,
            target_classes,
            surrogate.cost,
            surrogate.backends[0].dtype,
            self._stalled(parts),
        )

    def _stalled(self, parts: Sequence[Job]) -> Tensor:
        """Which images had no gradient. One may lie where the model is flat, but many mean that it hides it."""
        stalled = torch.cat([torch.zeros_like(p.labels).bool() if p.stalled is None else p.stalled for p in parts])
        if self.refuses_stalls and (count := int(stalled.sum())) >= max(3, len(stalled) / 2):
            names = " + ".join(member.name for member in self.members)
            raise InputError(
                f"{names} gives no gradient on {count} of {len(stalled)} images, so {type(self).__name__} cannot "
                "attack them. That does not make the model robust: lit-adv audit attacks it by other means."
            )
        return stalled

    def rows_in_pass(self, images: Tensor) -> int:
        """How many images like these, or copies of them, go through the networks at once."""
        dtype = gradient_dtype(self.precision, images)
        if images.is_cpu:
            return max(1, images_in_cpu_pass(images, dtype) // self.activation_scale)
        sizes = [images.shape[2:], *(member.traits(images).input_shape[1:] for member in self.members)]
        return images_in_gpu_pass(
            images.device, max(map(math.prod, sizes)), dtype, self.activation_scale * len(self.members)
        )

    def images_at_once(self, images: Tensor) -> int:
        """The most images that `craft` gets."""
        return self.rows_in_pass(images)

    def _crafted_in_parts(self, job: Job) -> tuple[list[Job], Tensor]:
        """A part that runs out of memory starts again at half the size, and the size stays so."""
        key, cost = (job.images.device, job.images.shape[1:]), job.surrogate.cost
        size = self._fitting.get(key) or self.images_at_once(job.images)
        batches = sum(self.trainer.num_test_batches) if self._trainer and self.trainer.testing else 1  # type: ignore[arg-type]
        self.replays.weight = self.activation_scale * batches * math.ceil(len(job.images) / size)

        def crafted(rows: slice) -> tuple[Job, Tensor]:
            part, room, before = job.part(rows), rows.stop - rows.start, dataclasses.replace(cost)
            if room < min(size, self._fitting.get(key, size)):
                self._fitting[key] = room
            # A CPU takes copies one by one, which is faster there.
            part.rows_in_pass = 1 if job.images.is_cpu else room
            try:
                return part, self._crafted(part)
            except BaseException:
                vars(cost).update(vars(before))
                self.replays.kept.clear()
                raise

        # On a CPU, a size beyond the batch would only be halved in vain.
        size = min(size, len(job.images)) if job.images.is_cpu else size
        parts, images = zip(*in_pieces(crafted, len(job.images), size), strict=True)
        return list(parts), torch.cat(images)

    def _crafted(self, job: Job) -> Tensor:
        job.surrogate.restart()
        try:
            images = self.craft(job)
        except StopIteration as error:  # Lightning would take it for the end of the data
            raise RunError(f"{type(self).__name__} raised StopIteration.") from error
        if not images.isfinite().all():
            raise RunError(f"{type(self).__name__} made an image that holds a NaN or an infinity.")
        return self.budget().round_inside(images.detach(), job.images)

    def layers(self, images: Tensor) -> list[list[str]]:
        """The modules that the attack reads in each member."""
        wanted = self.wanted_layers()
        return [[] for _ in self.members] if wanted is None else self._resolved(wanted, images)

    def _resolved(self, wanted: str | list[str], images: Tensor) -> list[list[str]]:
        require(Offer.FEATURES, self.members, images, type(self).__name__)
        each = [wanted] * len(self.members) if isinstance(wanted, str) else wanted
        if len(each) != len(self.members):
            raise InputError(f"layer lists {len(each)} names for {len(self.members)} surrogates. Give one for each.")
        return [resolve_layers(*pair, images, self.known_layers) for pair in zip(self.members, each, strict=True)]
