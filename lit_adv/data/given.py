"""From whatever a Trainer was given to our data module."""

from lightning.pytorch import LightningDataModule, LightningModule, Trainer
from torch.utils.data import DataLoader

from lit_adv.core.errors import InputError
from lit_adv.data.module import ImageNetSubset


def as_data_module(given: object) -> ImageNetSubset:
    """A data module, a DataLoader or a Dataset as our own data module."""
    if isinstance(given, ImageNetSubset):
        return given
    if isinstance(given, LightningDataModule | LightningModule):
        if type(given).test_dataloader in (LightningDataModule.test_dataloader, LightningModule.test_dataloader):
            raise InputError("There are no images to attack. Give Trainer.test a data module or a DataLoader.")
        given = given.test_dataloader()
    loaders = list(given.values()) if isinstance(given, dict) else given
    if isinstance(loaders, list | tuple) and loaders and isinstance(loaders[0], DataLoader):
        if len(loaders) > 1:
            raise InputError(f"A run has one DataLoader, not {len(loaders)}. Test on each with its own run folder.")
        given = loaders[0]
    return ImageNetSubset.from_dataset(given, batch_size=given.batch_size if isinstance(given, DataLoader) else None)


def given_to(trainer: Trainer) -> object:
    """What this call of `Trainer.test` got. Nothing public says so in `setup`: `datamodule` may be an old one."""
    return trainer.test_loop._data_source.instance


def trainer_data(trainer: Trainer) -> ImageNetSubset:
    """Make the Trainer read its images through our data module, and return that."""
    data = as_data_module(given_to(trainer))
    if data is not given_to(trainer):
        trainer._data_connector.attach_datamodule(trainer.lightning_module, data)
    return data
