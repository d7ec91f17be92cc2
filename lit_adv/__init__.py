"""Measures how image classifiers stand up to transferable adversarial examples."""

from lit_adv.startup import collector_paused

with collector_paused():
    from lit_adv.attacks.augmented import AIMIFGSM, BSR, DEM, DIMIFGSM, OPS, SIA, SIM, SSM, Admix
    from lit_adv.attacks.base import Attack
    from lit_adv.attacks.composed import Composed
    from lit_adv.attacks.controls import Precomputed, RandomNoise
    from lit_adv.attacks.estimated import MEF, NIFGSM, PGN, SGM, TIMIFGSM, VMIFGSM
    from lit_adv.attacks.features import BFA, FIA, ILPD, TAP
    from lit_adv.attacks.gradient import FGSM, IFGSM, MIFGSM, PGD, PixelAttack
    from lit_adv.attacks.guided import DGILA, DGILAPP, ILA, ILAPP, TRAP
    from lit_adv.attacks.latent import LatentMagic
    from lit_adv.attacks.settings import setting
    from lit_adv.attacks.transfer import FastTransfer, SubtleTransfer
    from lit_adv.data.module import ImageNetSubset
    from lit_adv.errors import InputError, RunError
    from lit_adv.evaluation.callback import Evaluation
    from lit_adv.models.classifier import Classifier
    from lit_adv.reporting.board import Board

__all__ = [
    "AIMIFGSM",
    "BFA",
    "BSR",
    "DEM",
    "DGILA",
    "DGILAPP",
    "DIMIFGSM",
    "FGSM",
    "FIA",
    "IFGSM",
    "ILA",
    "ILAPP",
    "ILPD",
    "MEF",
    "MIFGSM",
    "NIFGSM",
    "OPS",
    "PGD",
    "PGN",
    "SGM",
    "SIA",
    "SIM",
    "SSM",
    "TAP",
    "TIMIFGSM",
    "TRAP",
    "VMIFGSM",
    "Admix",
    "Attack",
    "Board",
    "Classifier",
    "Composed",
    "Evaluation",
    "FastTransfer",
    "ImageNetSubset",
    "InputError",
    "LatentMagic",
    "PixelAttack",
    "Precomputed",
    "RandomNoise",
    "RunError",
    "SubtleTransfer",
    "setting",
]
