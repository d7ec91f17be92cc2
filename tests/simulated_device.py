"""An accelerator that is simulated on the CPU, to find device bugs and to count what would stall a GPU.

    with simulated(), counted() as ledger:
        attack(images.to(DEVICE), labels.to(DEVICE))
    ledger.total("sync"), ledger.sites("upload")

Tensors on `DEVICE` keep their values in a CPU tensor. As on CUDA, they refuse CPU operands other than scalars and
indices, `.numpy()`, and oneDNN's operators. They are neither `is_cpu` nor `is_cuda`. Apart from the division by a
number and one faulty pool, the arithmetic is the CPU's, so this shows nothing about cuDNN, TF32, atomics or time.

Give it a process of its own, as `pytest -p tests.simulated_device` does: importing it takes torch's one PrivateUse1
slot for good, and must come before the first backward pass, at which autograd counts the devices.
"""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

aten = torch.ops.aten


class _Backend(_DummyBackendModule):
    def get_amp_supported_dtype(self) -> list[torch.dtype]:
        return [torch.float16, torch.bfloat16]

    def get_rng_state(self, device: object = None) -> Tensor:
        return torch.get_rng_state()

    def set_rng_state(self, state: Tensor, device: object = None) -> None:
        torch.set_rng_state(state)


_setup_privateuseone_for_python_backend("sim", _Backend())
DEVICE = torch.device("sim", 0)

_ALLOCATIONS = {aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty, aten.new_empty_strided}
_NO_KERNEL = _ALLOCATIONS | {aten._unsafe_view}
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
#: Their result, or its shape, has to reach the host.
_READS = {aten._local_scalar_dense, aten.equal, aten.nonzero, aten.masked_select, aten._linalg_check_errors}
#: Their CUDA kernels add with atomics, so `torch.use_deterministic_algorithms` may refuse them.
_UNORDERED = {
    aten.grid_sampler_2d_backward,
    aten.upsample_bilinear2d_backward,
    aten._upsample_bilinear2d_aa_backward,
    aten.upsample_bicubic2d_backward,
    aten._adaptive_avg_pool2d_backward,
    aten.reflection_pad2d_backward,
    aten.replication_pad2d_backward,
}


class Ledger:
    """Counts by kind, by the innermost line of `package` that caused them, and by operator.

    The kinds are 'kernel' (an operator that is no view or allocation, so at least one launch), 'sync' (the host reads
    from the device), 'upload' (a copy from pageable memory, after which CUDA also waits for the stream), 'unordered'
    (see `_UNORDERED`) and 'faulty' (the backward pass of a padded channels-last average pool, which CUDA got wrong
    until pytorch#188345). A backward operator counts for the line of its forward one.
    """

    def __init__(self, package: str) -> None:
        self.package = f"/{package}/"
        self.counts: Counter[tuple[str, str, str]] = Counter()
        self._node_sites: dict[int, str] = {}

    def total(self, kind: str) -> int:
        return self.sites(kind).total()

    def sites(self, kind: str) -> Counter[str]:
        found: Counter[str] = Counter()
        for (each, site, _), count in self.counts.items():
            if each == kind:
                found[site] += count
        return found

    def site(self) -> str:
        frame: Any = sys._getframe()
        while frame and self.package not in frame.f_code.co_filename:
            frame = frame.f_back
        if frame:
            site = f"{frame.f_code.co_filename.rpartition(self.package)[2]}:{frame.f_lineno}"
            self._node_sites.setdefault(torch.autograd._get_sequence_nr() - 1, site)
            return site
        node = torch._C._current_autograd_node()  # as on CUDA, the backward pass has a thread of its own
        return self._node_sites.get(node._sequence_nr(), "backward") if node else "elsewhere"


_ledgers: list[Ledger] = []


def _count(kinds: list[str], name: str) -> None:
    for ledger in _ledgers:
        site = ledger.site()
        ledger.counts.update((kind, site, name) for kind in kinds)


class DeviceTensor(Tensor):
    host: Tensor
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(cls, host: Tensor) -> "DeviceTensor":
        tensor = Tensor._make_wrapper_subclass(
            cls, host.shape, host.stride(), host.storage_offset(), dtype=host.dtype, device=DEVICE
        )
        tensor.host = host
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator: Any, types: Any, args: Any = (), options: Any = None) -> Any:
        return _run(operator, args, options or {})

    # With these two, Module.to swaps a parameter whole. Assigning to its .data would leave `host` behind.
    def __tensor_flatten__(self) -> tuple[list[str], None]:
        return ["host"], None

    @staticmethod
    def __tensor_unflatten__(inner: dict[str, Tensor], *_: object) -> "DeviceTensor":
        return DeviceTensor(inner["host"])

    def __repr__(self) -> str:  # type: ignore[override]
        return f"DeviceTensor({self.host!r})"

    def __format__(self, spec: str) -> str:
        return format(self.detach().cpu(), spec)

    def tolist(self) -> Any:
        return self.detach().cpu().tolist()

    def numpy(self, *, force: bool = False) -> Any:
        if not force:
            raise TypeError(f"can't convert {DEVICE} device type tensor to numpy. Use Tensor.cpu() first.")
        return self.detach().cpu().numpy()


def _is_simulated(value: object) -> bool:
    return isinstance(value, DeviceTensor) or (isinstance(value, torch.device) and value.type == DEVICE.type)


