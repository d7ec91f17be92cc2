"""From whatever a network returns to one row of logits, or one class, per image."""

import reprlib
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from lit_adv.core.errors import InputError, ModelError, RunError, is_out_of_memory
from lit_adv.models.graph import graph_depths
from lit_adv.models.modules import Network

#: What a network's numbers are. 'features' marks a backbone without a head.
Output = Literal["logits", "probabilities", "classes", "features"]

_SQUASHES = {F.softmax, torch.softmax, Tensor.softmax, torch.sigmoid, Tensor.sigmoid}
_RESHAPES = ("View", "Squeeze", "Unsqueeze", "Select", "Slice", "Reshape", "Clone", "ToCopy")
_LINEAR = ("Addmm", "Mm", "Mv", "Convolution", "Linear")


class _LastSquash(TorchFunctionMode):
    """Notes what went into the last softmax or sigmoid. A saturated one would lose it, and its gradient."""

    logits: Tensor | None = None
    result: Tensor | None = None

    def __torch_function__(
        self,
        function: Callable[..., Tensor],
        types: object,
        args: tuple[Tensor, ...] = (),
        options: dict[str, object] | None = None,
    ) -> Tensor:
        result = function(*args, **options or {})
        if function in _SQUASHES and args:
            # A copy, because the network may go on to change its result in place.
            self.logits, self.result = args[0], result.detach().clone()
        return result

    def gave(self, output: Tensor) -> bool:
        return self.result is not None and torch.equal(self.result.flatten(), output.flatten())


@dataclass(frozen=True)
class Reading:
    """How to read one network's output."""

    name: str
    kind: Output
    #: Which part holds the scores, if the network returns several.
    part: int | str | None
    #: The numbers per image, as the network gives them.
    width: int
    offset: int
    #: Whether the probabilities come straight from a softmax or sigmoid whose input we can see.
    unsquash: bool

    @property
    def classes(self) -> int | None:
        return None if self.kind == "classes" else max(2, self.width - self.offset)

    def __call__(self, network: Network, inputs: Tensor) -> Tensor:
        """Logits of N×K, or N classes if the network gives no more."""
        with _LastSquash() if self.unsquash else nullcontext() as squash:
            try:
                returned = network(inputs)
            except Exception as error:
                if isinstance(error, InputError | RunError) or is_out_of_memory(error):
                    raise
                raise ModelError.of(self.name, error) from error
            output = _parts(returned).get(self.part)
        if output is None:
            raise ModelError(f"{self.name} returned {reprlib.repr(returned)} in place of its {self.kind}.")
        return self.read(output, squash, inputs)

    def read(self, output: Tensor, squash: _LastSquash | None, inputs: Tensor) -> Tensor:
        if output.numel() != len(inputs) * self.width:
            raise InputError(f"{self.name} returned {tuple(output.shape)} for a batch of {len(inputs)} images.")
        if self.kind == "classes":
            return output.reshape(-1).to(inputs.device)
        # A gradient pass relies on the probe. A score does not, in case the network treats some images otherwise.
        logits = squash.logits if self.unsquash and squash and (output.requires_grad or squash.gave(output)) else None
        rows = (output if logits is None else logits).reshape(len(inputs), -1)
        rows = rows.to(inputs.device, torch.promote_types(rows.dtype, torch.float32))
        if self.kind == "probabilities" and logits is None:
            rows = self._log_odds(rows)
        return torch.cat([-rows, rows], 1) / 2 if self.width == 1 else rows[:, self.offset :]

    def _log_odds(self, rows: Tensor) -> Tensor:
        if ((rows < 0) | (rows > 1 + 1e-3)).any():
            raise InputError(
                f"{self.name} seemed to give probabilities, but has now left [0, 1]. Say what it gives with "
                "':output=logits' or ':output=classes' (in Python, Classifier(model, output='logits'))."
            )
        tiny = torch.finfo(torch.float32).tiny
        return rows.clamp(min=tiny).log() - ((1 - rows).clamp(min=tiny).log() if self.width == 1 else 0)


