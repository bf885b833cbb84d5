import os
import subprocess
import sys

import pytest

# Sixty-four ranks on two cores arrive well within this; a hang becomes a failure.
os.environ.setdefault("HCCL_EXEC_TIMEOUT", "60")


@pytest.fixture(scope="module")
def quick_interpreters(tmp_path_factory):
    """The packages are installed without bytecode, so each new interpreter might compile NumPy and pytest again."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path_factory.getbasetemp() / "bytecode"))
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        subprocess.run([sys.executable, "-c", "import multiprocessing.spawn, pytest, qfuse"], check=True, timeout=120)
        yield
