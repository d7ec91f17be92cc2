"""The one way to a faster network: try each rewrite, keep the first that matches, and else run the original."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from lit_adv.models.anatomy import Anatomy
from lit_adv.models.backends import cpu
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
        # At full precision first, where a wrong copy cannot pass for rounding.
        if agrees(wide := replace(original, network=network, dtype=probe.dtype), probe[1:]):
            for dtype in dtypes:
                for candidate in _candidates(wide, anatomy, dtype):
                    if agrees(candidate, probe):
                        return candidate
    return original


def _candidates(wide: Backend, anatomy: Anatomy, dtype: torch.dtype) -> Iterator[Backend]:
    assert isinstance(wide.network, nn.Module)
    network = replica(wide.network).to(dtype)
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            layer.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    fast = replace(wide, network=network, dtype=dtype, layout=torch.channels_last)
    if wide.device.type == "cpu":
        cpu.use_fast_convolutions(network)
        attention = (MatrixAttention,) if anatomy.has_attention and dtype == torch.bfloat16 else ()
        fast = replace(fast, modes=attention + _linears(anatomy.has_token_linears and dtype == torch.float32))
    yield fast
    yield replace(wide, network=replica(wide.network).to(dtype), dtype=dtype)


def _linears(wanted: bool) -> tuple[type[cpu.OneDnnLinears], ...]:
    return (cpu.OneDnnLinears,) if wanted and cpu.uses_onednn() else ()


def prepare_scoring(original: Backend, probe: Tensor, expected: Tensor) -> Backend:
    """The original itself, which a CPU runs faster on channels-last inputs. `expected` is its output for `probe`."""
    if original.device.type != "cpu" or not isinstance(original.network, nn.Module):
        return original
    fast = replace(original, layout=torch.channels_last, modes=_linears(original.dtype == torch.float32))
    return fast if matches(fast.run, probe, [expected[-1]], torch.float64, backward=False) else original
