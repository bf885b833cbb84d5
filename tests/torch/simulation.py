"""Quantize-dequantize in plain PyTorch. It shares no code with qfuse."""

import copy
from fnmatch import fnmatchcase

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
    "hif8": (15, _to_hifloat8),
    "fp8_block": _E4M3,
    "mxfp8": _E4M3,
    "mxfp8_ceil": _E4M3,
    "int8_group": _INT8,
    "mxfp4": (6, lambda x: _to_float(x, 1, 0, 6)),
}
# The length of a scale's block along k, where it is not the whole row.
BLOCKS = {"fp8_block": 128} | dict.fromkeys(["mxfp8", "mxfp8_ceil", "mxfp4", "int8_group", "int4"], 32)


def _to_int4(groups):
    """Tries 16 grids on each group, fits each one's scale to its codes, and rounds to the best.

    Two grids can be equally good to seven digits, and then rounding chooses. So this rounds as qfuse does: in fp32,
    counting in steps of the grid, and adding in order.
    """

    def stored(scale):
        return scale.clamp(min=1e-30).bfloat16().float()

    def levels(quotients, zero):
        return quotients.clamp(-8 - zero, 7 - zero).round()

    def total(terms):
        return sum(terms.split(1, -1))

    least, most = groups.amin(-1, keepdim=True).clamp(max=0), groups.amax(-1, keepdim=True).clamp(min=0)
    usual = stored(most / 15 - least / 15)
    best, least_error = groups, torch.tensor(torch.inf)
    for steps in 14.25 + 0.375 * torch.arange(8):
        scale = stored(most / steps - least / steps)
        quotients = groups * (1 / scale)
        for side in (-1, 0):
            zero = (side - (least / 2 + most / 2) * (1 / scale)).clamp(-8, 7).round()
            codes = levels(quotients, zero)
            misses = quotients - codes
            squares, pull, weight = total(torch.stack([misses * misses, misses * codes, codes * codes]))
            fitted = stored(scale + scale * (pull / weight.clamp(min=1)))
            change = (fitted - scale) / scale
            error = (squares + change * (change * weight - 2 * pull)) * (scale / usual) * (scale / usual)
            best = torch.where(error < least_error, levels(groups / fitted, zero) * fitted, best)
            least_error = error.minimum(least_error)
    return best


def rotated(x):
    """By butterflies, which round as qfuse's do. A tail of fewer than 32 stays as it is."""
    whole = x.shape[-1] // 32 * 32
    runs = x[..., :whole].float() * 32**-0.5
    for distance in (1, 2, 4, 8, 16):
        first, second = runs.unflatten(-1, (-1, 2, distance)).unbind(-2)
        runs = torch.stack([first + second, first - second], -2).flatten(-3)
    return torch.cat([runs, x[..., whole:].float()], -1)


def rounded(x, scheme, *, weight=False):
    if scheme == "int4" and not weight:
        scheme = "int8_group"
    rows = x.detach().float().flatten(0, -2)
    m, k = rows.shape
    height = 128 if weight and scheme == "fp8_block" else 1
    width = BLOCKS.get(scheme, k)
    padded = pad(rows, (0, -k % width, 0, -m % height))
    blocks = padded.unflatten(1, (-1, width)).unflatten(0, (-1, height))
    values = _to_int4(blocks) if scheme == "int4" else _scaled(blocks, scheme)
    return values.reshape(padded.shape)[:m, :k].reshape(x.shape)


def _scaled(blocks, scheme):
    size = blocks.abs().amax((1, 3), keepdim=True).clamp(min=1e-30)
    largest, to_format = _FORMATS[scheme]
    if scheme == "mxfp8_ceil":
        scale = 2 ** (size.double() / largest).log2().ceil().float()
    elif scheme.startswith("mx"):
        scale = 2 ** (size.double().log2().floor() - (largest.bit_length() - 1)).float()
    else:
        scale = size / largest
    return to_format(blocks / scale) * scale


class Simulated(torch.nn.Module):
    def __init__(self, layer, scheme, activations=None, rotate=False):
        super().__init__()
        weight = layer.weight if isinstance(layer, torch.nn.Linear) else layer.weight.T
        self.turn, self.activations = rotated if rotate else torch.clone, activations or scheme
        self.weight, self.bias = rounded(self.turn(weight), scheme, weight=True), layer.bias

    def forward(self, x):
        return linear(rounded(self.turn(x), self.activations), self.weight, self.bias)


def simulated(model, scheme, *, overrides=None, **keywords):
    """A copy whose blocks' linear layers round their weights and inputs. Its head stays in floats."""
    model = copy.deepcopy(model)
    for name, layer in list(model.named_modules()):
        own = next((one for pattern, one in (overrides or {}).items() if fnmatchcase(name, pattern)), scheme)
        if type(layer).__name__ in ("Linear", "Conv1D") and name != "lm_head" and own is not None:
            model.set_submodule(name, Simulated(layer, own, **keywords))
    return model
