"""Reading a checkpoint without running any code that it names."""

import argparse
import codecs
import pickle
import warnings
import zipfile
from collections import OrderedDict
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from safetensors.torch import load_file

from lit_adv.core.errors import InputError, first_line, is_out_of_memory

NEVER_RUN = "Code in a checkpoint is never run; save model.state_dict()."

_REBUILDS = ("tensor", "tensor_v2", "tensor_v3", "parameter", "qtensor")
_BUILDERS = {
    **{f"torch._utils._rebuild_{kind}": getattr(torch._utils, f"_rebuild_{kind}") for kind in _REBUILDS},
    "torch._utils._rebuild_parameter_with_state": lambda data, *_: data,
    "torch._tensor._rebuild_from_type_v2": lambda rebuild, _, arguments, __: rebuild(*arguments),
    "torch.Size": tuple,
    "collections.OrderedDict": OrderedDict,
    "_codecs.encode": lambda text, _: codecs.encode(text, "latin1"),
}


class Inert(dict[object, object]):
    """Stands in for every class and function that a checkpoint names. It only keeps what it is given."""

    arguments: tuple[object, ...] = ()
    state: object = None

    def __new__(cls, *arguments: object, **_: object) -> "Inert":
        return super().__new__(cls)

    def __init__(self, *arguments: object, **_: object) -> None:
        self.arguments = arguments

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)

    def __call__(self, *arguments: object) -> "Inert":
        return Inert(*arguments)

    def __setstate__(self, state: object) -> None:
        self.state = state

    def extend(self, items: list[object]) -> None:
        self.update(enumerate(items, len(self)))

    def as_numbers(self) -> np.ndarray | None:
        """The values, if this stands for a NumPy scalar or a vector of numbers."""
        dtype, data = self.state[2::2] if isinstance(self.state, tuple) and len(self.state) == 5 else (None, None)
        dtype, data = self.arguments if data is None and len(self.arguments) == 2 else (dtype, data)
        code = dtype.arguments[0] if isinstance(dtype, Inert) and dtype.arguments else None
        return np.frombuffer(data, str(code)) if isinstance(data, bytes) and code in ("f4", "f8", "i4", "i8") else None


class _Unpickler(pickle.Unpickler):
    """Builds tensors and plain containers, and imports nothing."""

    def find_class(self, module: str, name: str) -> object:
        if build := _BUILDERS.get(f"{module}.{name}"):
            # A new function each time, because a pickle can set attributes on whatever it is handed.
            return lambda *arguments: build(*arguments)
        constant = vars(torch).get(name) if module == "torch" else None
        return constant if isinstance(constant, torch.dtype | torch.qscheme) else Inert


def is_torchscript(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith("/constants.pkl") for name in archive.namelist())


def read_checkpoint(path: Path) -> object:
    with path.open("rb") as file:
        start = file.read(24)
    if start.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the weights. Fetch them with 'git lfs pull'.")
    if is_torchscript(path):
        raise InputError(f"{path} is TorchScript, not a checkpoint. Name the file alone, with no architecture.")
    try:
        with warnings.catch_warnings(action="ignore"):
            return load_file(path) if start[8:9] == b"{" and not start.startswith(b"PK") else _unpickled(path)
    # A cut or altered file can fail in any way.
    except Exception as error:
        if is_out_of_memory(error):
            raise
        if isinstance(error, pickle.UnpicklingError):
            raise InputError(f"{path} is damaged, or holds more than weights. {NEVER_RUN}") from error
        raise InputError(f"{path} is damaged, or is not a checkpoint: {first_line(error)[:150]}") from error


def _unpickled(path: Path) -> object:
    # Leaving the block would also remove an entry that the host had made.
    added = {argparse.Namespace}.difference(torch.serialization.get_safe_globals())
    try:
        with torch.serialization.safe_globals(list(added)), path.open("rb") as file:
            return torch.load(file, "cpu", weights_only=True)
    except pickle.UnpicklingError:
        # In the format before torch 1.6, torch itself acts on what the pickle says.
        with path.open("rb") as file:
            if file.read(4) != b"PK\x03\x04":
                raise
    # The file names other classes. torch's unpickler can only refuse those; ours puts `Inert` in their place.
    inert = SimpleNamespace(__name__="pickle", Unpickler=_Unpickler)
    with path.open("rb") as file:
        return torch.load(file, "cpu", pickle_module=inert, weights_only=False)
