"""A diffusers `AutoencoderKL` for images in [0, 1] of any size."""

import os
from collections.abc import Sequence
from typing import Protocol, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lit_adv.core.ahead import ahead
from lit_adv.core.errors import InputError
from lit_adv.core.host import kept_rng
from lit_adv.models.backends.decoder import prepare_decoder
from lit_adv.models.identity import weights_digest
from lit_adv.models.loading.hub import why_not_loaded
from lit_adv.models.loan import Loan
from lit_adv.models.precision import GradientScale, full_precision, neutral_modes
from lit_adv.models.sharing import shared

DEFAULT_VAE = "stabilityai/sd-vae-ft-mse"


class _Config(Protocol):
    scaling_factor: float
    block_out_channels: Sequence[int]
    force_upcast: bool


class Autoencoder:
    """A VAE as it is now. Latents are multiplied by its scaling factor, which diffusers leaves to the caller."""

    def __init__(self, vae: nn.Module, name: str, private: bool = False) -> None:
        self.vae = vae
        self.name = name
        config = cast(_Config, vae.config)
        self.scaling = config.scaling_factor
        self.downscale = 2 ** (len(config.block_out_channels) - 1)
        self._overflows_fp16 = config.force_upcast
        self._loan = Loan(vae, private)
        self._decoders: dict[tuple[torch.device, torch.dtype], nn.Module] = {}

    @property
    def digest(self) -> str:
        return self._loan.fact("digest", lambda: weights_digest(self.vae, self.scaling))

    def encode(self, images: Tensor) -> Tensor:
        height, width = images.shape[-2:]
        padded = F.pad(images, (0, -width % self.downscale, 0, -height % self.downscale), mode="replicate")
        with self._loan.open():
            self._decoders = self._loan.fact("decoders", dict)
            vae, _, dtype = self._loan.placed(images.device)
            posterior = vae.encode((2 * padded - 1).expand(-1, 3, -1, -1).to(dtype)).latent_dist  # type: ignore[attr-defined]
        return posterior.mode().to(images.dtype) * self.scaling

    def decode(self, latent: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """Images of C×H×W, computed in `dtype` and not yet clamped.

        The VAE is as the last `encode` found it, because looking for changes would make every step wait for the device.
        """
        dtype = latent.dtype if dtype == torch.float16 and self._overflows_fp16 else dtype
        scale = GradientScale(dtype)
        if (key := (latent.device, dtype)) not in self._decoders:
            with ahead():
                self._decoders[key] = self._prepare(latent, dtype)
        decoded = self._decoders[key](scale.enter(latent / self.scaling).to(dtype))
        images = (scale.leave([decoded.to(latent.dtype)])[0][..., : shape[1], : shape[2]] + 1) / 2
        return images if shape[0] == 3 else images.mean(1, keepdim=True)

    def _prepare(self, latent: Tensor, dtype: torch.dtype) -> nn.Module:
        with self._loan.open(), full_precision(latent.device):
            vae, device, own_dtype = self._loan.placed(latent.device)
            decoder = nn.Sequential(vae.post_quant_conv or nn.Identity(), vae.decoder)  # type: ignore[attr-defined]
            probe = torch.randn(1, latent.shape[1], 3, 4, generator=torch.Generator().manual_seed(0))
            return prepare_decoder(decoder, probe.to(device, own_dtype), dtype)


def load_autoencoder(vae: str | nn.Module) -> Autoencoder:
    """Load a Hub repository or a local folder, of a VAE or of a whole pipeline, or take a module."""
    return shared(_from_name, vae) if isinstance(vae, str) else Autoencoder(vae, type(vae).__name__)


def _from_name(name: str) -> Autoencoder:
    from diffusers.models.autoencoders.autoencoder_kl import AutoencoderKL  # slow to import

    # Not through Path, which on Windows would turn a repository's slash.
    source, failures = os.path.expanduser(name), []
    for subfolder in (None, "vae"):
        try:
            with neutral_modes(), kept_rng():
                vae, report = AutoencoderKL.from_pretrained(
                    source, subfolder=subfolder, low_cpu_mem_usage=False, output_loading_info=True
                )
        except (OSError, ValueError, RuntimeError) as error:
            failures.append(why_not_loaded(error))
            continue
        if missing := report["missing_keys"]:
            raise InputError(f"{name} is not an AutoencoderKL: it has no weights for {min(missing)}.")
        return Autoencoder(vae, name, private=True)
    raise InputError(f"Could not load a VAE from '{name}'; give --model.vae a repository or a folder. {failures[0]}")
