"""From whatever a Trainer was given to our data module."""

from lightning.pytorch import Trainer

from lit_adv.core.errors import InputError
from lit_adv.data.module import ImageNetSubset


def as_data_module(given: object) -> ImageNetSubset:
    if not isinstance(given, ImageNetSubset):
        raise InputError("Evaluation needs an ImageNetSubset: pass one to Trainer.test as datamodule.")
    return given


def trainer_data(trainer: Trainer) -> ImageNetSubset:
    return as_data_module(getattr(trainer, "datamodule", None))
