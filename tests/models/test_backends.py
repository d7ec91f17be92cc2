"""Every rewrite of a model equals the original."""

import gc
from itertools import product
from unittest.mock import patch

import pytest
import timm
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from benchmarks.memory import kept_bytes, stable_diffusions_vae
from lit_adv import MIFGSM, Classifier, InputError
from lit_adv.models import classifier
from lit_adv.models.autoencoder import load_autoencoder
from lit_adv.models.backends import cpu, decoder, prepacked, winograd
from lit_adv.models.backends.attention import MatrixAttention
from lit_adv.models.backends.prepacked import Prepacked
from lit_adv.models.loading import load_classifier
from lit_adv.models.modules import replica
from lit_adv.models.surrogate import Surrogate
from tests.support import DEVICES, Net, tiny_vae

# Noise, because flat regions tie in max pooling.
X = torch.rand(2, 3, 32, 32, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


def with_gradient(function, inputs):
    inputs = inputs.clone().requires_grad_()
    outputs = function(inputs)
    return outputs.detach(), torch.autograd.grad(outputs.sin().sum(), inputs)[0]


class Tricky(nn.Module):
    """Its convolutions stand next to BatchNorms but must not be folded, and its `view` refuses channels-last."""

    def __init__(self):
        super().__init__()
        self.reused, self.first = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)
        self.activated, self.second = nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4)
        self.head = nn.Linear(4 * 28 * 28, 5)

    def forward(self, x):
        x = self.reused(x)
        x = self.second(self.activated(self.first(x) + x).relu_())
        return self.head(x.view(len(x), -1))


@pytest.mark.parametrize(
    ("name", "norms_left"), [("test_resnet", 0), ("test_efficientnet", 0), ("net", 0), ("tricky", 2)]
)
def test_the_prepared_network_equals_the_original(name, norms_left):
    torch.manual_seed(0)
    network = {"net": Net, "tricky": Tricky}.get(name, lambda: timm.create_model(name))()
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            for values in (module.weight.data, module.bias.data, module.running_mean, module.running_var):
                values.uniform_(0.5, 1.5)
    model = load_classifier(network)
    surrogate = Surrogate([model], [[]], "auto", X)
    (backend,) = surrogate.backends
    norms = [module for module in backend.network.modules() if isinstance(module, nn.BatchNorm2d)]
    assert backend.network is not network and sum("forward" not in vars(norm) for norm in norms) == norms_left
    original = network.double().eval()
    torch.testing.assert_close(
        with_gradient(surrogate.logits, X), with_gradient(lambda x: original(model.inputs(x)), X)
    )


def test_scoring_a_transformer_equals_the_original():
    network = timm.create_model("test_vit", img_size=32).eval()
    torch.testing.assert_close(Classifier(network).logits(X.float()), network(X.float()))


def test_features_are_the_layers_own_despite_folding_and_in_place_activations():
    network = Net().double()
    stem = network.stem(2 * X - 1)
    expected = [stem, network.early.conv(F.leaky_relu(stem, 0.1))]
    surrogate = Surrogate([Classifier(network)], [["stem", "early.conv"]], "auto", X)
    torch.testing.assert_close(surrogate.both(X)[1], expected)


def test_the_rewritten_decoder_equals_the_original():
    vae = tiny_vae().double()
    for module in vae.modules():
        if isinstance(module, nn.GroupNorm):
            module.weight.data.uniform_(0.5, 1.5)
    autoencoder = load_autoencoder(vae)
    latent = autoencoder.encode(X)
    torch.testing.assert_close(
        with_gradient(lambda z: autoencoder.decode(z, (3, 32, 32), torch.float64), latent),
        with_gradient(lambda z: (vae.decode(z / 0.18215).sample + 1) / 2, latent),
    )
    plain = nn.Sequential(vae.post_quant_conv, vae.decoder)
    kinds = {type(layer) for layer in decoder.prepare_decoder(plain, latent, torch.float64).modules()}
    assert {decoder.FusedUpsample, decoder.FrozenGroupNorm} <= kinds


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_sixteen_bit_gradients_survive_a_tiny_loss(precision, device):
    images = X.float().to(device).requires_grad_()

    def gradient(precision):
        logits = Surrogate([Classifier(Net())], [[]], precision, images.detach()).logits(images)
        assert logits.dtype == torch.float32
        return torch.autograd.grad(1e-9 * logits[:, 0].sum(), images)[0].flatten().double()

    low, exact = gradient(precision), gradient("fp32")
    assert 0 < (low - exact).norm() / exact.norm() < 0.2


def test_a_model_that_reads_its_own_batch_norm_is_left_unfolded():
    class Curious(Net):
        def forward(self, x):
            return super().forward(x) * (self.early.norm.num_features / 6)

    assert torch.equal(MIFGSM(Curious())(X), MIFGSM(Net())(X))


