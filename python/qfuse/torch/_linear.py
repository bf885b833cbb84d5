"""Quantized linear layers that are split among ranks."""

import functools
import warnings
from typing import Any, NoReturn, TypeVar, cast

import torch
from torch import Tensor, fx, nn

import qfuse
from qfuse._communicator import abandon, abandoning
from qfuse._errors import ArgumentError, choice, flag, wrong_kind
from qfuse._operators import EXCHANGES
from qfuse._schemes import token_form
from qfuse.torch import _ops
from qfuse.torch._floats import FloatHooks, check_linear, tensor_of
from qfuse.torch._guards import Guarded, watch_gradients
from qfuse.torch._library import for_graph, name_of
from qfuse.torch._lockstep import agree, alike
from qfuse.torch._recipes import BFLOAT16, STATIC, Recipe, recipe_of
from qfuse.torch._shares import Share, Split, share_of, size_of, slices_of
from qfuse.torch._weights import Codes, Floats, Source, source_of, stored_bytes

Layer = TypeVar("Layer", bound="ParallelLinear")

# Text that was not calibrated on exceeds the samples' range, and clipping costs more than a coarser step.
HEADROOM = 1.5


def _as_type(tensor: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    return tensor.to(dtype) if tensor is not None and tensor.dtype != dtype else tensor


def _given_source(linear: Any, scheme: str, activations: str | None, rotate: bool, bias: Tensor | None) -> Source:
    if not isinstance(linear, qfuse.Quantized):
        recipe = recipe_of(scheme, activations, rotate)
        check_linear(linear, "linear")
        if bias is not None:
            raise ArgumentError("bias is given, but goes only with a Quantized, since a float layer has its own")
        return source_of(linear, recipe)
    codes = Codes.of(linear)
    if scheme not in ("int8", codes.scheme):
        raise ArgumentError(f"scheme is {scheme!r}, but linear has {codes.scheme} codes, which are kept; leave it out")
    if flag("rotate", rotate) and not codes.rotated:
        raise ArgumentError("rotate is True, but linear's codes are not rotated; give that to qfuse.quantize")
    if bias is not None and not isinstance(bias, Tensor):
        raise wrong_kind("bias", bias, "a tensor")
    if bias is not None and bias.shape != codes.shape[:1]:
        raise ArgumentError(f"bias has shape {tuple(bias.shape)}, but must have {codes.shape[:1]}")
    return Source(codes, _ops.detached(bias), recipe_of(codes.scheme, activations, codes.rotated))


class ParallelLinear(Guarded):
    """One rank's part of a layer. Only a subclass that keeps floats has no recipe."""

    # Whether the ranks divide the inputs and sum their results, or divide the outputs.
    _SUMS: bool

    bias: Tensor | None
    _recipe: Any
    _partial_scales: Tensor | None
    _sum_scales: Tensor | None

    def __init__(
        self, source: Source, comm: qfuse.Communicator | None, shares: tuple[Share, ...], exchange: str = "plain"
    ) -> None:
        """`shares` are this rank's of the divided dimension: one, or in a merged layer one for each of its parts."""
        super().__init__()
        choice("exchange", exchange, EXCHANGES)
        weight, bias, recipe = source.weight, source.bias, source.recipe
        self.share = slice(shares[0].start, shares[0].stop)
        self._recipe, self._comm, self._exchange, self._input_scale = recipe, comm, exchange, source.input_scale
        self._comm_name = name_of(comm) if comm is not None and self._SUMS else None
        self._split = Split(shares, name_of(comm)) if comm is not None and comm.size > 1 else None
        rows = [slice(0, weight.shape[0])] if self._SUMS else slices_of(shares)
        columns = self.share if self._SUMS else slice(0, weight.shape[1])
        self.out_features, self.in_features = sum(run.stop - run.start for run in rows), columns.stop - columns.start
        self._keep(weight, rows, columns)
        # The keywords move the cuts, and a sum of shares that overlap would look like any other.
        self._compares = False
        if recipe is not None and recipe.extras and self._SUMS and comm is not None and comm.size > 1:
            self._compares = True
            _ops.BEFORE_FIRST_PRODUCT[self._weight] = functools.partial(agree, comm, f"ran a layer of {recipe.name}")
        self._float_hooks = FloatHooks(source.module)
        # A block sets this while it runs module by module, and a call then takes and gives all features.
        self._whole = False
        self.register_buffer("bias", None if bias is None else torch.cat([bias[run] for run in rows]))
        self.register_buffer("_partial_scales", None)
        self.register_buffer("_sum_scales", None)

    @classmethod
    def _of(
        cls: type[Layer], source: Source, comm: qfuse.Communicator | None, *shares: Share, exchange: str = "plain"
    ) -> Layer:
        """For a model, which chooses the shares of all its layers together."""
        layer = cls.__new__(cls)
        ParallelLinear.__init__(layer, source, comm, shares, exchange)
        return layer.eval()

    @classmethod
    def _usual_share(cls, source: Source, comm: qfuse.Communicator | None, multiple_of: int | None = None) -> Share:
        features = source.weight.shape[cls._SUMS]
        if multiple_of is None:
            # The inputs' cuts, so that a column-parallel layer's outputs suit a row-parallel one of its kind.
            multiple_of = source.weight.cuts(source.recipe, True).chosen(features, size_of(comm))
        return share_of(features, multiple_of, comm)

    def _keep(self, weight: Floats | Codes, rows: list[slice], columns: slice) -> None:
        codes = weight.codes(rows, columns, self._recipe)
        self._weight = codes.pack()
        self._weight_name = name_of(self._weight)
        self._stored_bytes = stored_bytes(codes)

    @property
    def weight_bytes(self) -> int:
        """The memory that this rank's codes and scales take."""
        return self._weight.nbytes

    def forward(self, x: Tensor | qfuse.Quantized, residual: Tensor | None = None) -> Tensor:
        if isinstance(x, fx.Proxy):
            result: Tensor = _ops.symbolic_call(self, x, residual)
            return result
        try:
            if self._whole or self._float_hooks.remain():
                return self._as_float_layer(x, residual)
            return self._product(x, residual)
        except BaseException as error:
            # In a block that runs module by module, the model settles its errors.
            if not self._whole:
                abandon(self._comm, error)
            raise

    def _as_float_layer(self, x: Tensor | qfuse.Quantized, residual: Tensor | None) -> Tensor:
        """The float layer's hooks see floats, all features, and no residual."""
        if isinstance(x, qfuse.Quantized):
            x = _ops.dequantize(x.codes, x.scales, self._scheme_of(x), x.rotated, getattr(torch, x.dtype))
        shares = None if self._whole else self._split
        result = self._float_hooks.around(self._whole_product, shares.gather(x) if shares and self._SUMS else x)
        result = shares.own(result) if shares and not self._SUMS else result
        return result if residual is None else result + residual

    def _whole_product(self, x: Tensor) -> Tensor:
        if self._split is None:
            return self._product(x)
        watch_gradients(x)
        x = alike(x, "inputs to a layer", self._split.comm_name)
        return self._product(self._split.own(x)) if self._SUMS else self._split.gather(self._product(x))

    def _product(self, x: Tensor | qfuse.Quantized, residual: Tensor | None = None) -> Tensor:
        if torch.is_grad_enabled():
            watch_gradients(x, residual)
        traced, recipe = _ops.is_traced(), self._recipe
        tokens = self._tokens_of(x, traced)
        codes, scales = (tokens.codes, tokens.scales) if isinstance(tokens, qfuse.Quantized) else (tokens, None)
        usual = torch.bfloat16 if scales is None else getattr(torch, tokens.dtype)
        dtype = x.dtype if isinstance(x, Tensor) else usual
        if torch._C._is_any_autocast_enabled() and torch.is_autocast_enabled(device := codes.device.type):
            # Autocast's operators take float32 and its own type, but some refuse the other 16-bit one.
            dtype = dtype if dtype == torch.float32 else torch.get_autocast_dtype(device)
            if isinstance(residual, Tensor) and residual.dtype != dtype:
                return self._product(x if scales is None else tokens) + residual.detach()
        bias, partial_scales, sum_scales = _as_type(tensor_of(self, "bias"), dtype), None, None
        if self._exchange == "int8":
            partial_scales, sum_scales = _as_type(self._partial_scales, dtype), _as_type(self._sum_scales, dtype)
        if traced:
            result = _ops.linear(
                codes,
                self.out_features,
                dtype,
                scales,
                BFLOAT16 if scales is None else self._scheme_of(tokens),
                recipe.rotate,
                for_graph(self._weight_name),
                None if bias is None else bias.detach(),
                _ops.detached(residual),
                None if self._comm_name is None else for_graph(self._comm_name),
                self._exchange,
                partial_scales,
                sum_scales,
            )
        else:
            if self._compares:
                _ops.prepare_product(self._weight)
            result = qfuse.linear(
                tokens,
                self._weight,
                bias=bias,
                residual=residual,
                dtype=None if dtype is usual else dtype,
                comm=self._comm if self._SUMS else None,
                exchange=self._exchange,
                exchange_scales=None if partial_scales is None else qfuse.ExchangeScales(partial_scales, sum_scales),
            )
        return cast(Tensor, result)

    def _partials(self, x: Tensor | qfuse.Quantized) -> Tensor:
        """This rank's product, with nothing added."""
        return cast(Tensor, qfuse.linear(self._tokens_of(x, False), self._weight, dtype=x.dtype))

    def _tokens_of(self, x: Tensor | qfuse.Quantized, traced: bool) -> Any:
        recipe = self._recipe
        if isinstance(x, qfuse.Quantized):
            return x
        if self._input_scale is not None:
            return _ops.static_tokens_of(x, STATIC[recipe.activations], self._input_scale)
        if recipe.activations == BFLOAT16:
            return _ops.detached(x).bfloat16()
        return _ops.tokens_of(x, recipe.activations, recipe.rotate, traced)

    def _scheme_of(self, x: qfuse.Quantized) -> str:
        """The operators know tokens only by their scheme."""
        recipe: Recipe = self._recipe
        scheme = STATIC.get(recipe.activations, recipe.activations)
        form = token_form(scheme, recipe.rotate)
        if (x.code_type, x.granularity, x.rotated) != (form.code_type, form.granularity, form.rotated):
            raise ArgumentError(
                f"x has {'rotated ' * x.rotated}{x.code_type} codes by {x.granularity}, but must be for "
                f"{recipe.activations}, with rotate={recipe.rotate}"
            )
        return scheme

    def _is_fixed(self, name: str, value: object) -> bool:
        if name == "bias" and isinstance(value, Tensor):
            return value.shape != (self.out_features,)
        return name == "weight"

    def __setattr__(self, name: str, value: Any) -> None:
        self._refuse_if_fixed(name, value)
        super().__setattr__(name, value)

    def _save_to_state_dict(self, *_: object) -> NoReturn:
        raise qfuse.Error("a quantized layer cannot be saved; save the float one, and convert it after loading")

    def extra_repr(self) -> str:
        recipe = "scheme=None" if self._recipe is None else self._recipe.as_keywords()
        return f"in_features={self.in_features}, out_features={self.out_features}, {recipe}"


class ColumnParallelLinear(ParallelLinear):
    """This rank's share of the outputs of the float layer `linear`; it exchanges nothing.

    Shares are cut at multiples of `multiple_of`, which by default keeps scale blocks and rotated runs whole, and may
    differ in size. `share` is the slice of outputs that this rank has. A call takes floats, or the tokens from
    `AddNormQuant`, and an optional `residual` to add. `activations` and `rotate` are as in `convert`.

    `linear` may also be a `Quantized` weight, with an optional `bias`. Its codes are kept, and it sets the scheme.
    """

    _SUMS = False

    def __init__(
        self,
        linear: nn.Module | qfuse.Quantized,
        scheme: str = "int8",
        *,
        comm: qfuse.Communicator | None = None,
        multiple_of: int | None = None,
        activations: str | None = None,
        rotate: bool = False,
        bias: Tensor | None = None,
    ) -> None:
        source = _given_source(linear, scheme, activations, rotate, bias)
        super().__init__(source, comm, (self._usual_share(source, comm, multiple_of),))


class RowParallelLinear(ParallelLinear):
    """Takes this rank's share of the inputs of the float layer `linear`, and gives every rank the whole output.

    `share` is that slice, cut as a `ColumnParallelLinear` cuts its outputs. The bias and a call's `residual` count
    once. `exchange` is "plain", "fp8", or after `calibrate` "int8". `activations` and `rotate` are as in `convert`.

    `linear` may also be a `Quantized` weight, with an optional `bias`. Its codes are kept, and it sets the scheme.
    """

    _SUMS = True

    def __init__(
        self,
        linear: nn.Module | qfuse.Quantized,
        scheme: str = "int8",
        *,
        comm: qfuse.Communicator | None = None,
        multiple_of: int | None = None,
        exchange: str = "plain",
        activations: str | None = None,
        rotate: bool = False,
        bias: Tensor | None = None,
    ) -> None:
        source = _given_source(linear, scheme, activations, rotate, bias)
        super().__init__(source, comm, (self._usual_share(source, comm, multiple_of),), exchange)

    def calibrate(
        self, x: Tensor | qfuse.Quantized, *, headroom: float = HEADROOM, widen: bool | None = None
    ) -> qfuse.Clipping:
        """Sets the int8 exchange's scales from sample inputs, as `qfuse.calibrate` finds them. All ranks must call.

        With `widen` the scales also cover the earlier calls' samples, as a loop over batches needs. Otherwise they
        replace the earlier scales, with a warning unless `widen` is False.
        """
        if self._exchange != "int8":
            raise ArgumentError(f"exchange is {self._exchange!r}, but must be 'int8' for a layer to be calibrated")
        with abandoning(self._comm):
            partials = self._partials(x)
        (partial, total), clipping = qfuse.calibrate(partials, comm=self._comm, headroom=headroom)
        if self._partial_scales is not None and self._sum_scales is not None:
            if widen:
                partial, total = partial.maximum(self._partial_scales), total.maximum(self._sum_scales)
            elif widen is None:
                warnings.warn(
                    "calibrate replaces the earlier call's scales; pass widen=True to cover its samples too, or "
                    "widen=False to start again",
                    stacklevel=2,
                )
        self._partial_scales, self._sum_scales = partial, total
        return clipping

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, exchange={self._exchange!r}"
