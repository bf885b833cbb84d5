"""A `Quantized` of tensors can be pickled, saved, copied and sent between ranks."""

import copy
import io
import pickle
import runpy
from pathlib import Path

import pytest
import torch

import qfuse

_pickled = runpy.run_path(str(Path(__file__).parents[1] / "python/pickled.py"))
SAVED, assert_same, samples = (_pickled[name] for name in ("SAVED", "assert_same", "samples"))


def through_pickle(saved):
    pickled = pickle.dumps(saved)
    assert b"qfuse._" not in pickled
    return pickle.loads(pickled)


def through_torch_save(saved):
    file = io.BytesIO()
    torch.save(saved, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def through_a_rank(saved):
    # The rank's communicator is the key that `get` lacks.
    return qfuse.run_ranks({}.get, 1, saved, processes=True)[0]


def each_copied(saved):
    return {kind: copy.copy(quantized) for kind, quantized in saved.items()}


@pytest.mark.parametrize("journey", [through_pickle, through_torch_save, through_a_rank, each_copied, copy.deepcopy])
def test_every_code_and_scale_type_comes_back_whole(journey):
    strided = torch.arange(12.0).reshape(3, 4).to(torch.float8_e4m3fn).T[1:]
    saved = samples(torch) | {"strided": qfuse.Quantized(strided, torch.tensor(2.0), "tensor")}
    assert_same(journey(saved), saved)


def test_files_from_the_first_release_open():
    expected = samples(torch)
    assert_same(torch.load(SAVED / "torch.pt", weights_only=False), expected)
    without_small_floats = {kind: one for kind, one in expected.items() if "float8_" not in str(kind)}
    assert_same(pickle.loads((SAVED / "torch.pickle").read_bytes()), without_small_floats)


def test_files_from_the_second_release_open():
    folder, expected = _pickled["SAVED_0_2"], _pickled["integer_samples"](torch)
    assert_same(torch.load(folder / "torch.pt", weights_only=False), expected)
    assert_same(pickle.loads((folder / "torch.pickle").read_bytes()), expected)
