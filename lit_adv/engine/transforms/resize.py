"""The resize-and-pad of DI-FGSM."""

from torch import Tensor

from lit_adv.core.draws import Draws
from lit_adv.core.errors import InputError
from lit_adv.core.geometry import resize_pad
from lit_adv.engine.transforms.base import Transform


class ResizePad(Transform):
    """Enlarge by up to `rate`, pad with black at a random offset to `rate`, and resize back."""

    def __init__(self, rate: float = 1.1) -> None:
        if not 1 <= rate <= 4:
            raise InputError(f"A resize rate must lie in [1, 4], not {rate}.")
        self.rate = rate

    def __call__(self, images: Tensor, draws: Draws) -> Tensor:
        return resize_pad(images, self.rate, draws)
