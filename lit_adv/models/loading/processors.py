"""What a `transformers` image processor does to pixels, measured from its output. Its settings do not tell it all."""

from collections.abc import Callable, Mapping

import torch
from PIL import Image
from torch import Tensor

from lit_adv.core.errors import InputError
from lit_adv.models.loading.hub import why_not_loaded
from lit_adv.models.preprocessing import Preprocessing, as_size, sides

Processor = Callable[..., Mapping[str, Tensor]]
_COLOURS = ((0, 0, 0), (255, 255, 255), (255, 0, 0), (40, 200, 120), (130, 70, 220))


def preprocessing_of(repository: str, channels: int = 3) -> Preprocessing:
    from transformers import AutoImageProcessor  # slow to import, and seldom needed

    try:
        processor = AutoImageProcessor.from_pretrained(repository, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Found no image processor for '{repository}': {why_not_loaded(error)} Save one beside the model; or, in "
            "Python, give Classifier(model, size=..., mean=..., std=...)."
        ) from error
    return measure(processor, repository, channels)


def measure(processor: Processor, repository: str, channels: int = 3) -> Preprocessing:
    """The stated mean and std if they give the processor's output, and else those that do."""
    stated = getattr(processor, "crop_size" if getattr(processor, "do_center_crop", False) else "size", None) or {}
    side = stated.get("shortest_edge") or 224
    shape = stated.get("width") or side, stated.get("height") or side
    images = [Image.new("RGB", shape, colour).convert("L" if channels == 1 else "RGB") for colour in _COLOURS]
    outputs = torch.cat([processor(images=image, return_tensors="pt")["pixel_values"] for image in images]).double()
    if outputs.ndim == 4 and outputs.shape[1] == channels:
        size = as_size(*outputs.shape[2:])
        height, width = sides(size)
        expected = outputs[..., height // 2, width // 2]
        given = torch.tensor([image.getpixel((0, 0)) for image in images]).view(len(images), -1, 1, 1).double() / 255
        black, slope = expected[0], expected[1] - expected[0]
        measured = (_rounded(-black / slope), _rounded(1 / slope))
        for mean, std in (_stated_statistics(processor), measured):
            for bgr in (False, True):
                ours = Preprocessing(None, mean, std, channels, bgr)(given).flatten(1)
                if ours.shape == expected.shape and (ours - expected).abs().max() <= 1e-4 * slope.abs().max():
                    return Preprocessing(size, mean, std, channels, bgr)
    raise InputError(
        f"The image processor of '{repository}' does more than resize, reorder and normalise the channels. "
        "Write a factory whose module does that in torch, and name it as in net.py:build."
    )


def _stated_statistics(processor: Processor) -> tuple[tuple[float, ...], tuple[float, ...]]:
    mean, std = getattr(processor, "image_mean", None), getattr(processor, "image_std", None)
    if getattr(processor, "do_normalize", False) and isinstance(mean, list | tuple) and isinstance(std, list | tuple):
        return tuple(mean), tuple(std)
    return Preprocessing.mean, Preprocessing.std


def _rounded(values: Tensor) -> tuple[float, ...]:
    """To six digits, so that a model's digest does not hang on how one machine rounds."""
    return tuple([float(f"{value:.6g}") + 0.0 for value in values.tolist()] * 3)[:3]
