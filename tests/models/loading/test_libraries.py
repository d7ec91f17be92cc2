import os

import pytest
import timm
import torch
import torchvision
from safetensors.torch import save_file

from lit_adv import ILA, MIFGSM, Classifier, InputError, LatentMagic
from lit_adv.models.autoencoder import load_autoencoder
from lit_adv.models.loading import load_classifier
from tests.support import Net, pictures, tiny_vae

X = pictures(2, 32)


@pytest.fixture(scope="module")
def network():
    return timm.create_model("test_resnet", num_classes=7).eval()


@pytest.mark.parametrize("form", ["plain", "safetensors", "lightning", "data_parallel"])
def test_checkpoints_as_people_save_them(tmp_path, network, form):
    state, path = network.state_dict(), tmp_path / ("my model.safetensors" if form == "safetensors" else "my model.pt")
    wrapped = {
        "lightning": {"epoch": 3, "state_dict": {f"net.{key}": value for key, value in state.items()}},
        "data_parallel": {"model": {f"module.{key}": value for key, value in state.items()}},
    }
    (save_file if form == "safetensors" else torch.save)(wrapped.get(form, state), path)
    model = load_classifier(f"test_resnet@{path}:size=32:mean=0.1/0.2/0.3:std=0.5")
    torch.testing.assert_close(model.logits(X), network((X - torch.tensor([0.1, 0.2, 0.3]).view(3, 1, 1)) / 0.5))


def test_code_in_a_checkpoint_is_not_run(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"state_dict": Payload()}, tmp_path / "a.pt")
    with pytest.raises(InputError, match="never run"):
        load_classifier(f"test_resnet@{tmp_path}/a.pt")
    assert not (tmp_path / "ran").exists()


def test_a_checkpoint_of_another_architecture_is_refused(tmp_path, network):
    torch.save(network.state_dict(), tmp_path / "a.pt")
    with pytest.raises(InputError, match="does not fit resnet10t"):
        load_classifier(f"resnet10t@{tmp_path}/a.pt")


def test_torchvision_names_resolve_their_weights(monkeypatch):
    state = torchvision.models.squeezenet1_1().state_dict()
    monkeypatch.setattr(torchvision.models.WeightsEnum, "get_state_dict", lambda *_, **__: state)
    model = load_classifier("torchvision:squeezenet1_1")
    assert (model.weights, model.size) == ("torchvision:squeezenet1_1.IMAGENET1K_V1", 224)
    assert model.preprocessing.mean == (0.485, 0.456, 0.406)
    assert not torch.equal(ILA(model, steps=2, baseline_steps=1)(X), X)


def test_a_transformers_folder(tmp_path):
    from transformers import ViTConfig, ViTForImageClassification, ViTImageProcessor

    sizes = {"hidden_size": 16, "num_hidden_layers": 4, "num_attention_heads": 2, "intermediate_size": 16}
    network = ViTForImageClassification(ViTConfig(image_size=32, patch_size=8, num_labels=5, **sizes)).eval()
    network.save_pretrained(tmp_path)
    ViTImageProcessor(size={"height": 32, "width": 32}, image_mean=[0.2] * 3, image_std=[0.4] * 3).save_pretrained(
        tmp_path
    )
    torch.testing.assert_close(load_classifier(f"hf:{tmp_path}").logits(X), network((X - 0.2) / 0.4).logits)
    attack = ILA([f"hf:{tmp_path}", Net(classes=5)], steps=3, baseline_steps=1)
    assert attack.layers(X)[0][0][-2:] in (".1", ".2")
    assert not torch.equal(attack(pictures(1, 40)), pictures(1, 40))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("test_vit", {}),
        ("swin_tiny_patch4_window7_224", {"img_size": 56, "embed_dim": 12}),
        ("test_convnext", {}),
    ],
)
def test_features_of_cnns_vits_and_swins_move(name, options):
    torch.manual_seed(0)
    attack = ILA(timm.create_model(name, **options), steps=4, baseline_steps=1)
    (layers,) = attack.layers(X)
    assert 0.35 < attack.members[0].anatomy(X).spans[layers[0]][1] < 0.85
    (clean,), (moved,), (noisy,) = (
        attack.members[0].features(images, layers)
        for images in (X, attack(X), X + 16 / 255 * torch.randn_like(X).sign())
    )
    assert (moved - clean).norm() > (noisy - clean).norm()


def test_a_1001_logit_model_needs_a_declared_offset():
    network = Net(classes=1001)
    with pytest.raises(InputError, match="offset=1"):
        MIFGSM(network)(X)
    logits = Classifier(network, offset=1).logits(X)
    assert torch.equal(logits, Classifier(network, offset=0).logits(X)[:, 1:])
    torch.testing.assert_close(logits, network(X)[:, 1:])


def test_each_model_sees_its_own_size_and_statistics():
    seen = []
    network = Net()
    network.register_forward_pre_hook(
        lambda _, inputs: seen.append((inputs[0].shape[-1], round(float(inputs[0].mean()), 4)))
    )
    for size, mean, shown in ((224, 0.25, 1.5), (299, 0.5, 1.0)):
        Classifier(network, size=size, mean=[mean] * 3, std=[0.5] * 3).logits(torch.ones(1, 3, 64, 64))
        assert seen[-1] == (size, shown)


@pytest.mark.parametrize("subfolder", ["", "vae"])
def test_a_local_vae_or_pipeline_folder(tmp_path, subfolder):
    tiny_vae().save_pretrained(tmp_path / subfolder)
    assert load_autoencoder(str(tmp_path)).digest == load_autoencoder(tiny_vae()).digest


def test_a_missing_vae_gets_one_line(tmp_path):
    with pytest.raises(InputError, match=r"^Could not load a VAE from [^\n]*$"):
        LatentMagic(Net(), vae=str(tmp_path / "gone"))


@pytest.mark.parametrize(
    ("name", "headless"),
    [
        ("vit_small_patch14_dinov2.lvd142m", True),
        ("vit_base_patch32_clip_224.openai", True),
        ("convnext_base.clip_laion2b", True),
        ("convnext_large_mlp.clip_laion2b_ft_320", True),
        ("vit_base_patch32_clip_224.openai_ft_in1k", False),
        ("convnext_base.clip_laion2b_augreg_ft_in12k", False),
        ("resnet18.a1_in1k", False),
    ],
)
def test_a_timm_tag_without_a_head_gives_features(name, headless):
    with torch.device("meta"):
        network = timm.create_model(name, num_classes=timm.get_pretrained_cfg(name).num_classes)
    assert (load_classifier(network).output == "features") == headless


def test_a_module_from_python_has_its_statistics_checked():
    assert load_classifier(torchvision.models.squeezenet1_1()).assumed == {"size", "statistics"}
    assert not load_classifier(Classifier(Net())).assumed
