import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of real images. Tests may skip without it on a user's machine, never in CI."""
    folder = Path(os.environ.get("SONOFUSE_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            f"no real images in {folder}: set SONOFUSE_DATA"
        )
    return folder


@pytest.fixture
def rng():
    return np.random.default_rng(0)
