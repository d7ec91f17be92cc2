"""Tiny stand-ins for the models, images and files that the docs speak of, and limits on the work done with them."""

import functools
import gzip
import shutil
import string
import struct
import zlib

import numpy as np
import timm
import torch
import transformers as hf
from diffusers import AutoencoderKL
from timm.data import ImageNetInfo
from timm.models.resnet import BasicBlock, ResNet
from timm.models.vision_transformer import VisionTransformer
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics.functional.image.lpips import _LPIPS

from benchmarks import robust_models
from lit_adv import Attack, ImageNetSubset
from lit_adv.engine.loop import Phase
from lit_adv.evaluation import perceptual
from lit_adv.models import loading
from lit_adv.models.loading.names import parse_name
from lit_adv.models.loading.options import _READERS
from tests.support import REPOSITORY, pictures, save, tiny_vae

SIDE = 32
#: One ImageNet class from each group of benchmarks/own_classes.py, and one picture of each.
LABELS = torch.tensor([7, 101, 300, 437, 472, 923])
IMAGES = pictures(len(LABELS), SIDE)
OWN_LABELS = torch.arange(len(LABELS))
DIGITS = pictures(len(LABELS), 28)[:, :1]
NET = """from torch import nn


class Net(nn.Sequential):
    def __init__(self, channels=3, classes=1000):
        layers = [nn.Conv2d(channels, 4, 3, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(3), nn.Flatten()]
        super().__init__(*layers, nn.Linear(36, classes))
"""
create_real_model = timm.create_model


@torch.no_grad()
def fitted(network, images, labels):
    """A random network whose last layer gets these images right, so that the checks of the labels pass."""
    head, caught = [layer for layer in network.eval().modules() if isinstance(layer, nn.Linear)][-1], []
    with head.register_forward_pre_hook(lambda _, given: caught.append(given[0])):
        network(images)
    centre = caught[0].mean(0)
    wanted = 8 * F.one_hot(labels, head.out_features) + torch.arange(head.out_features).outer(labels + 1).T.sin()
    head.weight.copy_((torch.linalg.pinv(caught[0] - centre, rtol=1e-3) @ wanted).T)
    head.bias.copy_(wanted.mean(0) - head.weight @ centre)
    return network


def shrunk(side):
    """Inception's side stays apart from the others', so that runs which cannot share a table still cannot."""
    return side if not isinstance(side, int) or side <= 2 * SIDE else SIDE + 8 * (side >= 299)


def create_model(name, pretrained=False, num_classes=1000, **options):
    if name.startswith("test_"):
        return create_real_model(name, pretrained, num_classes=num_classes, **options)
    side = SIDE if name.startswith("hf-hub:") else shrunk(timm.get_pretrained_cfg(name).input_size[-1])
    with torch.random.fork_rng([]):
        torch.manual_seed(zlib.crc32(name.encode()))
        if "vit" in name:
            sizes = {"embed_dim": 16, "depth": 3, "num_heads": 2, "dynamic_img_size": True}
            network, head = VisionTransformer(side, 8, num_classes=num_classes, **sizes), "head"
        else:
            sizes = {"channels": (8, 8, 8, 32), "stem_type": "deep", "stem_width": 4, "zero_init_last": False}
            network, head = ResNet(BasicBlock, (1, 1, 1, 1), num_classes, **sizes), "fc"
    architecture, _, tag = name.partition(".")
    network.pretrained_cfg = {"architecture": architecture, "tag": tag, "classifier": head, "num_classes": 1000}
    network.pretrained_cfg |= {"input_size": (3, side, side), "fixed_input_size": False}
    network.pretrained_cfg |= {"mean": (0.5,) * 3, "std": (0.5,) * 3}
    if pretrained and num_classes:
        fitted(network, 2 * pictures(len(LABELS), side) - 1, LABELS if num_classes == 1000 else OWN_LABELS)
    return network


def cap(patch, kind, **limits):
    """No instance of the class gets more than these values."""
    assign = kind.__setattr__

    def capped(self, name, value):
        assign(self, name, min(value, limits[name]) if name in limits and isinstance(value, int) else value)

    patch.setattr(kind, "__setattr__", capped)


def stand_in(patch):
    """Every published model is tiny, and every job is small. An attack's settings stay as the page gives them."""
    from_transformers, make_data = loading._LOADERS["hf"], ImageNetSubset.__init__
    read_size, wanted = _READERS["size"]

    def from_hub(name):
        if name.form == "hf" and name.place.startswith("/"):
            return from_transformers(name)
        return loading.from_timm(parse_name(f"hf-hub:{name.place}"))

    def vae(name, output_loading_info=False, **_):
        return (tiny_vae(), {"missing_keys": []}) if output_loading_info else tiny_vae()

    @functools.wraps(make_data)
    def few_images(self, *arguments, **options):
        make_data(self, *arguments, **options)
        self.limit, self.size = self.limit or len(LABELS), shrunk(self.size)

    patch.setattr(timm, "create_model", create_model)
    patch.setattr(timm, "list_pretrained", functools.cache(timm.list_pretrained))
    patch.setitem(loading._LOADERS, "hf", from_hub)
    patch.setitem(loading._LOADERS, "torchvision", from_hub)
    patch.setitem(_READERS, "size", (lambda text: shrunk(read_size(text)), wanted))
    patch.setattr(AutoencoderKL, "from_pretrained", vae)
    patch.setattr(perceptual, "_lpips_network", lambda name: _LPIPS(net="squeeze", pnet_rand=True))
    patch.setattr(torch.cuda, "is_available", lambda: False)
    patch.setattr(torch.cuda, "device_count", lambda: 0)
    patch.setattr(ImageNetSubset, "__init__", few_images)
    cap(patch, ImageNetSubset, limit=len(LABELS), batch_size=3)
    cap(patch, Phase, steps=2)
    cap(patch, Attack, queries=10)


