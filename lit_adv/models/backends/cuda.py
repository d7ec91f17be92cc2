"""What a GPU needs: graphs, the size of a pass, and ways around the kernels that are wrong there."""

from collections.abc import Callable, Sequence
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from lit_adv.core.errors import RunError

# What a gradient pass keeps of a 224 px image, per byte of its format. That is ViT-B's; ResNet-50 keeps half.
_BYTES_PER_IMAGE = 37 * 2**20
# A graph holds a pass's memory apart from the eager steps', and the weights and the targets need room too.
_SHARE_OF_MEMORY = 0.4
# At 224 px. More would add no speed, and the widest features would outgrow 32-bit indices.
_MOST_IMAGES = 256
_UNKNOWN_MEMORY = 16 * 2**30


def images_in_gpu_pass(device: torch.device, pixels: int, dtype: torch.dtype, scale: int) -> int:
    """How many images of so many pixels fill the card, where each keeps `scale` times a classifier's activations.

    It goes by the card's whole memory, so that the number does not depend on what else happens to run.
    """
    memory = torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else _UNKNOWN_MEMORY
    fitting = min(_SHARE_OF_MEMORY * memory / (_BYTES_PER_IMAGE * dtype.itemsize * scale), _MOST_IMAGES)
    # Small images keep more than their share, because their networks stride less.
    return 2 ** max(int(fitting * min(224**2 / pixels, 8)).bit_length() - 1, 0)


def check_card(device: torch.device) -> None:
    """Refuse a card that this build of torch has no kernels for, which would fail later and obscurely."""
    if device.type == "cuda" and torch.version.cuda:
        major, minor = torch.cuda.get_device_capability(device)
        built = [int(name.split("_")[1].rstrip("af")) for name in torch.cuda.get_arch_list()]
        if built and 10 * major + minor < min(built):
            raise RunError(
                f"This build of torch has no kernels for the {torch.cuda.get_device_name(device)} (compute capability "
                f"{major}.{minor}). Install one for an older CUDA, such as 12.6, or use --trainer.accelerator cpu."
            )


class Graph:
    """A function without arguments, captured so that one launch runs all of its kernels."""

    def __init__(self, function: Callable[[], Sequence[Tensor]], device: torch.device, beside: "Graph | None") -> None:
        """It shares the memory of the graph `beside`, so its outputs last only until either runs again."""
        self.device = device
        shared = beside if beside and beside.device == device else None
        self._graph = torch.cuda.CUDAGraph()
        self._stream: torch.cuda.Stream = shared._stream if shared else torch.cuda.Stream(device)
        self._stream.wait_stream(torch.cuda.current_stream(device))
        # The outer block restores the caller's stream even if the capture fails.
        with torch.cuda.device(device), torch.cuda.stream(self._stream):
            try:
                function()  # libraries pick their kernels and workspaces on a first run, which cannot be captured
            finally:
                self._stream.synchronize()
            pool = shared._graph.pool() if shared else None
            with torch.cuda.graph(self._graph, pool, self._stream, capture_error_mode="thread_local"):
                self._outputs = function()

    def __call__(self) -> Sequence[Tensor]:
        with torch.cuda.device(self.device):
            self._graph.replay()
        return self._outputs


def miscompiles(function: object, args: Sequence[object]) -> bool:
    """Inductor gets the backward pass of an average pool with `ceil_mode` wrong (pytorch#198119)."""
    return function is torch.ops.aten.avg_pool2d_backward.default and bool(args[5])


class ContiguousPools(TorchFunctionMode):
    """Padded average pools leave the channels-last layout, in which CUDA's backward pass was wrong (pytorch#188344)."""

    def __torch_function__(
        self,
        function: Callable[..., Tensor],
        types: object,
        args: tuple[Tensor, ...] = (),
        options: dict[str, object] | None = None,
    ) -> Tensor:
        options = options or {}
        if function is F.avg_pool2d and args and args[0].ndim == 4 and not args[0].is_contiguous():
            padding = args[3] if len(args) > 3 else options.get("padding", 0)
            if padding not in (0, (0, 0), [0, 0]):
                pooled = function(args[0].contiguous(), *args[1:], **options)
                return pooled.contiguous(memory_format=torch.channels_last)
        return function(*args, **options)


def pool_modes(device: torch.device) -> tuple[type[ContiguousPools], ...]:
    """What a channels-last pass on this device needs for a right gradient."""
    return () if _pools_rightly(device) else (ContiguousPools,)


@cache
def _pools_rightly(device: torch.device) -> bool:
    def gradient(layout: torch.memory_format) -> Tensor:
        ramp = torch.arange(2 * 8 * 7 * 7.0, device=device).view(2, 8, 7, 7).sin()
        with torch.inference_mode(False), torch.enable_grad():
            features = ramp.clone(memory_format=layout).requires_grad_()
            return torch.autograd.grad(F.avg_pool2d(features, 3, 1, 1).square().sum(), features)[0]

    return torch.allclose(gradient(torch.channels_last), gradient(torch.contiguous_format), atol=1e-4)
