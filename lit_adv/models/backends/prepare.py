"""The one way to a faster network: try each rewrite, keep the first that matches, and else run the original."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from lit_adv.models.anatomy import Anatomy
from lit_adv.models.backends import cpu, cuda
from lit_adv.models.backends.attention import MatrixAttention
from lit_adv.models.backends.check import matches, trace
from lit_adv.models.backends.folding import fold_batch_norms
from lit_adv.models.backends.plain import Backend
from lit_adv.models.modules import replica


def prepare(
    original: Backend, anatomy: Anatomy, probe: Tensor, dtypes: Sequence[torch.dtype], taps: Sequence[str]
) -> Backend:
    """The fastest copy for gradient passes, in the first of `dtypes` that keeps the original's gradient.

    `probe` holds two inputs, because a view that merges the batch with the channels fails only from two on.
    """
    if original.device.type != "cpu":
        # For the original too, whose weights its owner may keep channels-last.
        original = replace(original, modes=original.modes + cuda.pool_modes(original.device))
    if not isinstance(original.network, nn.Module):
        return original
    expected = trace(partial(original.run, layers=taps), probe[1:], backward=True)

    def agrees(candidate: Backend, inputs: Tensor) -> bool:
        coarsest = min(candidate.dtype, original.dtype, key=lambda dtype: dtype.itemsize)
        return matches(partial(candidate.run, layers=taps), inputs, expected, coarsest)

    pairs = {convolution: norm for convolution, norm in anatomy.foldable.items() if convolution not in taps}
    for folded in (pairs, {}) if pairs else ({},):
        network = replica(original.network).to(probe.dtype)
        fold_batch_norms(network, folded)
        for layout in (torch.channels_last, torch.contiguous_format):
            # At full precision first, where a wrong copy cannot pass for rounding.
            if agrees(wide := _copy(original, network, anatomy, layout, probe.dtype), probe):
                for dtype in dtypes:
                    if dtype == wide.dtype:
                        return wide
                    if agrees(narrow := _copy(original, network, anatomy, layout, dtype), probe[1:]):
                        return narrow
    return original


def _copy(
    original: Backend, folded: nn.Module, anatomy: Anatomy, layout: torch.memory_format, dtype: torch.dtype
) -> Backend:
    network = replica(folded).to(dtype)
    backend = replace(original, network=network, dtype=dtype, layout=layout)
    if layout != torch.channels_last:
        return backend
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            layer.to(memory_format=layout)  # type: ignore[call-overload]
    if original.device.type != "cpu":
        return backend
    cpu.use_fast_convolutions(network)
    attention = (MatrixAttention,) if anatomy.has_attention and dtype == torch.bfloat16 else ()
    return replace(backend, modes=attention + _linears(anatomy.has_token_linears and dtype == torch.float32))


def _linears(wanted: bool) -> tuple[type[cpu.OneDnnLinears], ...]:
    return (cpu.OneDnnLinears,) if wanted and cpu.uses_onednn() else ()


def prepare_scoring(original: Backend, probe: Tensor, expected: Tensor) -> Backend:
    """The original itself, which a CPU runs faster on channels-last inputs. `expected` is its output for `probe`."""
    if original.device.type != "cpu" or not isinstance(original.network, nn.Module):
        return original
    fast = replace(original, layout=torch.channels_last, modes=_linears(original.dtype == torch.float32))
    return fast if matches(fast.run, probe, [expected[-1]], torch.float64, backward=False) else original
