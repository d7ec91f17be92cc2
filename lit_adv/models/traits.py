"""What a network offers and how it behaves, found out by running it."""

from dataclasses import dataclass
from enum import Enum, IntEnum, auto

import numpy as np
import torch
from torch import Tensor

from lit_adv.core.errors import InputError, ModelError, RunError, first_line, is_out_of_memory
from lit_adv.core.host import seeded
from lit_adv.models.backends.check import trace
from lit_adv.models.backends.plain import Backend
from lit_adv.models.backends.prepare import prepare_scoring
from lit_adv.models.loan import Loan
from lit_adv.models.outputs import Output, find_reading


class Offer(IntEnum):
    """What a model gives, or an attack needs. Each includes those before it."""

    PREDICTIONS = auto()
    SCORES = auto()
    GRADIENTS = auto()
    FEATURES = auto()


class Randomness(Enum):
    NONE = auto()
    #: It draws from the global generators of torch, NumPy or Python.
    SEEDED = auto()
    #: It has a generator of its own, or runs in another process.
    UNSEEDED = auto()


@dataclass(frozen=True)
class Traits:
    plain: Backend
    scoring: Backend
    randomness: Randomness
    input_shape: torch.Size


def find_traits(name: str, loan: Loan, probe: Tensor, output: Output | None, offset: int | None) -> Traits:
    network, device, dtype = loan.placed(probe.device)
    try:
        with seeded(0, device):
            reading, first = find_reading(name, network, probe.to(device, dtype, copy=True), output, offset)
    except (RuntimeError, AssertionError, ValueError, TypeError, IndexError) as error:
        if isinstance(error, InputError | RunError) or is_out_of_memory(error):
            raise
        channels, height, width = probe.shape[1:]
        kind = "a greyscale" if channels == 1 else "an RGB"
        raise InputError(f"{name} fails on {kind} image of {width}×{height}: {first_line(error)}") from error
    except Exception as error:
        raise ModelError.of(name, error) from error
    plain = Backend(network, device, dtype, reading)
    first = first.to(probe.device, probe.dtype if first.is_floating_point() else torch.long)
    # A copy that matches has also shown that a second pass repeats the first.
    with seeded(1, device):
        scoring = plain if reading.kind == "classes" else prepare_scoring(plain, probe, first)
    randomness = _randomness(plain, probe, first) if scoring is plain else Randomness.NONE
    return Traits(plain, scoring, randomness, probe.shape[1:])


def _randomness(plain: Backend, probe: Tensor, first: Tensor) -> Randomness:
    def run(seed: int) -> tuple[Tensor, bool]:
        with seeded(seed, plain.device):
            before = _generator_states(plain.device)
            return plain.run(probe.clone())[0].double(), _generator_states(plain.device) != before

    def repeats(outputs: Tensor) -> bool:
        # Not bit for bit, because a GPU's sums may come in another order.
        return not (outputs - first).abs().max() > 1e-4 * first.abs().max()

    other, drew = run(1)
    # A class can stay the same on a few images though the scores behind it move.
    if repeats(other) and not (drew and plain.reading.kind == "classes"):
        return Randomness.NONE
    return Randomness.SEEDED if repeats(run(0)[0]) else Randomness.UNSEEDED


def _generator_states(device: torch.device) -> tuple[bytes, str]:
    state = torch.cuda.get_rng_state(device) if device.type == "cuda" else torch.get_rng_state()
    return state.numpy().tobytes(), repr(np.random.get_state()[2:])  # type: ignore[index]


def has_gradient(plain: Backend, inputs: Tensor) -> bool:
    """False for rounding, `detach`, `no_grad`, a step in NumPy, and an operator without a derivative."""
    for row in inputs.split(1):
        try:
            if trace(plain.run, row, backward=True)[-1].any():
                return True
        # The network has run without a gradient, so any error of its own is a refusal of one.
        except RuntimeError as error:
            if is_out_of_memory(error) or (isinstance(error, RunError) and not isinstance(error, ModelError)):
                raise
            return False
    return False
