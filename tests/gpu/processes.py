"""Other processes, for what must not share one with the rest of the tests."""

import importlib.util
import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest


def use_interpreter():
    os.environ["TRITON_INTERPRET"] = "1"


def process_with(module):
    """A process for one of TensorRT's builds. They clash with each other, and can crash where there is no GPU."""
    if not importlib.util.find_spec(module):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{module} is not installed")
    return ProcessPoolExecutor(1, get_context("spawn"))
