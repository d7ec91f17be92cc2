import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from lit_adv.models.backends import small_winograd
from lit_adv.models.backends.cpu import has_onednn_operators


@pytest.mark.skipif(not has_onednn_operators(), reason="needs oneDNN")
@given(st.integers(1, 3), st.integers(1, 9), st.sampled_from([1, 2, 7, 8, 1100]))
def test_it_is_the_convolution_and_its_adjoint(count, height, width):
    generator = torch.Generator().manual_seed(0)
    shapes = (5, 3, 3, 3), (5,), (count, 3, height, width), (count, 5, height, width)
    weight, bias, features, gradient = (torch.randn(shape, generator=generator) for shape in shapes)
    kernel = small_winograd.SmallWinograd(weight, bias)
    found = kernel.forward(features), kernel.adjoint(gradient, features.shape)
    expected = F.conv2d(features, weight, bias, padding=1), F.conv_transpose2d(gradient, weight, padding=1)
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-4)