def own_model(images=IMAGES, labels=LABELS, classes=1000):
    exec(NET, scope := {})
    torch.manual_seed(0)
    return fitted(nn.Sequential(*scope["Net"](images.shape[1], classes)), images, labels)


def variables():
    """What the pages' Python takes for granted."""
    dataset = TensorDataset(IMAGES, LABELS)
    return {
        "images": IMAGES.clone(),
        "labels": LABELS.clone(),
        "dataset": dataset,
        "loader": DataLoader(dataset, 3),
        "model": own_model(),
        "my_module": own_model(),
        "mnist_model": own_model(DIGITS, OWN_LABELS, 10),
    }


def write_files(home):
    """What the pages' commands take for granted."""
    _write_images(home)
    _write_small_sets(home)
    _write_repositories(home)
    (home / "net.py").write_text(NET)
    torch.save(own_model().state_dict(), home / "weights.pt")
    torch.export.save(torch.export.export(own_model(), (IMAGES,)), home / "model.pt2")
    torch.save(create_model("resnet18", True).state_dict(), home / "mine.pt")
    torch.save(create_model("convnext_tiny", True, len(LABELS)).state_dict(), home / "pets.pt")
    (home / "benchmarks").mkdir()
    for sweep in REPOSITORY.glob("benchmarks/*.yaml"):
        shutil.copy(sweep, home / "benchmarks")


def _write_images(home):
    wnids, rows = ImageNetInfo().label_names(), ["ImageId,TrueLabel,TargetClass\n"]
    for number in range(100 + 2 * len(LABELS)):
        kind, image = number % len(LABELS), IMAGES[number % len(LABELS)].clone()
        image[0, 0, 0] = number / 255
        save(image, home / "nips2017" / "images" / f"a{number}.png")
        rows.append(f"a{number},{LABELS[kind] + 1},{LABELS[kind - 1] + 1}\n")
        if number < len(LABELS):
            for folder in ("imagenet/val", "DIR", "my_images"):
                save(image, home / folder / wnids[LABELS[kind]] / f"{number}.png")
            save(image.flip(2), home / "their_images" / f"{number}.png")
            save(image, home / "pets" / "val" / f"pet_{string.ascii_lowercase[kind]}" / f"{number}.png")
    (home / "nips2017" / "images.csv").write_text("".join(rows))
    (home / "rows.csv").write_text("".join([rows[0], *rows[101:]]))


def _write_small_sets(home):
    """torchvision's MNIST, and the folder of benchmarks/robust_models.py under both names that it goes by."""
    (mnist := home / "data" / "MNIST" / "raw").mkdir(parents=True)
    (robust := home / "ROBUST").mkdir()
    images = struct.pack(">4I", 0x803, len(DIGITS), 28, 28) + (255 * DIGITS).round().byte().numpy().tobytes()
    labels = struct.pack(">2I", 0x801, len(DIGITS)) + bytes(OWN_LABELS.tolist())
    for name, content in (("images-idx3-ubyte", images), ("labels-idx1-ubyte", labels)):
        for split in ("train", "t10k"):
            (mnist / f"{split}-{name}").write_bytes(content)
        (robust / f"t10k-{name}.gz").write_bytes(gzip.compress(content))
    np.savez(robust / "cifar10_200.npz", images=(255 * IMAGES).round().byte().permute(0, 2, 3, 1), labels=OWN_LABELS)
    torch.manual_seed(0)
    for name, model in robust_models.MODELS.items():
        torch.save(fitted(model.build(), *model.images(robust)).state_dict(), robust / f"{name}.pt")
    (home / "FOLDER").symlink_to("ROBUST")


def _write_repositories(home):
    """`transformers` takes a folder of a repository's name for the repository."""
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    vision = sizes | {"image_size": SIDE, "patch_size": 8}
    letters = [letter + end for letter in f"{string.ascii_lowercase}." for end in ("", "</w>")]
    vocabulary = {token: index for index, token in enumerate([*letters, "<|startoftext|>", "<|endoftext|>"])}
    last = len(vocabulary) - 1
    text = sizes | {"vocab_size": last + 1, "bos_token_id": last - 1, "eos_token_id": last}
    processor = hf.CLIPImageProcessor(size={"shortest_edge": SIDE}, crop_size={"height": SIDE, "width": SIDE})
    torch.manual_seed(0)
    siglip = hf.SiglipModel(hf.SiglipConfig(text_config=text, vision_config=vision))
    siglip.vision_model.head.mlp.fc2.bias.data.normal_(0, 100)  # one answer for all images, which is right for some
    for name, parts in {
        "google/siglip-base-patch16-224": (siglip, hf.CLIPTokenizer(vocabulary, []), processor),
        "facebook/dinov2-small": (hf.Dinov2Model(hf.Dinov2Config(**vision)), processor),
    }.items():
        for part in parts:
            part.save_pretrained(home / name)
