"""However a module is put together, the gradient that an attack uses is plain autograd's."""

import types

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations, prune

from lit_adv import Attack

X = torch.rand(3, 3, 12, 12, generator=torch.Generator().manual_seed(0))
WIDTH = 24  # wide enough for the CPU's kernels


class Odd(nn.Module):
    def __init__(self):
        super().__init__()
        self.alias = None
        self.convs = nn.ModuleList(nn.Conv2d(WIDTH if index else 3, WIDTH, 3, padding=1) for index in range(4))
        self.norms = nn.ModuleList(nn.BatchNorm2d(WIDTH) for _ in range(4))
        self.head = nn.Linear(WIDTH * 4, 5)
        self.order, self.after = [0, 1, 2, 3], []
        for norm in self.norms:
            for values in (norm.weight.data, norm.running_var):
                values.uniform_(0.3, 2)
            norm.running_mean.normal_(0, 0.3)

    def forward(self, x):
        for index in self.order:
            x = F.silu(self.norms[index](self.convs[index](x)), inplace=True)
        for step in self.after:
            x = step(self, x)
        return self.head(F.adaptive_avg_pool2d(x, 2).flatten(1))


class Wrapper(nn.Module):
    def __init__(self, inner, first=None):
        super().__init__()
        self.first = first
        self.inner = inner

    def forward(self, x):
        return self.inner(x)


class Hidden(nn.Module):
    """Holds its network in a list, where `modules()` does not look."""

    def __init__(self, inner):
        super().__init__()
        self.held = [inner]

    def forward(self, x):
        return self.held[0](x)


class Shifted(nn.Conv2d):
    def forward(self, x):
        return super().forward(x).roll(1, 3)


def keep(net, x):
    net.kept = x
    return x


def own_forward(layer):
    layer.forward = types.MethodType(lambda self, x: type(self).forward(self, x).sin(), layer)


def closed_forward(layer):
    forward = layer.forward
    layer.forward = lambda x: 2 * forward(x)


def through_a_global(net):
    script = {"net": net}
    exec("def helper(x): return [net(each) for each in [x]][0]\ndef predict(x): return helper(x)", script)
    return script["predict"]


ODDITIES = {
    "aliased": lambda net, i: setattr(net, "alias", net.convs[i]),
    "shared weight": lambda net, i: setattr(net.convs[1], "weight", net.convs[2].weight),
    "shared norm": lambda net, i: net.norms.__setitem__(i, net.norms[0]),
    "reused": lambda net, i: net.order.append(i),
    "weight read": lambda net, i: net.after.append(lambda net, x: F.conv2d(x, net.convs[i].weight, padding=1)),
    "statistic read": lambda net, i: net.after.append(lambda net, x: x * net.norms[i].weight.view(-1, 1, 1)),
    "forward called": lambda net, i: net.after.append(lambda net, x: x + net.norms[i].forward(x)),
    "forward hook": lambda net, i: net.convs[i].register_forward_hook(lambda _, __, y: y.flip(2)),
    "pre-hook": lambda net, i: net.norms[i].register_forward_pre_hook(lambda _, args: args[0].abs()),
    "gradient hook": lambda net, i: net.convs[i].register_full_backward_hook(lambda _, g, __: (g[0].flip(3),)),
    "own forward": lambda net, i: own_forward(net.convs[i]),
    "own norm": lambda net, i: own_forward(net.norms[i]),
    "closure": lambda net, i: closed_forward(net.convs[i]),
    "subclass": lambda net, i: net.convs.__setitem__(i, Shifted(WIDTH, WIDTH, 3, padding=1)),
    "pruned": lambda net, i: prune.l1_unstructured(net.convs[0], "weight", 0.3),
    "weight norm": lambda net, i: parametrizations.weight_norm(net.convs[3]),
    "keeps an activation": lambda net, i: net.after.append(keep),
    "view": lambda net, i: net.after.append(lambda _, x: x.view(-1, *x.shape[2:]).view(x.shape)),
    "reads storage": lambda net, i: net.after.append(lambda _, x: x.as_strided(x.shape, torch.empty(x.shape).stride())),
    "fp32 constant": lambda net, i: net.after.append(lambda _, x: x * torch.linspace(0, 1, 12, dtype=torch.float32)),
}
WRAPPERS = {
    "bare": lambda net: net,
    "weightless": Wrapper,
    "first layer first": lambda net: Wrapper(net, net.convs[0]),
    "hidden": Hidden,
    "function": lambda net: lambda x: net(x),
    "in an object": lambda net: (lambda box: lambda x: box.net(x))(types.SimpleNamespace(net=net)),
    "a helper's global": through_a_global,
    "method": lambda net: net.forward,
}


def gradient_of(function, images):
    with torch.enable_grad():
        images = images.clone().requires_grad_()
        return torch.autograd.grad(function(images).sin().sum(), images)[0]


class Spy(Attack):
    def craft(self, job):
        self.gradient = gradient_of(job.surrogate.logits, job.images)
        return job.images


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("auto", 0.1)])
@settings(max_examples=100)
@given(
    oddities=st.dictionaries(st.sampled_from(list(ODDITIES)), st.integers(1, 3), max_size=4),
    wrapper=st.sampled_from(list(WRAPPERS)),
    training=st.booleans(),
    seed=st.integers(0, 99),
)
@example(oddities={}, wrapper="first layer first", training=False, seed=0)
def test_the_gradient_is_plain_autograds(precision, tolerance, oddities, wrapper, training, seed):
    torch.manual_seed(seed)
    net = Odd()
    for name, index in oddities.items():
        ODDITIES[name](net, index)
    model = WRAPPERS[wrapper](net.eval())
    expected = gradient_of(model, X)
    net.train(training)
    buffers = [buffer.clone() for buffer in net.buffers()]

    (spy := Spy(model, precision=precision))(X)
    assert (spy.gradient - expected).norm() <= tolerance * expected.norm()
    assert all(module.training == training for module in net.modules())
    assert all(map(torch.equal, net.buffers(), buffers))
    assert all(weight.requires_grad and weight.grad is None for weight in net.parameters())
