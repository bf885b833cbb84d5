"""An argument of the wrong kind is refused by its name, and none is silently ignored."""

import copy
import inspect

import ml_dtypes
import numpy as np
import pytest

import qfuse

X = np.arange(64, dtype=np.float32).reshape(2, 32)
GAMMA = np.ones(32, np.float32)
Q = qfuse.quantize(X, "int8")


def alone():
    return qfuse.Communicator.for_threads(1)[0]


def good_calls():
    scales = qfuse.ExchangeScales(GAMMA, GAMMA)
    return {
        qfuse.quantize: {"values": X, "scheme": "int8"},
        qfuse.Quantized: {"codes": Q.codes, "scales": Q.scales, "granularity": "row"},
        Q.dequantize: {},
        qfuse.linear: {"x": Q, "weight": Q},
        qfuse.add_norm_quant: {"x": X, "gamma": GAMMA},
        qfuse.add_norm_quant_static: {"x": X, "gamma": GAMMA, "scales": GAMMA},
        qfuse.linear_act_quant: {"x": Q, "weight": Q},
        qfuse.linear_add_norm_quant: {"x": Q, "weight": Q, "gamma": GAMMA[:2]},
        qfuse.own_rows: {"rows": 3, "comm": alone()},
        qfuse.all_reduce: {"x": X, "comm": alone()},
        qfuse.calibrate: {"partials": X},
        qfuse.count_clipping: {"partials": X, "scales": scales},
        qfuse.run_ranks: {"function": repr, "size": 1},
        qfuse.set_threads: {"threads": 0},
        qfuse.Communicator.for_threads: {"size": 1},
        qfuse.Communicator.join: {"root": qfuse.Communicator.new_root(), "rank": 0, "size": 1},
        qfuse.Communicator.from_mpi: {"comm": None},
    }


def test_the_table_has_every_public_function_that_takes_arguments():
    public = {getattr(qfuse, name) for name in qfuse.__all__}
    assert set(filter(inspect.isfunction, public)) - set(good_calls()) == {qfuse.info}


@pytest.mark.parametrize("function", good_calls(), ids=lambda function: function.__name__)
@pytest.mark.parametrize("wrong", [None, "text", b"bytes", [[1]], {}, 1j, object], ids=repr)
def test_a_wrong_argument_is_named(function, wrong):
    for name, parameter in inspect.signature(function).parameters.items():
        takes_it = name in ("arguments", "processes") or (name, wrong) in (("root", "text"), ("function", object))
        if takes_it or wrong is parameter.default:
            continue
        with pytest.raises((TypeError, qfuse.ArgumentError), match=rf"\b{name}\S* (is|has) .*must"):
            function(**good_calls()[function] | {name: wrong})


@pytest.mark.parametrize("size", [2**40, np.int64(2**40), -(2**80)])
def test_an_integer_beyond_any_range_is_a_bad_value(size):
    with pytest.raises(qfuse.ArgumentError, match=f"size is {size}"):
        qfuse.Communicator.for_threads(size)


def test_numpy_numbers_serve_as_numbers():
    assert qfuse.Communicator.join(qfuse.Communicator.new_root(), np.int64(0), np.uint8(1)).size == 1
    given, plain = (qfuse.add_norm_quant(X, GAMMA, epsilon=epsilon)[0] for epsilon in (np.float32(64), 64))
    np.testing.assert_array_equal(given.scales, plain.scales)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("values", lambda mask: qfuse.quantize(mask(X), "int8").codes),
        ("gamma", lambda mask: qfuse.add_norm_quant(X, mask(GAMMA))[0].codes),
        ("bias", lambda mask: qfuse.linear(Q, Q, bias=mask(GAMMA[:2]))),
        ("scales", lambda mask: qfuse.Quantized(Q.codes, mask(Q.scales), "row").dequantize()),
        ("partials", lambda mask: qfuse.calibrate([X, mask(X)])[0].sum),
    ],
)
def test_a_masked_array_is_refused_only_if_it_hides_something(name, call):
    for nothing in (np.ma.nomask, False):
        np.testing.assert_array_equal(call(lambda array, mask=nothing: np.ma.array(array, mask=mask)), call(np.asarray))
    with pytest.raises(qfuse.ArgumentError, match=f"{name} has masked elements"):
        call(lambda array: np.ma.array(array, mask=np.arange(array.size) == 1))


def test_a_masked_out_gets_its_values_and_keeps_its_mask():
    out = np.ma.array(np.zeros_like(X), mask=X > 9)
    qfuse.all_reduce(X, alone(), out=out)
    np.testing.assert_array_equal(out.data, X)
    np.testing.assert_array_equal(out.mask, X > 9)


@pytest.mark.parametrize("dtype", ["float32", np.float32, np.dtype("float32"), "f4"])
def test_a_dtype_beside_out_must_agree_with_it(dtype):
    np.testing.assert_array_equal(qfuse.linear(Q, Q, out=np.zeros((2, 2), "f4"), dtype=dtype), qfuse.linear(Q, Q))
    out = np.zeros((2, 2), ml_dtypes.bfloat16)
    with pytest.raises(qfuse.ArgumentError, match=r"dtype is float32, but .* out's type, bfloat16"):
        qfuse.linear(Q, Q, out=out, dtype=dtype)
    assert not out.any()


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_of_a_packed_weight_serves(duplicate):
    np.testing.assert_array_equal(qfuse.linear(Q, duplicate(Q.pack())), qfuse.linear(Q, Q))
