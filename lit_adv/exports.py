"""The names that `lit_adv` itself offers."""

from lit_adv.attacks.base import Attack
from lit_adv.attacks.composed import Composed
from lit_adv.attacks.controls import Precomputed, RandomNoise
from lit_adv.attacks.latent.magic import LatentMagic
from lit_adv.attacks.latent.transfer import LatentTransfer
from lit_adv.attacks.pixel import PixelAttack
from lit_adv.attacks.query.square import Square
from lit_adv.attacks.transfer.augmented import AIMIFGSM, BSR, DEM, DIMIFGSM, OPS, SIA, SIM, SSM, Admix
from lit_adv.attacks.transfer.estimated import MEF, NIFGSM, PGN, SGM, TIMIFGSM, VMIFGSM
from lit_adv.attacks.transfer.features import BFA, FIA, ILPD, TAP
from lit_adv.attacks.transfer.gradient import FGSM, IFGSM, MIFGSM, PGD
from lit_adv.attacks.transfer.guided import DGILA, DGILAPP, ILA, ILAPP, TRAP
from lit_adv.attacks.transfer.ours import FastTransfer, SubtleTransfer
from lit_adv.attacks.transfer.targeted import CFM, S4ST
from lit_adv.attacks.transfer.tokens import ATT, PNA, TGR
from lit_adv.attacks.white_box.apgd import APGD
from lit_adv.attacks.white_box.worst_case import WorstCase
from lit_adv.core.errors import InputError, RunError
from lit_adv.core.settings import setting
from lit_adv.data.module import ImageNetSubset
from lit_adv.evaluation.callback import Evaluation
from lit_adv.models.classifier import Classifier
from lit_adv.reporting.board import Board

__all__ = [
    "AIMIFGSM",
    "APGD",
    "ATT",
    "BFA",
    "BSR",
    "CFM",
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
    "PNA",
    "S4ST",
    "SGM",
    "SIA",
    "SIM",
    "SSM",
    "TAP",
    "TGR",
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
    "LatentTransfer",
    "PixelAttack",
    "Precomputed",
    "RandomNoise",
    "RunError",
    "Square",
    "SubtleTransfer",
    "WorstCase",
    "setting",
]
