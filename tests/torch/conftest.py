import gc
import os
import sys
import tempfile

import pytest

# A hang becomes a failure, and nothing is downloaded.
os.environ.setdefault("HCCL_EXEC_TIMEOUT", "60")
os.environ["HF_HUB_OFFLINE"] = "1"

# Without bytecode, each new interpreter would compile PyTorch and transformers again, which takes longer than any test.
if sys.dont_write_bytecode:
    _BYTECODE = tempfile.TemporaryDirectory(prefix="qfuse-bytecode-")
    sys.pycache_prefix = os.environ["PYTHONPYCACHEPREFIX"] = _BYTECODE.name
    sys.dont_write_bytecode = False
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def _seed():
    """PyTorch draws a new layer's weights from its global generator, which starts differently in each process."""
    import torch

    torch.manual_seed(0)


def pytest_collectstart():
    _seed()


def pytest_runtest_setup():
    _seed()


def pytest_collection_finish():
    """Every full collection would otherwise walk through the million objects that the imports made."""
    gc.freeze()


def pytest_sessionfinish():
    """Extension modules report what is not collected at the exit as leaked."""
    gc.unfreeze()


@pytest.fixture(autouse=True)
def _one_thread():
    """The models are tiny, and the idle threads of several ranks would spin on the few cores."""
    import torch

    torch.set_num_threads(1)
