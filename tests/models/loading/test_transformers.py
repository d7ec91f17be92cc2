"""`transformers`' processors, backbones and zero-shot models, tiny and saved to a folder."""

import string

import pytest
import torch
import transformers as hf
from torchvision.transforms.functional import to_pil_image

from lit_adv import BFA, FIA, ILA, ILPD, MIFGSM, InputError
from lit_adv.models.loading import load_classifier
from lit_adv.models.loading.processors import measure
from lit_adv.models.loading.zero_shot import class_words
from tests.support import pictures, results

X = pictures(6, 32)
SQUARE = {"height": 32, "width": 32}
SIZES = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 16}
VISION = SIZES | {"image_size": 32, "patch_size": 8}
NAMES = ["ant", "honey bee", "cat", "dog"]


def saved(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return folder


@pytest.mark.parametrize(
    ("kind", "settings", "size"),
    [
        ("ViT", {"size": SQUARE, "image_mean": [0.1, 0.2, 0.3]}, 32),
        ("ViT", {"size": {"height": 24, "width": 40}}, (24, 40)),
        ("ViT", {"size": SQUARE, "do_rescale": False}, 32),
        ("ViT", {"size": SQUARE, "do_normalize": False, "rescale_factor": 1 / 127.5}, 32),
        ("MobileViT", {"size": {"shortest_edge": 32}, "crop_size": SQUARE}, 32),
        ("EfficientNet", {"size": SQUARE, "rescale_offset": True, "rescale_factor": 1 / 127.5}, 32),
        ("EfficientNet", {"size": SQUARE, "include_top": True, "image_std": [0.3, 0.4, 0.5]}, 32),
        ("ConvNext", {"size": {"shortest_edge": 32}, "crop_pct": 1.0}, 32),
    ],
)
def test_our_preprocessing_gives_the_processors_own_output(kind, settings, size):
    processor, images = getattr(hf, f"{kind}ImageProcessor")(**settings), pictures(2, size)
    ours = measure(processor, kind)
    expected = processor(images=[to_pil_image(image) for image in images], return_tensors="pt")["pixel_values"]
    assert ours.size == size
    assert (ours(images) - expected).abs().max() < 1e-4 * expected.std()


def test_a_processor_that_we_cannot_follow_is_refused():
    def with_gamma(**given):
        return {"pixel_values": hf.ViTImageProcessor(do_normalize=False)(**given)["pixel_values"].sqrt()}

    with pytest.raises(InputError, match="does more than resize"):
        measure(with_gamma, "mine")


@pytest.mark.parametrize("kind", [BFA, FIA, ILPD])
def test_feature_attacks_on_a_convnext(tmp_path, kind):
    torch.manual_seed(0)
    config = hf.ConvNextConfig(hidden_sizes=[8, 8, 8, 8], depths=[1] * 4, num_labels=5, initializer_range=0.3)
    saved(tmp_path, hf.ConvNextForImageClassification(config), hf.ConvNextImageProcessor(size={"shortest_edge": 32}))
    model = load_classifier(f"hf:{tmp_path}")
    labels = model.predict(X)
    # The encoder is the layer that returns a ModelOutput.
    adversarial = kind(model, steps=2, layer="convnext.encoder")(X, labels)
    before, after = (torch.nn.functional.cross_entropy(model.logits(each), labels) for each in (X, adversarial))
    assert after > before


@pytest.mark.parametrize("kind", ["Dinov2", "ViT", "ResNet"])
def test_a_bare_backbone_gives_features_and_no_classes(tmp_path, kind):
    backbone = {
        "Dinov2": lambda: hf.Dinov2Model(hf.Dinov2Config(**VISION)),
        "ViT": lambda: hf.ViTModel(hf.ViTConfig(**VISION), add_pooling_layer=False),
        "ResNet": lambda: hf.ResNetModel(hf.ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1])),
    }[kind]().eval()
    saved(tmp_path, backbone, hf.ViTImageProcessor(size=SQUARE))
    output = backbone(2 * X - 1)
    expected = output.last_hidden_state.mean(1) if kind == "ViT" else output.pooler_output.flatten(1)
    backbone.name_or_path = str(tmp_path)
    for model in (load_classifier(f"hf:{tmp_path}"), load_classifier(backbone)):
        torch.testing.assert_close(model.logits(X), expected)
        with pytest.raises(InputError, match="no classification head"):
            MIFGSM(model)(X)


