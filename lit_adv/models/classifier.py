"""A network with its own preprocessing and identity."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lit_adv.errors import InputError, RunError, first_line
from lit_adv.models.precision import exact, plain_torch
from lit_adv.models.products import use_onednn_linears, use_product_convolutions
from lit_adv.models.survey import Survey, first_tensor, survey
from lit_adv.models.taps import run_tapped
from lit_adv.models.tuning import (
    fold_batch_norms,
    frozen_copy,
    images_in_cpu_pass,
    pack_stems,
    scoring_layout,
    weight_dtype,
)
from lit_adv.pixels import content_keys

_SMALLEST_SHRUNK = 160


@dataclass
class TunedNetwork:
    network: nn.Module
    dtype: torch.dtype
    layout: torch.memory_format


class Classifier:
    """A frozen copy of a network, for images in [0, 1] of any size.

    Args:
        network: Maps normalised images to logits. It is copied, and the original is never touched.
        name: What results call it.
        size: The side that images are resized to, or None to pass them as they are.
        mean: Subtracted from the red, green and blue channels.
        std: Divides them after that.
        offset: How many leading logits to drop, such as 1 for a background class.
        weights: Where the weights came from, for the record.
        architecture: Its name in timm or torchvision, which selects the papers' layers.
    """

    def __init__(
        self,
        network: nn.Module,
        name: str | None = None,
        size: int | None = None,
        mean: Sequence[float] = (0.0, 0.0, 0.0),
        std: Sequence[float] = (1.0, 1.0, 1.0),
        offset: int | None = None,
        weights: str = "module",
        architecture: str = "",
    ) -> None:
        with plain_torch():
            self.network = frozen_copy(network)
        use_onednn_linears(self.network)
        self.name = name or type(network).__name__
        self.size = size
        self.mean, self.std = tuple(mean), tuple(std)
        self.offset = offset
        self.weights = weights
        self.architecture = architecture
        self._device: torch.device | None = None
        self._remembered: dict[int, int] = {}
        self._classes: dict[torch.Size, int] = {}
        self._accepts: dict[tuple[int, ...], bool] = {}
        self._layouts: dict[torch.Size, torch.memory_format] = {}
        self._surveys: dict[torch.Size, Survey] = {}
        self._tuned: dict[object, TunedNetwork] = {}

    def preprocess(self, images: Tensor, shrink: float = 1.0) -> Tensor:
        if shrink != 1 and (smaller := self._smaller_size(images, shrink)):
            images = F.interpolate(images, smaller, mode="bilinear")
        elif self.size and images.shape[-2:] != (self.size, self.size):
            images = F.interpolate(images, (self.size, self.size), mode="bilinear", antialias=True)
        return (images - images.new_tensor(self.mean).view(-1, 1, 1)) / images.new_tensor(self.std).view(-1, 1, 1)

    def _smaller_size(self, images: Tensor, shrink: float) -> tuple[int, ...] | None:
        """The input's size times `shrink`, unless that is too small to be of use or the network refuses it."""
        size = tuple(round((self.size or side) * shrink) for side in images.shape[-2:])
        if size not in self._accepts and min(size) >= _SMALLEST_SHRUNK:
            try:
                with exact(images.device):
                    self.on(images.device)(images.new_zeros(1, 3, *size, dtype=weight_dtype(self.network)))
                self._accepts[size] = True
            except torch.OutOfMemoryError:
                raise
            except (RuntimeError, AssertionError, ValueError):
                self._accepts[size] = False
        return size if self._accepts.get(size) else None

    def class_logits(self, output: object) -> Tensor:
        logits = first_tensor(output)
        if not isinstance(logits, Tensor) or logits.ndim != 2 or logits.shape[1] < 2 + (self.offset or 0):
            raise InputError(f"{self.name} is not a classifier: it must return one row of logits per image.")
        if logits.shape[1] == 1001 and self.offset is None:
            raise InputError(
                f"{self.name} has 1001 outputs. If the first is a background class, declare it with "
                f"'{self.name}:offset=1' (in Python, Classifier(module, offset=1)); if not, with offset=0."
            )
        return logits[:, self.offset :]

    def logits(self, images: Tensor) -> Tensor:
        """The logits of the network as it was given, at full precision."""
        with exact(images.device):
            network, parts = self.on(images.device), self._scored_parts(self._inputs(images))
            logits = torch.cat([self.class_logits(network(part)) for part in parts])
        if not logits.isfinite().all():
            raise RunError(f"{self.name} returned a NaN or an infinity. Check its weights.")
        return logits

    def _scored_parts(self, inputs: Tensor) -> Sequence[Tensor]:
        """A CPU scores faster a few images at a time, and with channels-last inputs."""
        if not inputs.is_cpu or len(inputs) < 2:
            return [inputs]
        if inputs.shape[1:] not in self._layouts:
            self._layouts[inputs.shape[1:]] = scoring_layout(self.network, inputs)
        inputs = inputs.contiguous(memory_format=self._layouts[inputs.shape[1:]])
        return inputs.split(images_in_cpu_pass(inputs, inputs.dtype))

    def features(self, images: Tensor, layers: Sequence[str]) -> list[Tensor]:
        with exact(images.device):
            return run_tapped(self.on(images.device), self._inputs(images), layers, images.dtype, head=False)[1]

    def predict(self, images: Tensor) -> Tensor:
        return self.logits(images).argmax(1)

    def predict_clean(self, images: Tensor) -> Tensor:
        """As `predict`, but each distinct image is scored only once."""
        keys = content_keys(images).tolist()
        if new := [row for row, key in enumerate(keys) if key not in self._remembered]:
            self._remembered.update(zip([keys[row] for row in new], self.predict(images[new]).tolist(), strict=True))
        return torch.tensor([self._remembered[key] for key in keys], device=images.device)

    def count_classes(self, images: Tensor) -> int:
        """The number of outputs, which also shows that the network runs on images of this size."""
        try:
            if images.shape[1:] not in self._classes:
                self._classes[images.shape[1:]] = self.logits(images[:1]).shape[1]
            return self._classes[images.shape[1:]]
        except (RunError, torch.OutOfMemoryError):
            raise
        except (RuntimeError, AssertionError) as error:
            height, width = images.shape[-2:]
            raise InputError(f"{self.name} fails on an RGB image of {width}×{height}: {first_line(error)}") from error

    def on(self, device: torch.device) -> nn.Module:
        if device != self._device:
            self.network.to(device)
            self._device = device
        return self.network

    def _inputs(self, images: Tensor) -> Tensor:
        return self.preprocess(images.to(weight_dtype(self.network))).contiguous()

    def survey(self, images: Tensor) -> Survey:
        if images.shape[1:] not in self._surveys:
            with plain_torch(images.device):
                self._surveys[images.shape[1:]] = survey(self.on(images.device), self._inputs(images[:1]))
        return self._surveys[images.shape[1:]]

    def tuned(self, images: Tensor, dtype: torch.dtype, taps: Collection[str], optional: bool) -> TunedNetwork:
        """The fastest copy for gradient passes that this network can run. An `optional` dtype may give way to fp32."""
        pairs = {conv: norm for conv, norm in self.survey(images).foldable.items() if conv not in taps}
        key = (images.device, images.shape[1:], dtype, optional, tuple(pairs))
        if key not in self._tuned:
            # Two images, because a view that merges the batch with the channels fails only from two on.
            self._tuned[key] = self._tune(images[[0, 0]], [dtype, images.dtype] if optional else [dtype], pairs)
        return self._tuned[key]

    def _tune(self, probe: Tensor, dtypes: list[torch.dtype], pairs: dict[str, str]) -> TunedNetwork:
        # A user's forward may call .view on channels-last features, read a replaced layer, or mix in fp32 constants.
        plans = [(torch.channels_last, pairs), (torch.contiguous_format, pairs), (torch.contiguous_format, {})]
        for dtype, (layout, folded) in product(dtypes, plans):
            network = frozen_copy(self.on(probe.device)).to(probe.dtype)
            fold_batch_norms(network, folded)
            pack_stems(network, folded if probe.is_cpu else ())
            try:
                network.to(dtype=dtype, memory_format=layout)  # type: ignore[call-overload]
                if layout == torch.channels_last:
                    use_product_convolutions(network)
                network(self.preprocess(probe).to(dtype=dtype, memory_format=layout))
                return TunedNetwork(network, dtype, layout)
            except torch.OutOfMemoryError:
                raise
            except (RuntimeError, AttributeError) as error:
                failure = error
        raise InputError(f"{self.name} does not run in {dtype} ({first_line(failure)}). Use --model.precision fp32.")

    @cached_property
    def has_attention(self) -> bool:
        return any("attention" in type(module).__name__.lower() for module in self.network.modules())

    @cached_property
    def digest(self) -> str:
        """Changes with anything that changes the predictions: weights, their order, or the preprocessing."""
        return weights_digest(self.network, (self.size, self.mean, self.std, self.offset or 0))

    @cached_property
    def signature(self) -> str:
        """Equal for the same weights under any names, order or split: a sum over their bits."""
        weights = [weight.float() for weight in self.network.state_dict().values() if weight.is_floating_point()]
        bits = sum(int(weight.contiguous().view(torch.int32).sum()) for weight in weights)
        return f"{sum(weight.numel() for weight in weights)}:{bits}" if weights else repr(self.network)

    def describe(self) -> dict[str, object]:
        preprocessing = {"size": self.size, "mean": list(self.mean), "std": list(self.std)}
        return {"weights": self.weights, "digest": self.digest, **preprocessing}


def weights_digest(network: nn.Module, settings: object) -> str:
    digest = hashlib.sha256(repr(settings).encode())
    for weight in network.state_dict().values():
        digest.update(weight.cpu().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()[:16]
