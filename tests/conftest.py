import numpy as np
import pytest
from hypothesis import settings

from basisfit.io.files import joining, several

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture
def rng():
    return np.random.default_rng(20270102)


def pytest_make_parametrize_id(val, argname):
    """Packed bytes hold the time of day, and parallel workers must agree on each test's name."""
    return argname if isinstance(val, bytes) else None


@pytest.fixture(autouse=True)
def file_batches(monkeypatch):
    """Tests split a table among small files to have many batches, so these are not joined."""
    monkeypatch.setattr(several, "SMALL_BYTES", 0)
    monkeypatch.setattr(joining, "JOINED_ENTRIES", 0)