def test_auto_gives_way_to_fp32_for_a_model_that_needs_it():
    class Wide(Net):
        def forward(self, x):
            return super().forward(x.float())

    assert torch.equal(MIFGSM(Wide())(X.float()), MIFGSM(Net(), precision="fp32")(X.float()))


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("bf16", 0.03)])
def test_a_prepared_transformer_equals_the_original(precision, tolerance):
    torch.manual_seed(0)
    network = timm.create_model("test_vit", img_size=32, patch_size=4).eval()
    surrogate = Surrogate([Classifier(network)], [[]], precision, X.float())
    assert (MatrixAttention in surrogate.backends[0].modes) == (precision == "bf16")
    for ours, original in zip(*(with_gradient(f, X.float()) for f in (surrogate.logits, network)), strict=True):
        assert (ours - original).norm() < tolerance * original.norm()


@pytest.mark.parametrize("options", [{}, {"scale": 0.9}, {"is_causal": True}, {"attn_mask": torch.eye(32).bool()}])
def test_matrix_attention_equals_the_fused_kernel(options):
    def attend(x):
        return F.scaled_dot_product_attention(x, x.flip(2), x.flip(3), **options)

    with MatrixAttention():
        found = with_gradient(lambda x: attend(x.bfloat16()).double(), X)
    torch.testing.assert_close(found, with_gradient(attend, X), atol=0.03, rtol=0.03)


class Merging(Net):
    """Its view of the batch and the channels as one dimension takes a single channels-last image, but not two."""

    def forward(self, x):
        return super().forward(x.view(-1, *x.shape[2:]).view(x.shape))


class ReadsStorage(Net):
    """Runs on channels-last inputs, and misreads them."""

    def forward(self, x):
        return super().forward(x.as_strided(x.shape, torch.empty(x.shape).stride()))


def test_a_model_that_refuses_channels_last_only_in_a_batch_is_attacked():
    assert torch.equal(MIFGSM(Merging())(X), MIFGSM(Net())(X))


@pytest.mark.parametrize("kind", [Net, Tricky, Merging, ReadsStorage])
def test_scoring_in_parts_equals_the_original(kind, monkeypatch):
    monkeypatch.setattr(classifier, "images_in_cpu_pass", lambda *_: 2)
    network, images = kind().double().eval(), torch.cat([X, X.flip(2), X[:1].flip(3)])
    torch.testing.assert_close(Classifier(network).logits(images), network(images))


@settings(max_examples=25)
@given(
    st.sampled_from([1, 3]), st.tuples(*[st.integers(0, 1)] * 2), st.tuples(*[st.integers(3, 13)] * 2), st.booleans()
)
def test_a_convolution_as_products_equals_the_original(kernel, padding, size, bias):
    torch.manual_seed(0)
    original = nn.Sequential(nn.Conv2d(5, 4, kernel, padding=padding, bias=bias), nn.ReLU(inplace=True)).double()
    fast, features = replica(original), torch.randn(3, 5, *size, dtype=torch.float64)
    everywhere = {"has_vectors": lambda kind: kind == "AVX2", "_WINOGRAD_CHANNELS": 1}
    with patch.multiple(cpu, **everywhere), patch.object(winograd, "_TILES_AT_ONCE", 5):
        cpu.use_fast_convolutions(fast)
        torch.testing.assert_close(with_gradient(fast, features), with_gradient(original, features))
    assert isinstance(fast[0], cpu.FastConv2d) == (kernel == 3)


@pytest.mark.parametrize("vectors", ["AVX2", "AVX512"])
@pytest.mark.parametrize(("name", "options"), [("resnet26", {}), ("test_vit", {"img_size": 32})])
def test_each_cpus_products_equal_the_original(name, options, vectors, monkeypatch):
    monkeypatch.setattr(cpu, "has_vectors", lambda kind: kind == vectors)
    torch.manual_seed(0)
    network = timm.create_model(name, **options, **({} if options else {"zero_init_last": False})).eval()
    surrogate = Surrogate([Classifier(network)], [[]], "fp32", X.float())
    kinds = {type(module) for module in surrogate.backends[0].network.modules()}
    assert (cpu.FastConv2d in kinds) == (name == "resnet26")
    assert (cpu.OneDnnLinears in surrogate.backends[0].modes) == ((name, vectors) == ("test_vit", "AVX512"))
    for ours, original in zip(*(with_gradient(f, X.float()) for f in (surrogate.logits, network)), strict=True):
        assert (ours - original).norm() < 1e-4 * original.norm()


