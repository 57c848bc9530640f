import pytest
import torch

from link_moe.io.sources import load_split


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a CUDA device, and is skipped without one; run by `make test-gpu`")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip(f"needs a CUDA device, and torch {torch.__version__} finds none")


@pytest.fixture(scope="session")
def small_split(split_folder):
    return load_split(split_folder)
