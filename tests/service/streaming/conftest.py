import pytest

from support.streaming import small_blocks


@pytest.fixture
def _small_blocks():
    with small_blocks():
        yield
