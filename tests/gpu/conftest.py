"""What the GPU code's tests share. None of them needs a GPU."""

import importlib.util
import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest

from tests.gpu.processes import use_interpreter

# PyTorch brings Triton on Linux only.
collect_ignore_glob = [] if importlib.util.find_spec("triton") or os.environ.get("CI") else ["test_*.py"]


@pytest.fixture(scope="session")
def interpreted():
    """Calls a function in a process where Triton interprets kernels, which it must know before it is imported."""
    with ProcessPoolExecutor(1, get_context("spawn"), use_interpreter) as pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result()
