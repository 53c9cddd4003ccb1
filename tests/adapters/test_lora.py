import copy

import peft
import pytest
import torch
from torch import nn

from voicefit.adapters.lora import lora_forward


@pytest.mark.parametrize("rows", [3, 40], ids=["few rows", "many rows"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 2e-2)])
def test_the_faster_pass_has_the_values_and_gradients_of_pefts(rows, dtype, tolerance):
    torch.manual_seed(0)
    config = peft.LoraConfig(r=4, lora_alpha=12, target_modules=["0"], init_lora_weights=False)
    stock = peft.get_peft_model(nn.Sequential(nn.Linear(16, 24)), config).get_submodule("base_model.model.0")
    ours = copy.deepcopy(stock)
    ours.base_layer.to(dtype)
    x, weights = torch.randn(2, rows, 16, requires_grad=True), torch.randn(2, rows, 24)

    def with_gradients(layer, output):
        trained = [weight for weight in layer.parameters() if weight.requires_grad]
        return [output, *torch.autograd.grad((output * weights).sum(), [x, *trained])]

    with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
        output = lora_forward(ours, x)
    for found, wanted in zip(with_gradients(ours, output), with_gradients(stock, stock(x)), strict=True):
        assert (found - wanted).norm() < tolerance * wanted.norm()