def _on_host(value: Any) -> Any:
    if not _is_simulated(value):
        return value
    return value.host if isinstance(value, DeviceTensor) else torch.device("cpu")


def _costs(operator: Any, args: Any, options: dict[str, Any]) -> list[str]:
    """What CUDA would do for this call, or the error that it would raise."""
    packet = operator.overloadpacket
    if operator.namespace == "mkldnn":
        raise NotImplementedError(f"{operator} runs only on the CPU.")
    if packet in (aten._to_copy, aten.copy_):
        source, target = (args[1], args[0]) if packet is aten.copy_ else (args[0], options.get("device") or args[0])
        return ["upload" if not _is_simulated(source) else "kernel" if _is_simulated(target) else "sync"]
    if packet in _NO_KERNEL or operator.is_view or torch.Tag.inplace_view in operator.tags:
        return []
    if packet in _READS:
        return ["sync"]
    if packet is aten.avg_pool2d_backward and _is_faulty_pool(args):
        return ["kernel", "faulty"]
    operands, costs = [*args, *options.values()], ["kernel"] + ["unordered"] * (packet in _UNORDERED)
    if packet in _INDEXING and _is_simulated(args[0]):
        indices = [index for index in operands.pop(1) if index is not None]
        costs += ["upload" for index in indices if not _is_simulated(index)]
        costs += ["sync" for index in indices if _is_simulated(index) and index.dtype == torch.bool]
    strangers = [each for each in tree_leaves(operands) if isinstance(each, Tensor) and not _is_simulated(each)]
    written = args[0] if operator._schema.is_mutable else None
    if any(each.ndim or each is written for each in strangers) and not packet.__name__.endswith("_like"):
        raise RuntimeError(f"Expected all tensors to be on the same device, but {operator} got {DEVICE} and cpu.")
    if (generator := options.get("generator")) and generator.device.type == "cpu":
        raise RuntimeError(f"Expected a '{DEVICE.type}' device type for generator but found 'cpu'")
    return costs


def _compute(operator: Any, args: Any, options: dict[str, Any]) -> Any:
    # CUDA divides by a number by multiplying with its reciprocal, so x / 255 is not always the CPU's x / 255.
    if operator is aten.div.Tensor and isinstance(args[1], int | float) and args[0].dtype == torch.float32:
        return args[0] * torch.tensor(args[1], dtype=torch.float32).reciprocal()
    # Such a pool's gradient came out wrong on CUDA, and comes out wrong here.
    if operator is aten.avg_pool2d_backward.default and _is_faulty_pool(args):
        return operator(*args, **options).roll(1, 2)
    return operator(*args, **options)


def _is_faulty_pool(args: Any) -> bool:
    return any(args[4]) and args[1].stride(1) == 1 < args[1].shape[1]


def _run(operator: Any, args: Any, options: dict[str, Any]) -> Any:
    leaves = tree_leaves((args, options))
    if not any(map(_is_simulated, leaves)):
        return operator(*args, **options)
    if torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), "CompositeImplicitAutograd"):
        with _Dispatch():  # inference mode hands these over whole
            return operator._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **options)
    _count(_costs(operator, args, options), operator.overloadpacket.__name__)
    result = _compute(operator, tree_map(_on_host, args), tree_map(_on_host, options))
    if torch.Tag.inplace_view in operator.tags:
        with torch._C._DisableTorchDispatch(), torch._C._IncludeDispatchKeyGuard(torch._C.DispatchKey.Meta):
            args[0].as_strided_(result.shape, result.stride(), result.storage_offset())
    if options.get("device") and not _is_simulated(options["device"]):
        return result
    given = {id(_on_host(leaf)): leaf for leaf in leaves if isinstance(leaf, Tensor) and operator._schema.is_mutable}
    with torch.inference_mode(args[0].is_inference() if operator.is_view else torch.is_inference_mode_enabled()):
        return tree_map_only(Tensor, lambda host: given[id(host)] if id(host) in given else DeviceTensor(host), result)


class _Dispatch(TorchDispatchMode):
    """Catches the calls that name the device and have no operand on it."""

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), options: Any = None) -> Any:
        return _run(operator, args, options or {})


# torch.tensor(..., device=...) and new_tensor pass by Python dispatch, and need these two of a real back end.
def _empty_strided(size: Any, stride: Any, dtype: torch.dtype | None = None, **_: object) -> Tensor:
    return DeviceTensor(torch.empty_strided(size, stride, dtype=dtype))


def _copy_from(source: Tensor, target: Tensor, non_blocking: bool = False) -> Tensor:
    _count(_costs(aten.copy_.default, (target, source), {}), "tensor")
    _on_host(target).copy_(_on_host(source))
    return target


_library = torch.library.Library("aten", "IMPL", "PrivateUse1")
_library.impl("empty_strided", _empty_strided)
_library.impl("_copy_from", _copy_from)


def simulated() -> TorchDispatchMode:
    """Inside this block `DEVICE` works."""
    return _Dispatch()


@contextmanager
def counted(package: str = "lit_adv") -> Iterator[Ledger]:
    _ledgers.append(ledger := Ledger(package))
    try:
        yield ledger
    finally:
        _ledgers.pop()


class _Accelerator(CPUAccelerator):
    def setup_device(self, device: torch.device) -> None:
        pass


def strategy() -> SingleDeviceStrategy:
    """For `Trainer(strategy=strategy())`."""
    return SingleDeviceStrategy(DEVICE, accelerator=_Accelerator())
