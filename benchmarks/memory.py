"""The activations that one image's gradient pass keeps, counted on the layers that a GPU gets."""

from collections.abc import Callable
from functools import partial

import timm
import torch
from diffusers import AutoencoderKL
from torch import Tensor, nn

from lit_adv.models.backends.decoder import rewritten_decoder

META = torch.device("meta")


def kept_bytes(forward: Callable[[], object]) -> int:
    """What autograd saves for the backward pass, apart from weights."""
    kept: dict[int, torch.UntypedStorage] = {}

    def keep(saved: Tensor) -> Tensor:
        if not isinstance(saved if saved._base is None else saved._base, nn.Parameter):
            kept[id(saved.untyped_storage())] = saved.untyped_storage()
        return saved

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda saved: saved):
        forward()
    return sum(storage.nbytes() for storage in kept.values())


def stable_diffusions_vae() -> AutoencoderKL:
    """Its architecture, with random weights."""
    blocks = {"down_block_types": ("DownEncoderBlock2D",) * 4, "up_block_types": ("UpDecoderBlock2D",) * 4}
    return AutoencoderKL(block_out_channels=(128, 256, 512, 512), layers_per_block=2, **blocks)


def main() -> None:
    with META:
        vae, latent = stable_diffusions_vae(), torch.empty(1, 4, 28, 28, requires_grad=True)
        print(f"plain decoder, fp32: {kept_bytes(lambda: vae.decode(latent)) / 2**20:.0f} MiB")
        for dtype in (torch.float32, torch.bfloat16):
            decoder = rewritten_decoder(nn.Sequential(vae.post_quant_conv, vae.decoder), META, dtype)
            print(f"our decoder, {dtype}: {kept_bytes(partial(decoder, latent.to(dtype))) / 2**20:.0f} MiB")
        for name, side in (("resnet50", 224), ("inception_v3", 299), ("vit_base_patch16_224", 224)):
            network, image = timm.create_model(name).eval(), torch.empty(1, 3, side, side, requires_grad=True)
            print(f"plain {name}, fp32: {kept_bytes(partial(network, image)) / 2**20:.0f} MiB")


if __name__ == "__main__":
    main()
