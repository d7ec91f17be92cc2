"""No faster copy is used until its outputs and its gradient have matched the original's, on the same device."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

#: The largest error of the outputs and of the gradient, each over the original's norm. A gradient differs more,
#: because rounding flips the ReLUs that are near zero: in bf16, by 0.6 of its norm in Inception-v3.
_TOLERANCES = {8: (1e-4, 0.02), 4: (1e-3, 0.03), 2: (0.15, 0.85)}

#: From inputs to some features and then the logits or the image.
Pass = Callable[[Tensor], Sequence[Tensor]]


def trace(run: Pass, inputs: Tensor, backward: bool) -> list[Tensor]:
    """The last input's outputs and then, with `backward`, the gradient of a fixed mix of its last output."""
    inputs = inputs.detach().requires_grad_(backward)
    with torch.set_grad_enabled(backward):
        outputs = [output[-1] for output in run(inputs.clone())]
        if backward:
            mix = torch.randn(outputs[-1].shape, generator=torch.Generator().manual_seed(0)).to(outputs[-1])
            outputs.append(torch.autograd.grad(outputs[-1], inputs, mix)[0][-1])
    return [output.detach() for output in outputs]


def matches(run: Pass, inputs: Tensor, expected: Sequence[Tensor], dtype: torch.dtype, backward: bool = True) -> bool:
    """Whether `run` gives the `expected` trace, within the rounding of `dtype`."""
    try:
        found = trace(run, inputs, backward)
    except torch.OutOfMemoryError:
        raise
    # A user's forward may refuse a copy with any error. A real fault is met again on the plain path.
    except Exception:
        return False
    of_outputs, of_gradient = _TOLERANCES[dtype.itemsize]
    bounds = [of_outputs] * (len(expected) - backward) + [of_gradient] * backward
    return len(found) == len(expected) and all(map(_close, found, expected, bounds))


def _close(found: Tensor, expected: Tensor, bound: float) -> bool:
    # About the mean, because an offset that all logits share would hide the errors between them.
    scale = (expected - expected.mean()).norm()
    return found.shape == expected.shape and bool((found - expected).norm() <= bound * scale)