def find_reading(
    name: str, network: Network, probe: Tensor, kind: Output | None, offset: int | None
) -> tuple[Reading, Tensor]:
    """Work out from a few inputs what the network returns, as far as `kind` does not say, and read that output."""
    with _LastSquash() as squash:
        parts = {key: each for key, each in _parts(network(probe)).items() if _is_rows(each, len(probe))}
    if not parts:
        raise InputError(f"{name} is not a classifier: it must return one row of scores, or one class, per image.")
    part = next(iter(parts)) if len(parts) == 1 else _choose_part(name, network, probe, parts)
    rows = parts[part].reshape(len(probe), -1)
    width = rows.shape[1]
    unsquash = squash.gave(rows)
    if kind is None:
        kind = "probabilities" if unsquash else _kind(rows)
        if kind == "probabilities" and width == 1 and not unsquash and _ends_linear(network, probe, part):
            kind = "logits"
    if kind == "classes" and width > 1:
        raise InputError(f"{name} must return one class per image, not {width}.")
    if width == 1001 and offset is None and kind != "features":
        raise InputError(
            f"{name} has 1001 outputs. If the first is a background class, declare it with "
            f"'{name}:offset=1' (in Python, Classifier(module, offset=1)); if not, with offset=0."
        )
    if offset and width < 2 + offset:
        raise InputError(f"{name} has {width} outputs, so an offset of {offset} leaves fewer than two classes.")
    reading = Reading(name, kind, part, width, offset or 0, unsquash and kind == "probabilities")
    return reading, reading.read(parts[part], squash, probe)


def _parts(output: object) -> dict[int | str | None, Tensor]:
    if hasattr(output, "_asdict"):
        output = output._asdict()
    if isinstance(output, Mapping):
        return {key: torch.as_tensor(each) for key, each in output.items() if isinstance(each, Tensor | np.ndarray)}
    if isinstance(output, tuple | list) and any(getattr(each, "ndim", 0) > 1 for each in output):
        return _parts(dict(enumerate(output)))
    try:
        return {None: output if isinstance(output, Tensor) else torch.tensor(np.array(output))}
    except (TypeError, ValueError):
        return {}


def _is_rows(output: Tensor, count: int) -> bool:
    return output.ndim > 0 and len(output) == count and all(side == 1 for side in output.shape[2:])


def _kind(rows: Tensor) -> Output:
    if not rows.is_floating_point() and rows.shape[1] == 1:
        return "classes"
    within = bool(((rows >= 0) & (rows <= 1)).all())
    return "probabilities" if within and (rows.shape[1] == 1 or (rows.sum(1) - 1).abs().max() < 0.02) else "logits"


def _traced(network: Network, probe: Tensor) -> dict[int | str | None, Tensor]:
    try:
        with torch.enable_grad():
            return _parts(network(probe.detach().requires_grad_().clone()))
    except RuntimeError:  # a network that leaves torch refuses inputs with a gradient
        return {}


def _choose_part(name: str, network: Network, probe: Tensor, parts: dict[int | str | None, Tensor]) -> int | str | None:
    """The part named 'logits', or else the one that is computed from all the others, as logits are from features."""
    if "logits" in parts:
        return "logits"
    traced = {key: each for key, each in _traced(network, probe).items() if key in parts and each.grad_fn}
    for key, output in traced.items():
        behind = graph_depths([output])
        if all(other.grad_fn in behind for other in traced.values()):
            return key
    shapes = ", ".join(f"N×{each[0].numel()}" for each in parts.values())
    raise InputError(
        f"{name} returns {len(parts)} things that could be its logits ({shapes}). "
        "Wrap it so that it returns the logits alone, or under the key 'logits'."
    )


def _ends_linear(network: Network, probe: Tensor, part: int | str | None) -> bool:
    """A single raw logit may happen to lie in [0, 1], but no probability comes straight out of a linear layer."""
    output = _traced(network, probe).get(part)
    node = None if output is None else output.grad_fn
    while node and node.name().startswith(_RESHAPES):
        node = node.next_functions[0][0]
    return bool(node and node.name().startswith(_LINEAR))
