"""Quantize-dequantize in plain PyTorch. It shares no code with qfuse."""

import copy

import torch
from torch.nn.functional import linear, pad


def _to_float(x, mantissa_bits, least_exponent, largest):
    step = torch.exp2(x.abs().log2().floor().clamp(min=least_exponent) - mantissa_bits)
    return ((x / step).round() * step).clamp(-largest, largest)


def _to_hifloat8(x):
    exponent = x.abs().log2().floor().clamp(min=-22)
    mantissa_bits = sum((exponent.abs() <= most).int() for most in (3, 7, 15))
    step = torch.exp2(exponent - mantissa_bits)
    return x.sign() * ((x.abs() / step + 0.5).floor() * step).clamp(max=32768)


# The largest value, and the rounding.
_INT8 = 127, torch.round
_E4M3 = 448, lambda x: _to_float(x, 3, -6, 448)
_FORMATS = {
    "int8": _INT8,
    "fp8_e4m3": _E4M3,
    "fp8_e5m2": (57344, lambda x: _to_float(x, 2, -14, 57344)),
    "hif8": (32768, _to_hifloat8),
    "fp8_block": _E4M3,
    "mxfp8": _E4M3,
    "mxfp4": (6, lambda x: _to_float(x, 1, 0, 6)),
}


def rounded(x, scheme, *, weight=False):
    rows = x.detach().float().flatten(0, -2)
    m, k = rows.shape
    height = 128 if weight and scheme == "fp8_block" else 1
    width = {"fp8_block": 128, "mxfp8": 32, "mxfp4": 32}.get(scheme, k)
    padded = pad(rows, (0, -k % width, 0, -m % height))
    blocks = padded.unflatten(1, (-1, width)).unflatten(0, (-1, height))
    size = blocks.abs().amax((1, 3), keepdim=True).clamp(min=1e-30)
    largest, to_format = _FORMATS[scheme]
    if scheme.startswith("mx"):
        scale = 2 ** (size.double().log2().floor() - (largest.bit_length() - 1)).float()
    else:
        scale = size / largest
    values = to_format(blocks / scale) * scale
    return values.view(padded.shape)[:m, :k].reshape(x.shape)


class Simulated(torch.nn.Module):
    def __init__(self, layer, scheme):
        super().__init__()
        weight = layer.weight if isinstance(layer, torch.nn.Linear) else layer.weight.T
        self.weight, self.bias, self.scheme = rounded(weight, scheme, weight=True), layer.bias, scheme

    def forward(self, x):
        return linear(rounded(x, self.scheme), self.weight, self.bias)


def simulated(model, scheme):
    """A copy whose blocks' linear layers round their weights and inputs. Its head stays in floats."""
    model = copy.deepcopy(model)
    for name, layer in list(model.base_model.named_modules()):
        if type(layer).__name__ in ("Linear", "Conv1D"):
            model.base_model.set_submodule(name, Simulated(layer, scheme))
    return model
