import pytest

from benchmarks.cli import main


@pytest.fixture
def entry_point():
    """In this folder, the `run` fixture runs `python -m benchmarks`."""
    return main
