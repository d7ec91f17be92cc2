"""A user's class or factory, as in `net.py:Net@weights.pt` and `package.module:build`."""

import inspect
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from lightning.pytorch import LightningModule
from torch import nn

from lit_adv.core.errors import InputError, first_line, is_out_of_memory, suggest
from lit_adv.models.classifier import Classifier
from lit_adv.models.loading.checkpoints import Checkpoint
from lit_adv.models.loading.importing import imported
from lit_adv.models.loading.names import Name
from lit_adv.models.loading.objects import from_object
from lit_adv.models.loading.restoring import restore

_IMAGE_ARGUMENTS = {"x", "image", "images", "img", "imgs", "input", "inputs", "batch", "pixels", "pixel_values"}


def from_factory(name: Name) -> Classifier:
    checkpoint = Checkpoint(name.checkpoint, name.options) if name.checkpoint else None
    with _errors_of_user_code(name), torch.enable_grad(), imported(name.place) as module:
        built = _build(_entry(module, name), name, checkpoint)
    if not (callable(built) or isinstance(built, Classifier)):
        raise InputError(f"{name.title} must give an nn.Module or a function of images, not {type(built).__name__}.")
    # Not private, because a factory may hand out a module that it keeps.
    model = from_object(built).renamed(name.title)
    model.weights = name.weights
    if not checkpoint:
        return model
    if not isinstance(model.network, nn.Module) or not (keys := model.network.state_dict().keys()):
        raise InputError(f"{name.entry} gives no module with weights, so it cannot take {checkpoint.path}.")
    return restore(model, checkpoint, checkpoint.locate(keys, name.entry), name.entry)


def _entry(module: object, name: Name) -> object:
    for part in name.entry.split("."):
        if not hasattr(module, part):
            known = [each for each in dir(module) if not each.startswith("_")]
            raise InputError(f"{Path(name.place).name} has no '{name.entry}'.{suggest(part, known)}")
        module = getattr(module, part)
    return module


def _build(entry: object, name: Name, checkpoint: Checkpoint | None) -> object:
    """Call a class or a factory. A module, or a function of images, is the model already."""
    if isinstance(entry, nn.Module) or not callable(entry):
        return entry
    is_lightning = isinstance(entry, type) and issubclass(entry, LightningModule)
    settings = _saved_settings(entry, checkpoint) if checkpoint and is_lightning else {}
    needed = [
        each.name
        for each in inspect.signature(entry).parameters.values()
        if each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        if each.name not in settings
    ]
    if len(needed) == 1 and needed[0] in _IMAGE_ARGUMENTS and not isinstance(entry, type):
        return entry
    if needed:
        raise InputError(
            f"{name.entry} needs {', '.join(needed)}, but it is called with no arguments. "
            "Write a function that takes none and returns the model, and name that. A function that is itself the "
            "model must call its argument 'images'."
        )
    return entry(**settings)


def _saved_settings(kind: Callable[..., object], checkpoint: Checkpoint) -> dict[str, object]:
    """The plain values that `save_hyperparameters` kept. They leave the checkpoint, since the class applies them."""
    saved = checkpoint.below("hyper_parameters.")
    names = [name for name in inspect.signature(kind).parameters if name in saved]
    return {name: checkpoint.entries.pop(f"hyper_parameters.{name}") for name in names}


@contextmanager
def _errors_of_user_code(name: Name) -> Iterator[None]:
    try:
        yield
    except SystemExit as error:
        raise InputError(
            f"{name.title} exits when it is imported. Put its script under 'if __name__ == \"__main__\":'."
        ) from error
    except Exception as error:
        if isinstance(error, InputError) or is_out_of_memory(error):
            raise
        folder = str(Path(name.place).parent)
        frames = [each for each in traceback.extract_tb(error.__traceback__) if each.filename.startswith(folder)]
        theirs = [each for each in frames if "site-packages" not in each.filename and "lit_adv" not in each.filename]
        where = f" at {Path(theirs[-1].filename).name}, line {theirs[-1].lineno}" if theirs else ""
        raise InputError(f"Could not build {name.title}: {type(error).__name__}{where}: {first_line(error)}") from error
