import pickle

import en_dtypes
import numpy as np
import pytest
from pickled import SAVED, SAVED_0_2, assert_same, integer_samples, samples

import qfuse


@pytest.mark.parametrize("protocol", range(2, pickle.HIGHEST_PROTOCOL + 1))
def test_every_code_and_scale_type_comes_back_whole(protocol):
    codes = np.uint8([[1, 2], [3, 4]]).view(en_dtypes.hifloat8).T
    saved = samples(np) | {"strided": qfuse.Quantized(codes, np.float32([2]), "tensor")}
    assert_same(pickle.loads(pickle.dumps(saved, protocol)), saved)


def test_a_pickle_from_the_first_release_opens():
    assert_same(pickle.loads((SAVED / "numpy.pickle").read_bytes()), samples(np))


def test_a_pickle_from_the_second_release_opens():
    assert_same(pickle.loads((SAVED_0_2 / "numpy.pickle").read_bytes()), integer_samples(np))
