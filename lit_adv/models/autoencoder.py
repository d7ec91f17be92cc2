"""A diffusers `AutoencoderKL` for images in [0, 1] of any size."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lit_adv.errors import InputError, first_line
from lit_adv.models.classifier import weights_digest
from lit_adv.models.decoder import tuned_decoder
from lit_adv.models.precision import GradientScale, plain_torch
from lit_adv.models.sharing import shared
from lit_adv.models.tuning import frozen_copy

DEFAULT_VAE = "stabilityai/sd-vae-ft-mse"


class Autoencoder:
    """A frozen copy of the VAE. Latents are multiplied by its scaling factor, which diffusers leaves to the caller."""

    def __init__(self, vae: nn.Module, name: str) -> None:
        with plain_torch():
            self.vae: Any = frozen_copy(vae)
        self.name = name
        config: Any = vae.config
        self.scaling: float = config.scaling_factor
        self.stride = 2 ** (len(config.block_out_channels) - 1)
        self._decoders: dict[tuple[torch.device, torch.dtype], nn.Module] = {}

    @cached_property
    def digest(self) -> str:
        return weights_digest(self.vae, self.scaling)

    def encode(self, images: Tensor) -> Tensor:
        height, width = images.shape[-2:]
        padded = F.pad(images, (0, -width % self.stride, 0, -height % self.stride), mode="replicate")
        posterior = self.vae.to(images.device).encode((2 * padded - 1).to(self.vae.dtype)).latent_dist
        return posterior.mode().to(images.dtype) * self.scaling

    def decode(self, latent: Tensor, size: Sequence[int], dtype: torch.dtype) -> Tensor:
        """Images of `size`, computed in `dtype` and not yet clamped."""
        scale = GradientScale(dtype)
        decoded = self._decoder(latent.device, dtype)(scale.enter(latent / self.scaling).to(dtype))
        return (scale.leave([decoded.to(latent.dtype)])[0][..., : size[0], : size[1]] + 1) / 2

    def _decoder(self, device: torch.device, dtype: torch.dtype) -> nn.Module:
        if (device, dtype) not in self._decoders:
            self._decoders[device, dtype] = tuned_decoder(self.vae, device, dtype)
        return self._decoders[device, dtype]


def load_autoencoder(vae: str | nn.Module) -> Autoencoder:
    """Load a Hub repository or a local folder, of a VAE or of a whole pipeline, or copy a module."""
    return shared(_from_name, vae) if isinstance(vae, str) else Autoencoder(vae, type(vae).__name__)


def _from_name(name: str) -> Autoencoder:
    from diffusers.models.autoencoders.autoencoder_kl import AutoencoderKL  # slow to import

    source, failures = str(Path(name).expanduser()), []
    for subfolder in (None, "vae"):
        try:
            with plain_torch():
                vae, report = AutoencoderKL.from_pretrained(
                    source, subfolder=subfolder, low_cpu_mem_usage=False, output_loading_info=True
                )
        except (OSError, ValueError, RuntimeError) as error:
            failures.append(first_line(error))
            continue
        if missing := report["missing_keys"]:
            raise InputError(f"{name} is not an AutoencoderKL: it has no weights for {min(missing)}.")
        return Autoencoder(vae, name)
    raise InputError(f"Could not load a VAE from '{name}'; give --model.vae a repository or a folder. {failures[0]}")
