import copy

import pytest
import torch
from torch import nn

from voicefit.models import choose_compute, halved

pytestmark = pytest.mark.skipif(not halved.IS_AVAILABLE, reason="this build of PyTorch has no FBGEMM")


def layer(rounded):
    torch.manual_seed(0)
    made = nn.Linear(96, 200).requires_grad_(False)
    if rounded:
        made.weight.data = made.weight.half().float()
    halved.halve([made], choose_compute("cpu", "fp32"))
    return made


@pytest.mark.parametrize("rounded", [True, False])
@pytest.mark.parametrize("shape", [(1, 96), (3, 5, 96), (300, 96)])
@torch.no_grad()
def test_the_product_is_that_of_fp32_and_only_a_matrix_that_loses_nothing_is_halved(rounded, shape):
    own, x = layer(rounded), 100 * torch.randn(shape)
    expected = (x.double() @ own.weight.double().T + own.bias).float()
    torch.testing.assert_close(own(x), expected, rtol=1e-5, atol=1e-4)
    assert isinstance(halved._packed[own.weight], torch.ScriptObject) == (rounded and shape[0] < 300)


def test_gradients_pass_and_a_trained_copy_never_uses_the_frozen_matrix():
    own, x = layer(rounded=True), torch.randn(2, 96, requires_grad=True)
    with torch.no_grad():
        before = own(x)
        trained = copy.deepcopy(own)
        trained.weight.mul_(2)
        torch.testing.assert_close(trained(x) - own.bias, 2 * (before - own.bias))
    own(x).sum().backward()
    torch.testing.assert_close(x.grad[0], own.weight.sum(0))
