"""Transforms: the view that the surrogate sees. Each draws per image and treats the whole batch at once."""

from lit_adv.engine.transforms.affine import Affine, AffineForm, Flip
from lit_adv.engine.transforms.base import Chain, Sometimes, Transform
from lit_adv.engine.transforms.blocks import BlockEdits, BlockShuffle
from lit_adv.engine.transforms.intensity import Dim, Halve, Mix, Noise, Spectrum
from lit_adv.engine.transforms.operators import OperatorChains
from lit_adv.engine.transforms.resize import ResizePad

__all__ = [
    "Affine",
    "AffineForm",
    "BlockEdits",
    "BlockShuffle",
    "Chain",
    "Dim",
    "Flip",
    "Halve",
    "Mix",
    "Noise",
    "OperatorChains",
    "ResizePad",
    "Sometimes",
    "Spectrum",
    "Transform",
]
