"""Corruptions and defences: what happens to an image on its way to the target."""

import inspect
import io
import math
import pkgutil
from collections.abc import Callable
from functools import partial

import torch
from kornia.filters import gaussian_blur2d
from PIL import Image
from torch import Tensor, nn
from torchvision.transforms.functional import pil_to_tensor, to_pil_image

from lit_adv.core.draws import Draws
from lit_adv.core.errors import InputError, RunError, first_line, is_out_of_memory, suggest
from lit_adv.core.geometry import resize_pad
from lit_adv.core.host import seeded
from lit_adv.core.pixels import from_levels, probe_images, quantise, straight_through, to_levels
from lit_adv.core.settings import number
from lit_adv.models.loan import Loan
from lit_adv.models.modules import Network
from lit_adv.models.precision import neutral_modes


def _noise(sigma: float, images: Tensor, draws: Draws) -> Tensor:
    return images + sigma * draws.normal(*images.shape[1:])


def _blur(sigma: float, images: Tensor, draws: Draws) -> Tensor:
    return gaussian_blur2d(images, 2 * math.ceil(3 * sigma) + 1, (sigma, sigma), "replicate") if sigma else images


def _jpeg(quality: float, images: Tensor, draws: Draws) -> Tensor:
    decoded = []
    for levels in to_levels(images).cpu():
        to_pil_image(levels).save(file := io.BytesIO(), "JPEG", quality=int(quality))
        decoded.append(pil_to_tensor(Image.open(file)))
    return from_levels(torch.stack(decoded)).to(images)


def _bits(depth: float, images: Tensor, draws: Draws) -> Tensor:
    return (images * (2**depth - 1)).round() / (2**depth - 1)


def _resize_pad(rate: float, images: Tensor, draws: Draws) -> Tensor:
    return resize_pad(images, rate, draws)


#: Each kind's function, the range of its strength, and whether that is a whole number.
_KINDS = {
    "noise": (_noise, 0, 1, False),
    "blur": (_blur, 0, 50, False),
    "jpeg": (_jpeg, 1, 100, True),
    "bits": (_bits, 1, 8, True),
    "resize_pad": (_resize_pad, 1, 4, False),
}


class Filter:
    """Maps images in [0, 1] to 8-bit images. Where it has no gradient, the gradient passes straight through it."""

    #: The user's own module or function, if it is one.
    network: Network | None = None

    def __init__(self, name: str, apply: Callable[[Tensor, Draws], Tensor]) -> None:
        self.name = name
        self.apply = apply
        self._facts: dict[object, bool] = {}

    @staticmethod
    def draws_for(clean: Tensor) -> Draws:
        """From the clean image, so that it and every attack on it meet the same noise."""
        return Draws.for_images(clean, 0).at("filter")

    def as_setting(self) -> str:
        return self.name

    def __call__(self, images: Tensor, draws: Draws) -> Tensor:
        traced = images.requires_grad and torch.is_grad_enabled()
        smooth = traced and self.has_gradient(images)
        filtered = self.apply(images if smooth else images.detach(), draws)
        if traced:
            return straight_through(quantise(filtered), filtered if smooth else images)
        if not filtered.isfinite().all():
            raise RunError(f"{self.name} returned a NaN or an infinity.")
        return quantise(filtered)

    def is_random(self, images: Tensor) -> bool:
        def differs(probe: Tensor) -> bool:
            first, *others = (self.apply(probe, Draws.for_images(probe, seed)) for seed in range(8))
            return not all(torch.equal(first, other) for other in others)

        return self._fact("random", images, differs)

    def has_gradient(self, images: Tensor) -> bool:
        def reaches(probe: Tensor) -> bool:
            try:
                with torch.enable_grad():
                    filtered = self.apply(probe.requires_grad_(), self.draws_for(probe))
                    return bool(torch.autograd.grad(filtered, probe, filtered.detach())[0].any())
            except RuntimeError as error:
                if is_out_of_memory(error):
                    raise
                return False

        return self._fact("gradient", images, reaches)

    def _fact(self, name: str, images: Tensor, find: Callable[[Tensor], bool]) -> bool:
        if (key := (name, images.shape[1:])) not in self._facts:
            with neutral_modes(images.device):
                self._facts[key] = find(probe_images(images.shape[1:], images.device).to(images.dtype))
        return self._facts[key]


class OwnFilter(Filter):
    """A user's module or function."""

    def __init__(self, name: str, network: Network) -> None:
        super().__init__(name, self._apply)
        self.network = network
        self._loan = Loan(network)

    def _apply(self, images: Tensor, draws: Draws) -> Tensor:
        filtered = []
        with self._loan.open():
            network, device, dtype = self._loan.placed(images.device)
            # One image at a time under its own seed, so that a random defence does not depend on the batch.
            for image, seed in zip(images.to(device, dtype), draws.integers(2**23).tolist(), strict=True):
                with seeded(seed, device):
                    filtered.append(torch.as_tensor(network(image[None].clone())))
        return torch.cat(filtered).to(images)


def load_filter(given: str | Network | Filter) -> Filter:
    """From `kind:strength`, from `package.module:name` of a module, its class or a function, or from such an object."""
    if isinstance(given, Filter):
        return given
    if not isinstance(given, str):
        return OwnFilter(getattr(given, "__name__", type(given).__name__), given)
    kind, _, strength = given.partition(":")
    if kind.lower() not in _KINDS:
        return OwnFilter(given, _imported(given))
    function, low, high, whole = _KINDS[kind.lower()]
    try:
        value = number(strength)
    except ValueError:
        value = math.nan
    if not low <= value <= high or (whole and value % 1):
        raise InputError(f"'{given}' needs a {'whole ' * whole}number from {low} to {high}, as in {kind}:{high}.")
    return Filter(given, partial(function, value))


def _imported(path: str) -> Network:
    try:
        found = pkgutil.resolve_name(path)
        module = found if isinstance(found, nn.Module) or _takes_images(found) else found()
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise InputError(
            f"'{path}' is neither {', '.join(_KINDS)} nor a module that can be imported ({first_line(error)})."
            + suggest(path.partition(":")[0], _KINDS)
        ) from error
    if not callable(module):
        raise InputError(f"'{path}' must give an nn.Module or a function, not {type(module).__name__}.")
    return module


def _takes_images(found: object) -> bool:
    """A function with a required argument is the filter itself, and one without makes it."""
    parameters = inspect.signature(found).parameters.values() if inspect.isfunction(found) else ()
    return any(each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD for each in parameters)