def test_the_decoder_keeps_under_a_third_of_the_plain_ones_activations():
    with torch.device("meta"):
        vae = stable_diffusions_vae()
        latent = torch.empty(1, 4, 28, 28, requires_grad=True)
    fast = decoder.rewritten_decoder(nn.Sequential(vae.post_quant_conv, vae.decoder), latent.device, torch.bfloat16)
    assert 0 < kept_bytes(lambda: fast(latent.bfloat16())) < kept_bytes(lambda: vae.decode(latent)) / 3


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@settings(max_examples=30)
@given(*(st.tuples(*[st.integers(*bounds)] * 2) for bounds in ((1, 4), (1, 2), (0, 2), (4, 13))), st.booleans())
def test_a_prepacked_convolution_equals_the_original(kernel, stride, padding, size, bias):
    torch.manual_seed(0)
    original = nn.Sequential(nn.Conv2d(5, 4, kernel, stride, padding, bias=bias), nn.ReLU(inplace=True))
    fast = replica(original).to(memory_format=torch.channels_last)
    with patch.multiple(cpu, has_vectors=lambda kind: kind == "AVX512", _PREPACKED_WEIGHTS=1):
        cpu.use_fast_convolutions(fast)
    assert isinstance(fast[0].kernel, Prepacked)
    # More shapes than are kept, in both layouts.
    for count, layout in product((1, 3, 2, 1), (torch.channels_last, torch.contiguous_format)):
        features = torch.randn(count, 5, *size).contiguous(memory_format=layout)
        torch.testing.assert_close(with_gradient(fast, features), with_gradient(original, features))


def test_a_prepared_network_has_the_originals_second_derivative():
    def curvature(function):
        images = X.float().requires_grad_()
        (gradient,) = torch.autograd.grad(function(images).sin().sum(), images, create_graph=True)
        return torch.autograd.grad(gradient.square().sum(), images)[0]

    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 96, 4, 4), nn.Tanh(), nn.Conv2d(96, 96, 3, padding=1), nn.AvgPool2d(3, 1, 1), nn.Tanh()]
    network = nn.Sequential(*layers, nn.Flatten(), nn.Linear(96 * 64, 5))
    ours, original = map(curvature, (Surrogate([Classifier(network)], [[]], "fp32", X.float()).logits, network))
    assert (ours - original).norm() < 1e-4 * original.norm()


def test_a_torch_without_the_private_operators_takes_the_plain_path(monkeypatch):
    monkeypatch.setattr(prepacked, "_ONEDNN", object())
    monkeypatch.setattr(cpu, "has_onednn_operators", cpu.has_onednn_operators.__wrapped__)
    monkeypatch.setattr(cpu, "has_vectors", lambda kind: kind == "AVX512")
    monkeypatch.setattr(cpu, "_PREPACKED_WEIGHTS", 1)
    monkeypatch.delattr(torch.cpu, "_is_avx512_bf16_supported", raising=False)
    surrogate = Surrogate([Classifier(Net())], [[]], "auto", X.float())
    assert not any(isinstance(module, cpu.FastConv2d) for module in surrogate.backends[0].network.modules())
    torch.testing.assert_close(with_gradient(surrogate.logits, X.float()), with_gradient(Net(), X.float()))


def test_a_kernel_with_a_wrong_backward_pass_is_not_used(monkeypatch):
    adjoint = winograd.Winograd.adjoint
    monkeypatch.setattr(cpu, "has_vectors", lambda kind: kind == "AVX2")
    monkeypatch.setattr(cpu, "_WINOGRAD_CHANNELS", 1)
    monkeypatch.setattr(winograd.Winograd, "adjoint", lambda *arguments: adjoint(*arguments).flip(3))
    surrogate = Surrogate([Classifier(Net())], [[]], "fp32", X.float())
    torch.testing.assert_close(with_gradient(surrogate.logits, X.float()), with_gradient(Net(), X.float()))


def test_a_wrong_decoder_is_not_used(monkeypatch):
    forward = decoder.FusedUpsample.forward
    monkeypatch.setattr(decoder.FusedUpsample, "forward", lambda self, features: forward(self, features).flip(3))
    vae, latent = tiny_vae(), X[:, :1, :8, :8].float().repeat(1, 4, 1, 1)
    decoded = load_autoencoder(vae).decode(latent, (3, 16, 16), torch.float32)
    torch.testing.assert_close(decoded, (vae.decode(latent / 0.18215).sample + 1) / 2)


def test_a_model_that_16_bits_would_ruin_runs_in_fp32_or_is_refused():
    class Offset(Net):
        def forward(self, x):
            return super().forward((x + 1000) - 1000)

    assert torch.equal(MIFGSM(Offset())(X.float()), MIFGSM(Offset(), precision="fp32")(X.float()))
    with pytest.raises(InputError, match="does not keep its gradient in bf16"):
        MIFGSM(Offset(), precision="bf16")(X.float())


def test_many_image_sizes_keep_few_copies():
    attack = MIFGSM(Net(), steps=1)
    before = len(live_networks())
    for width in range(12, 24):
        attack(X[..., :width].float())
    assert len(live_networks()) - before <= 2


def live_networks():
    gc.collect()
    return [each for each in gc.get_objects() if type(each) is Net]
