"""PNA, TGR and ATT: against torchattack, against their formulas, and on transformers of other makes."""

from functools import partial

import pytest
import timm
import torch
import torchattack
from torch.nn import functional as F
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from transformers import ViTConfig, ViTForImageClassification

from lit_adv import ATT, MIFGSM, PNA, TGR, Classifier, Composed, InputError
from lit_adv.core.draws import Draws
from lit_adv.engine.token_objectives import PacedPatchOut, TokenRules
from lit_adv.models.tokens import BlockFinder
from tests.support import Net, pictures

X = pictures(2, 32, dtype=torch.float64)
Y = torch.tensor([1, 2])
SHORT = {"eps": 16 / 255, "steps": 4}
pytestmark = pytest.mark.filterwarnings("ignore:Using a non-full backward hook")


def vit(side=32, patch=8, depth=3, fused=True):
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        network = timm.models.VisionTransformer(side, patch, num_classes=5, embed_dim=8, depth=depth, num_heads=2)
        # Large weights, so that attention is far from uniform and every rule shows in the signs.
        for weight in network.blocks.parameters():
            weight.data.normal_(std=0.4)
    for block in network.blocks:
        block.attn.fused_attn = fused
    return network.double().eval()


@pytest.mark.parametrize(
    ("ours", "settings", "peer", "theirs"),
    [
        (TGR, {}, "TGR", {}),
        (PNA, {"keep": 1}, "PNAPatchOut", {"pna_patchout": False}),
        (ATT, {"patch_out": False, "adaptation": 0.3}, "ATT", {"lambd": 0.3}),
    ],
)
def test_torchattack_gives_the_same_image(ours, settings, peer, theirs):
    """Its hooks need unfused attention, and its ATT leaves no patch out."""
    clean, options = pictures(1, 224, dtype=torch.float64), {"eps": 16 / 255, "steps": 2}
    with torch.random.fork_rng([]):
        attack = getattr(torchattack, peer)(
            vit(224, 16, 12, fused=False), lambda x: x, torch.device("cpu"), "vit_base_patch16_224", **options, **theirs
        )
        expected = attack(clean, Y[:1]).detach()
    torch.testing.assert_close(ours(vit(224, 16, 12), **options, **settings)(clean, Y[:1]), expected, atol=1e-9, rtol=0)
    assert (MIFGSM(vit(224, 16, 12), **options)(clean, Y[:1]) - expected).abs().gt(1e-9).double().mean() > 0.01


def by_hand(network, masks):
    """MI-FGSM on the perturbation within each step's patches."""
    x, velocity = X, 0
    for mask in masks:
        x = x.detach().requires_grad_()
        shown = X + (x - X) * mask.repeat_interleave(8, 2).repeat_interleave(8, 3)
        (gradient,) = torch.autograd.grad(F.cross_entropy(network(shown), Y), x)
        velocity = velocity + gradient / gradient.abs().mean((1, 2, 3), keepdim=True)
        x = (x + 4 / 255 * velocity.sign()).clamp(0, 1)
    return x.detach()


def objective_draws(step):
    return Draws.for_images(X, 0).at(step).at("objective")


def test_pna_follows_its_formula():
    network = vit(fused=False)
    for block in network.blocks:
        block.attn.attn_drop.register_forward_hook(lambda _module, _args, weights: weights.detach())
    masks = [(objective_draws(step).uniform(16).argsort(1) < 10).view(2, 1, 4, 4) for step in range(4)]
    torch.testing.assert_close(PNA(vit(), patches=4, keep=10 / 16, **SHORT)(X, Y), by_hand(network, masks))


def test_att_leaves_out_patches_by_their_importance():
    """With every rule at 1, what is left is the paced PatchOut."""
    network, streams = vit(), []
    hook = network.blocks[-2].register_forward_hook(lambda _module, _args, output: streams.append(output))
    (gradient,) = torch.autograd.grad(network(X).sum(), streams)
    hook.remove()
    importance = (streams[0] * gradient).sum(2)[:, 1:].view(2, 1, 4, 4).detach()
    importance = F.avg_pool2d(F.interpolate(importance, 32, mode="bilinear"), 8)
    low, high = importance.amin((2, 3), keepdim=True), importance.amax((2, 3), keepdim=True)
    last = 0.4 + 0.4 * (importance - low) / (high - low)
    masks = [objective_draws(step).uniform(1, 4, 4) < 0.99 + (last - 0.99) * (step + 1) / 4 for step in range(4)]
    attack = Composed(vit(), steps=4, objective=PacedPatchOut(TokenRules(), steps=4, patches=4))
    torch.testing.assert_close(attack(X, Y), by_hand(network, masks))


def transformers_twin(network, attention):
    config = ViTConfig(
        image_size=32, patch_size=8, hidden_size=8, num_hidden_layers=3, num_attention_heads=2, intermediate_size=32,
        num_labels=5, layer_norm_eps=1e-6, attn_implementation=attention,
    )  # fmt: skip
    twin = ViTForImageClassification(config).double().eval()

    def weights(model, kind):
        return [weight for layer in model.modules() if isinstance(layer, kind) for weight in layer.parameters()]

    for kind in (torch.nn.Conv2d, torch.nn.LayerNorm, torch.nn.Linear):
        vector_to_parameters(parameters_to_vector(ordered(weights(network, kind))), weights(twin, kind))
    twin.vit.embeddings.cls_token.data.copy_(network.cls_token)
    twin.vit.embeddings.position_embeddings.data.copy_(network.pos_embed)
    return Classifier(twin)


def ordered(weights):
    """With each fused qkv layer as three."""
    for weight, bias in zip(weights[::2], weights[1::2], strict=True):
        for pair in zip(weight.split(8), bias.split(8), strict=True) if len(bias) == 24 else [(weight, bias)]:
            yield from pair


@pytest.mark.parametrize("attack", [PNA, TGR, partial(ATT, adaptation=0)])
def test_fused_and_unfused_attention_in_timm_and_transformers_give_one_image(attack):
    expected = attack(vit(), **SHORT)(X, Y)
    for network in (vit(fused=False), transformers_twin(vit(), "sdpa"), transformers_twin(vit(), "eager")):
        # transformers' unfused softmax rounds to single precision.
        assert (attack(network, **SHORT)(X, Y) != expected).double().mean() < 0.002


def test_swins_windows_stay_with_their_image():
    torch.manual_seed(0)
    network = timm.models.SwinTransformer(
        32, 4, num_classes=5, embed_dim=8, depths=(2, 1), num_heads=(1, 2), window_size=4
    )
    with BlockFinder() as finder:
        network.double().eval()(X)
    assert [(len(each.qkv), each.mlp.shape[-1], each.output.shape[-1]) for each in finder.blocks] == [(1, 8, 8)] * 2 + [
        (1, 16, 16)
    ]
    attack = ATT(network, adaptation=1, **SHORT)
    assert torch.equal(attack(X, Y)[1:], attack(X[1:], Y[1:]))


@pytest.mark.parametrize("attack", [PNA, TGR, ATT])
def test_a_network_without_attention_is_refused_before_the_run(attack):
    with pytest.raises(InputError, match=r"needs a transformer.* in Net"):
        attack([vit(), Classifier(Net(classes=5))]).check_inputs(["a"], X[:1])
