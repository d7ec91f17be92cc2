import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from benchmarks.masks import JPEG_QUALITY, jpeg, median
from lit_adv import Classifier
from lit_adv.audit.opened import Opened, find_opening
from tests.support import Net, pictures

NET, IMAGES = Net().requires_grad_(False), pictures(4)
MIX = torch.randn(4, 10, generator=torch.Generator().manual_seed(0))


class Backwards(torch.autograd.Function):
    @staticmethod
    def forward(context, images):
        return images.clone()

    @staticmethod
    def backward(context, gradient):
        return -gradient


def in_inference_mode(x):
    with torch.inference_mode():
        return NET(x).mul_(2).relu_().add_(NET(x))


def quantised_features(x):
    return NET.classify((NET.features(x) * 50).to(torch.int16).float() / 50)


def swapped_in_numpy(x):
    return NET(torch.tensor(np.asarray(x.detach().permute(0, 2, 3, 1))[..., ::-1].copy()).permute(0, 3, 1, 2).flip(1))


HIDDEN = {
    "round": lambda x: NET((x * 255).round() / 255),
    "in place": lambda x: NET(x.mul_(255).add_(0.5).floor_().div_(255)),
    "floor division": lambda x: NET((x * 256 // 2) / 128),
    "uint8": lambda x: NET((x * 255).to(torch.uint8) / 255),
    "detach": lambda x: NET.classify(NET.features(x).detach()),
    "data": lambda x: NET(x.data),
    "no_grad": torch.no_grad()(lambda x: NET(x)),
    "integer features": quantised_features,
    "features in NumPy": lambda x: NET.classify(torch.from_numpy(NET.features(x).detach().numpy())),
    "lists": lambda x: NET(torch.tensor(x.tolist())),
    "classes": lambda x: NET(x).argmax(1).numpy(),
    "top three": lambda x: NET(x).topk(3).indices[:, 0],
    "one-hot": lambda x: F.one_hot(NET(x).argmax(1), 10).float(),
    "whole percent": lambda x: ((NET(x) * 100).softmax(1) * 100).round(),
}


def gradient(network):
    images = IMAGES.clone().requires_grad_()
    return torch.autograd.grad((network(images) * MIX).sum(), images)[0].flatten(1)


def opened(network, means="through"):
    model = Classifier(network, private=True)
    return Opened(model, find_opening(model, IMAGES), means)


@pytest.mark.parametrize("name", HIDDEN)
def test_the_hidden_logits_and_gradient_are_found(name):
    view = opened(HIDDEN[name])
    assert torch.equal(view(IMAGES).argmax(1), Classifier(HIDDEN[name]).predict(IMAGES.clone()))
    assert F.cosine_similarity(gradient(view), gradient(NET)).min() > 0.9


def test_inference_mode_and_overwritten_activations_keep_their_gradient():
    expected = gradient(lambda x: (2 * NET(x)).relu() + NET(x))
    assert torch.allclose(gradient(opened(in_inference_mode)), expected, atol=1e-5)


class Rounding(nn.Module):
    def forward(self, x):
        return (x * 255).round() / 255


def test_exported_and_scripted_programs_are_opened():
    model, batch = nn.Sequential(Rounding(), NET), ({0: torch.export.Dim.DYNAMIC},)
    for program in (
        torch.export.export(model, (IMAGES,), dynamic_shapes=batch).module(),
        torch.jit.trace(model, IMAGES),
    ):
        assert F.cosine_similarity(gradient(opened(program)), gradient(NET)).min() > 0.99


def test_a_lying_gradient_is_noticed_and_bypassed():
    view = opened(lambda x: NET(Backwards.apply(x)), "bypass")
    assert not view.opening.linear_front
    assert F.cosine_similarity(gradient(view), gradient(NET)).min() > 0.99
    assert opened(lambda x: NET(F.interpolate(x[..., 2:-2, 2:-2], 24))).opening.linear_front


def test_channels_that_were_swapped_outside_torch_are_bypassed():
    view = opened(swapped_in_numpy, "bypass")
    assert not view.opening.linear_front
    assert F.cosine_similarity(gradient(view), gradient(NET)).min() > 0.99


def test_a_jpeg_codec_is_known_by_its_quality_and_nothing_else_is_taken_for_one():
    assert opened(lambda x: NET(jpeg(x))).opening.jpeg_quality == JPEG_QUALITY
    assert opened(lambda x: NET(median(x))).opening.jpeg_quality is None


def test_a_thermometer_code_gets_a_gradient_that_points_the_right_way():
    decode = nn.Conv2d(48, 3, 1, bias=False).requires_grad_(False)
    decode.weight.copy_(torch.eye(3).repeat(1, 16)[..., None, None] / 16)
    view = opened(lambda x: NET(decode(torch.cat([x > (level + 0.5) / 16 for level in range(16)], 1).float())))
    assert F.cosine_similarity(gradient(view), gradient(NET)).min() > 0.7


def test_a_single_logit_behind_a_threshold_becomes_two():
    single = Net(classes=1).requires_grad_(False)
    single.head.bias -= single(IMAGES).mean()
    logits = opened(lambda x: (single(x)[:, 0].sigmoid() > 0.5).long())(IMAGES)
    assert torch.allclose(logits[:, 1] - logits[:, 0], single(IMAGES)[:, 0], atol=1e-5)


def test_logits_that_are_not_the_answer_are_not_taken():
    assert find_opening(Classifier(lambda x: (NET(x).argmax(1) + 1) % 10), IMAGES) is None