@pytest.fixture(scope="module", params=["CLIP", "Siglip"])
def folder(request, tmp_path_factory):
    letters = [letter + end for letter in f"{string.ascii_lowercase}." for end in ("", "</w>")]
    vocabulary = {token: index for index, token in enumerate([*letters, "<|startoftext|>", "<|endoftext|>"])}
    tokenizer, last = hf.CLIPTokenizer(vocabulary, []), len(vocabulary) - 1
    text = {"vocab_size": last + 1, "max_position_embeddings": 64, "bos_token_id": last - 1, "eos_token_id": last}
    torch.manual_seed(0)
    config = getattr(hf, f"{request.param}Config")(text_config=SIZES | text, vision_config=VISION)
    model = getattr(hf, f"{request.param}Model")(config)
    with torch.no_grad():
        model.logit_scale.fill_(1.5)
    processor = hf.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=SQUARE)
    return saved(tmp_path_factory.mktemp("zero_shot"), model, tokenizer, processor)


def test_zero_shot_scores_equal_the_pipelines(folder):
    classify = hf.pipeline("zero-shot-image-classification", str(folder), device="cpu")
    for option, template in (("", {}), (":prompt=a {} drawing", {"hypothesis_template": "a {} drawing"})):
        logits = load_classifier(f"zero-shot:{folder}{option}").with_class_names(NAMES).logits(X)
        ours = logits.sigmoid() if classify.model.config.model_type == "siglip" else logits.softmax(1)
        answers = [classify(to_pil_image(image), candidate_labels=NAMES, **template) for image in X]
        scores = [{each["label"]: each["score"] for each in answer} for answer in answers]
        torch.testing.assert_close(ours, torch.tensor([[each[name] for name in NAMES] for each in scores]))


def test_a_zero_shot_model_needs_names_and_can_then_be_attacked(folder):
    unnamed = load_classifier(f"zero-shot:{folder}:name=Z")
    with pytest.raises(InputError, match="names of the classes"):
        MIFGSM(unnamed)(X)
    model = unnamed.with_class_names(NAMES)
    assert (model.name, model.count_classes(X), model.with_class_names(NAMES[:2]).count_classes(X)) == ("Z", 4, 2)
    assert unnamed.with_class_names(NAMES).network is model.network
    labels = model.predict(X)
    for attack in (MIFGSM(model, steps=2), ILA(model, steps=3, baseline_steps=1)):
        before, after = (torch.nn.functional.cross_entropy(model.logits(each), labels) for each in (X, attack(X)))
        assert after > before


def test_a_zero_shot_surrogate_and_target_take_the_datas_classes(folder, world, cli, tmp_path):
    name = f"zero-shot:{folder}"
    options = ["--model.steps", 1, "--data.check_labels", False]
    cli(world.command(tmp_path / "a", *options, "--eval.targets", f"[{name}]"))
    cli(world.command(tmp_path / "b", *options, "--model.surrogate", name))
    model = load_classifier(name).with_class_names(["ant", "bee", "cat", "dog"])
    accuracy = (model.predict(world.images) == world.labels).float().mean()
    for run in "ab":
        assert results(tmp_path / run)["models"][name]["clean_accuracy"] == pytest.approx(accuracy)


def test_class_names_become_words():
    words = class_words(["n01440764", "sea_lion", "n02012849", "n03126707"])
    assert words[:2] == ["tench", "sea lion"]
    assert "bird" in words[2]
    assert "lifts" in words[3]
    with pytest.raises(InputError, match="sea lion"):
        class_words(["sea_lion", "sea lion"])
