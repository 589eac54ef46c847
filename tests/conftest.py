import os
from pathlib import Path

import pytest
from hypothesis import settings

import passerby
from tests.servers import serving

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """The reference data beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("the reference data in ../shared/data is absent")
    return folder


@pytest.fixture(scope="session")
def server():
    """The service with its default settings."""
    with serving() as running:
        yield running


@pytest.fixture(scope="session")
def detector():
    return passerby.Detector()
