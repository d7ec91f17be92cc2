"""Programs that torch saved: `torch.export`'s .pt2 and TorchScript."""

import logging
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor, nn

from lit_adv.core.errors import InputError, first_line, is_out_of_memory
from lit_adv.models.classifier import Classifier
from lit_adv.models.loading.batches import in_batches
from lit_adv.models.loading.names import CHECKPOINT_SUFFIXES, Name
from lit_adv.models.loading.unpickling import is_torchscript
from lit_adv.models.modules import Network
from lit_adv.models.preprocessing import GUESSED, as_size

_IN_TRAINING = (
    "was saved in training mode, so its BatchNorm or dropout is still on. Call model.eval() and save it again."
)


class Exported(nn.Module):
    """An exported program, for batches of any size."""

    def __init__(self, program: nn.Module, least: int, most: int | None) -> None:
        super().__init__()
        self.program = program
        self.least, self.most = least, most

    def identified_by(self) -> object:
        return self.program.code, dict(self.program.state_dict()), self._constants()

    def _constants(self) -> list[Tensor]:
        return [each for module in self.program.modules() for each in vars(module).values() if isinstance(each, Tensor)]

    def train(self, mode: bool = True) -> "Exported":
        """The program keeps the mode that it was exported in, and refuses this call."""
        self.training = mode
        return self

    def forward(self, images: Tensor) -> object:
        # Past its hooks, so that a piece of the batch is never taken for a layer's features.
        return in_batches(self.program.forward, images, self.least, self.most)


def from_exported(name: Name) -> Classifier:
    with reading(name, "a program saved by torch.export.save"):
        zipfile.ZipFile(name.place).close()
        with open(name.place, "rb") as file:
            program = torch.export.load(file)
    inputs = [node.meta["val"] for node in program.graph.nodes if node.name in program.graph_signature.user_inputs]
    if len(inputs) != 1 or getattr(inputs[0], "ndim", 0) != 4:
        raise InputError(f"{name.title} must take one input, a batch of images of N×C×H×W.")
    if any(map(_trains, program.graph.nodes)):
        raise InputError(f"{name.title} {_IN_TRAINING}")
    batch, *shape = inputs[0].shape
    least, most = batch, batch
    if not isinstance(batch, int):
        bounds = program.range_constraints[batch.node.expr]
        least, most = int(bounds.lower), int(bounds.upper) if bounds.upper < 2**31 else None
    return of_program(Exported(program.module(), least, most), name, shape)


def _trains(node: torch.fx.Node) -> bool:
    if not (schema := getattr(node.target, "_schema", None)):
        return False
    given = dict(zip((each.name for each in schema.arguments), node.args, strict=False)) | dict(node.kwargs)
    return given.get("training") is True or (given.get("train") is True and bool(given.get("p")))


def from_torchscript(name: Name) -> Classifier:
    path = Path(name.place)
    if path.suffix.lower() in CHECKPOINT_SUFFIXES and not is_torchscript(path):
        raise InputError(
            f"{name.title} is not TorchScript. A checkpoint needs its architecture before it, as in "
            f"resnet18@{path.name} or net.py:Net@{path.name}."
        )
    with reading(name, "TorchScript"):
        network = torch.jit.load(path, "cpu").eval()
    # Tracing writes the mode into the graph as a constant.
    graph = network.inlined_graph
    if any(list(node.inputs())[5].toIValue() is True for node in graph.findAllNodes("aten::batch_norm")):
        raise InputError(f"{name.title} {_IN_TRAINING}")
    return of_program(network, name, (None, None, None))


def of_program(network: Network, name: Name, shape: Sequence[object]) -> Classifier:
    """`shape` is the program's C×H×W, with anything but a number where it is free."""
    channels, height, width = (each if isinstance(each, int) else None for each in shape)
    if channels not in (1, 3, None):
        raise InputError(f"{name.title} takes {channels} channels, but images have 1 or 3.")
    size = as_size(height, width) if height and width else None
    if size and name.options.size not in (size, None):
        raise InputError(f"{name.title} was exported for a size of {height}x{width}, and takes no other.")
    model = Classifier(network, size=size, weights=name.weights, channels=channels, private=True)
    model.assumed = GUESSED - {"size"} if size else GUESSED
    return model


@contextmanager
def reading(name: Name, kind: str) -> Iterator[None]:
    """One message for a file that its library refuses, without the library's own warnings and tracebacks."""
    log = logging.getLogger("torch.export")
    was_disabled, log.disabled = log.disabled, True
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Exception as error:
        if is_out_of_memory(error):
            raise
        raise InputError(f"{name.place} is damaged, or is not {kind}: {first_line(error)[:300]}") from error
    finally:
        log.disabled = was_disabled
