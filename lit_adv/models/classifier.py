"""A model: a network with its preprocessing and any defences, which says what it offers."""

import copy
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Self, TypeVar

import torch
from torch import Tensor

from lit_adv.core.draws import Draws
from lit_adv.core.errors import InputError, RunError
from lit_adv.core.host import seeded
from lit_adv.core.memory import in_pieces
from lit_adv.core.pixels import content_keys, probe_images
from lit_adv.models.anatomy import Anatomy, trace_anatomy
from lit_adv.models.backends.cpu import images_in_cpu_pass
from lit_adv.models.backends.plain import Backend
from lit_adv.models.backends.prepare import prepare
from lit_adv.models.filters import Filter
from lit_adv.models.loan import Loan
from lit_adv.models.modules import Network
from lit_adv.models.outputs import Output
from lit_adv.models.precision import full_precision
from lit_adv.models.preprocessing import Preprocessing, Size
from lit_adv.models.traits import Offer, Randomness, Traits, find_traits, has_gradient

#: How many draws vote on the prediction of a model whose randomness no seed controls.
VOTES = 15
T = TypeVar("T")


class Classifier:
    """A network for images in [0, 1] of any size.

    Args:
        network: A module, or any callable, from normalised images to logits, probabilities or classes. It is used as
            it is at each call, and left as it was.
        name: What results call it.
        size: The side, or the height and width, that images are resized to. None passes them as they are.
        mean: Subtracted from the channels.
        std: Divides them after that.
        offset: How many leading logits to drop, such as 1 for a background class.
        weights: Where the weights came from, for the record.
        architecture: Its name in timm or torchvision, which selects the papers' layers.
        output: What the network returns. By default that is found out.
        channels: 1 or 3, if images are to be converted for it.
        bgr: Whether it takes blue first.
        private: Nobody else holds the network, so it may be frozen and need not be watched for changes.
    """

    def __init__(
        self,
        network: Network,
        name: str | None = None,
        size: Size | None = None,
        mean: Sequence[float] = (0.0, 0.0, 0.0),
        std: Sequence[float] = (1.0, 1.0, 1.0),
        offset: int | None = None,
        weights: str = "module",
        architecture: str = "",
        output: Output | None = None,
        channels: int | None = None,
        bgr: bool = False,
        private: bool = False,
    ) -> None:
        # A compiled module would not call our hooks.
        self.network: Network = getattr(network, "_orig_mod", network)
        self.name: str = name or getattr(self.network, "__name__", None) or type(self.network).__name__
        self.preprocessing = Preprocessing(size, tuple(mean), tuple(std), channels, bgr)
        self.offset = offset
        self.weights = weights
        self.architecture = architecture
        self.output = output
        self.defences: tuple[Filter, ...] = ()
        #: A name that loads it again from any working directory, if it was loaded by name.
        self.source: str | None = None
        #: Which of 'size' and 'statistics' were neither declared nor known, and so are checked against the labels.
        self.assumed: frozenset[str] = frozenset()
        self._loan = Loan(self.network, private)
        self._remembered: dict[int, int] = {}

    @property
    def size(self) -> Size | None:
        return self.preprocessing.size

    def as_setting(self) -> str:
        return self.name

    def renamed(self, name: str) -> Self:
        twin = copy.copy(self)
        twin.name = name
        return twin

    def with_preprocessing(self, preprocessing: Preprocessing) -> Self:
        twin = copy.copy(self)
        twin.preprocessing, twin._remembered = preprocessing, {}
        return twin

    def with_class_names(self, names: Sequence[str]) -> "Classifier":
        """The model for data with these classes. Only a zero-shot model depends on their names."""
        return self

    def behind(self, defence: Filter) -> Self:
        """The model that sees its images through `defence` first."""
        twin = self.renamed(f"{self.name} behind {defence.name}")
        twin.defences, twin._remembered = (defence, *self.defences), {}
        return twin

    def in_use(self) -> AbstractContextManager[None]:
        """Every method does this by itself. Around many calls it saves looking for changes before each."""
        return self._loan.open()

    def remember(self, key: Hashable, find: Callable[[], T]) -> T:
        """Work something out once, for as long as the network and its preprocessing stay as they are."""
        return self._loan.fact((key, self.preprocessing, self.offset, self.output, self.defences), find)

    def inputs(self, images: Tensor, draws: Draws | None = None) -> Tensor:
        """What the network gets. A random defence draws from `draws`, by default by each image's own pixels."""
        for index, defence in enumerate(self.defences):
            draws = draws or Filter.draws_for(images)
            images = defence(images, draws.at(index) if index else draws.of_copy(draws.copy))
        return self.preprocessing(images)

    def traits(self, images: Tensor) -> Traits:
        """What the network does with images like these. This also shows that it runs on them."""
        key = ("traits", images.shape[1:], images.device, self.preprocessing, self.offset, self.output)

        def find() -> Traits:
            return find_traits(self.name, self._loan, self._probe(images), self.output, self.offset)

        with full_precision(images.device):
            return self._loan.fact(key, find)

    def _probe(self, images: Tensor) -> Tensor:
        return self.preprocessing(probe_images(images.shape[1:], images.device).to(images.dtype))

    def count_classes(self, images: Tensor) -> int | None:
        """None for a model that gives only its answer."""
        reading = self.traits(images).plain.reading
        if reading.kind == "features":
            raise InputError(f"{self.name} has no classification head, so it gives features and not classes.")
        return reading.classes

    def is_random(self, images: Tensor) -> bool:
        in_defence = any(defence.is_random(images) for defence in self.defences)
        return in_defence or self.traits(images).randomness is not Randomness.NONE

    def offer(self, images: Tensor) -> Offer:
        """The most that an attack can get from the model. Its defences always pass a gradient."""
        with self.in_use(), full_precision(images.device):
            plain = self.traits(images).plain
            if plain.reading.kind == "classes":
                return Offer.PREDICTIONS
            key = ("gradient", images.shape[1:], images.device, self.preprocessing)
            with seeded(0, images.device):
                on_probe = self._loan.fact(key, lambda: has_gradient(plain, self._probe(images)[:1]))
                # A model may be flat around an image that is unlike its data.
                if not (on_probe or has_gradient(plain, self.preprocessing(images[:4]))):
                    return Offer.SCORES
            return Offer.FEATURES if self.anatomy(images).spans else Offer.GRADIENTS

    def anatomy(self, images: Tensor) -> Anatomy:
        """Only for a model that offers gradients."""
        with self.in_use(), full_precision(images.device), seeded(0, images.device):
            plain, key = self.traits(images).plain, ("anatomy", images.shape[1:], self.preprocessing)
            return self._loan.fact(key, lambda: trace_anatomy(plain, self._probe(images)[:1]))

    def prepared(self, images: Tensor, dtypes: Sequence[torch.dtype], taps: Sequence[str]) -> Backend:
        """The fastest way to take gradients. A random network's copy could not be compared, so it runs as it is."""
        with self.in_use(), full_precision(images.device):
            traits = self.traits(images)
            if traits.randomness is not Randomness.NONE:
                return traits.plain
            key = (traits.input_shape, images.device, images.dtype, traits.plain.reading, tuple(dtypes), tuple(taps))
            return self._loan.copy(
                key, lambda: prepare(traits.plain, self.anatomy(images), self._probe(images), dtypes, taps)
            )

    def logits(self, images: Tensor, draws: Draws | None = None) -> Tensor:
        """From the network as it was given, at full precision. Probabilities come as their logarithms."""
        outputs = self.outputs(images, draws)
        if outputs.ndim == 1:
            raise InputError(f"{self.name} gives only classes, and no scores.")
        return outputs

    def predict(self, images: Tensor, draws: Draws | None = None) -> Tensor:
        """A random model treats an image alike under equal `draws`, so that a change of answer is not by chance."""
        with self.in_use():
            votes = VOTES if self.traits(images).randomness is Randomness.UNSEEDED else 1
            outputs = [self.outputs(images, draws) for _ in range(votes)]
        classes = [each if each.ndim == 1 else each.argmax(1) for each in outputs]
        return classes[0] if votes == 1 else torch.stack(classes).mode(0).values

    def predict_clean(self, images: Tensor) -> Tensor:
        """As `predict`. A network that cannot change scores each distinct image only once."""
        if not self._loan.private or any(defence.network for defence in self.defences):
            return self.predict(images)
        keys = content_keys(images).tolist()
        if new := [row for row, key in enumerate(keys) if key not in self._remembered]:
            self._remembered.update(zip([keys[row] for row in new], self.predict(images[new]).tolist(), strict=True))
        return torch.tensor([self._remembered[key] for key in keys], device=images.device)

    def outputs(self, images: Tensor, draws: Draws | None = None) -> Tensor:
        """One draw of the logits, or of the classes if the model gives no more."""
        if not len(images):  # many networks refuse an empty batch
            return self.outputs(probe_images(images.shape[1:], images.device, 1).to(images.dtype))[:0]
        with self.in_use(), full_precision(images.device):
            traits = self.traits(images)
            inputs = self.inputs(images.to(torch.promote_types(traits.plain.dtype, torch.float32)), draws)
            if traits.randomness is Randomness.SEEDED:
                seeds, size = (draws or Filter.draws_for(images)).at("network").keys.tolist(), 1
            else:
                seeds, size = [], images_in_cpu_pass(inputs, inputs.dtype) if inputs.is_cpu else len(inputs)

            def scored(rows: slice) -> Tensor:
                with seeded(seeds[rows.start], images.device) if seeds else nullcontext():
                    return traits.scoring.run(inputs[rows])[-1]

            outputs = torch.cat(in_pieces(scored, len(inputs), min(size, len(inputs))))
        if not outputs.isfinite().all():
            raise RunError(f"{self.name} returned a NaN or an infinity. Check its weights.")
        return outputs

    def features(self, images: Tensor, layers: Sequence[str]) -> list[Tensor]:
        with self.in_use(), full_precision(images.device), seeded(0, images.device):
            return self.traits(images).plain.run(self.inputs(images), layers, head=False)
