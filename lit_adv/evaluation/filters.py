"""Corruptions and defences: what happens to an image on its way to the target."""

import math
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from kornia.filters import gaussian_blur2d
from torch import Tensor, nn

from lit_adv.attacks.settings import number
from lit_adv.data.images import decode, encode
from lit_adv.engine.draws import Draws
from lit_adv.engine.transforms import ResizePad
from lit_adv.errors import InputError, RunError, first_line, suggest
from lit_adv.models.classifier import weights_digest
from lit_adv.models.tuning import frozen_copy
from lit_adv.pixels import from_levels, quantise, to_levels


def _noise(sigma: float, images: Tensor, draws: Draws) -> Tensor:
    return images + sigma * draws.normal(*images.shape[1:])


def _blur(sigma: float, images: Tensor, draws: Draws) -> Tensor:
    return gaussian_blur2d(images, 2 * math.ceil(3 * sigma) + 1, (sigma, sigma), "replicate") if sigma else images


def _jpeg(quality: float, images: Tensor, draws: Draws) -> Tensor:
    files = [encode(levels, "JPEG", quality=int(quality)) for levels in to_levels(images).cpu()]
    return from_levels(torch.stack([decode(file, "JPEG") for file in files])).to(images)


def _bits(depth: float, images: Tensor, draws: Draws) -> Tensor:
    return (images * (2**depth - 1)).round() / (2**depth - 1)


def _resize_pad(rate: float, images: Tensor, draws: Draws) -> Tensor:
    return ResizePad(rate)(images, draws)


#: Each kind's function, the range of its strength, and whether that is a whole number.
_KINDS = {
    "noise": (_noise, 0, 1, False),
    "blur": (_blur, 0, 50, False),
    "jpeg": (_jpeg, 1, 100, True),
    "bits": (_bits, 1, 8, True),
    "resize_pad": (_resize_pad, 1, 4, False),
}


@dataclass
class Filter:
    name: str
    apply: Callable[[Tensor, Draws], Tensor]
    digest: str | None = None

    def __call__(self, images: Tensor, draws: Draws) -> Tensor:
        filtered = self.apply(images, draws)
        if not filtered.isfinite().all():
            raise RunError(f"{self.name} returned a NaN or an infinity.")
        return quantise(filtered)


def load_filter(given: str | nn.Module) -> Filter:
    """From `kind:strength`, from `package.module:name` of a module or its class, or from a module."""
    if isinstance(given, nn.Module):
        return _own(type(given).__name__, given)
    kind, _, strength = given.partition(":")
    if kind.lower() not in _KINDS:
        return _own(given, _imported(given))
    function, low, high, whole = _KINDS[kind.lower()]
    try:
        value = number(strength)
    except ValueError:
        value = math.nan
    if not low <= value <= high or (whole and value % 1):
        raise InputError(f"'{given}' needs a {'whole ' * whole}number from {low} to {high}, as in {kind}:{high}.")
    return Filter(given, partial(function, value))


def _imported(path: str) -> nn.Module:
    try:
        found = pkgutil.resolve_name(path)
        module = found if isinstance(found, nn.Module) else found()
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise InputError(
            f"'{path}' is neither {', '.join(_KINDS)} nor a module that can be imported ({first_line(error)})."
            + suggest(path.partition(":")[0], _KINDS)
        ) from error
    if not isinstance(module, nn.Module):
        raise InputError(f"'{path}' must give an nn.Module, not {type(module).__name__}.")
    return module


def _own(name: str, module: nn.Module) -> Filter:
    module = frozen_copy(module)

    def apply(images: Tensor, draws: Draws) -> Tensor:
        module.to(images.device)
        filtered = []
        # One image at a time under its own seed, so that a random defence does not depend on the batch.
        with torch.random.fork_rng([images.device] if images.is_cuda else []):
            for image, key in zip(images, draws.keys.tolist(), strict=True):
                torch.manual_seed(key)
                filtered.append(module(image[None].clone()))
        return torch.cat(filtered)

    return Filter(name, apply, weights_digest(module, repr(module)))
