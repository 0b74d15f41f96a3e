import pytest

from tests.support import ALONE


@pytest.fixture(scope="session")
def settings(small_run):
    """These tests count steps and compare weights across machines, so their method has only its own stages."""
    return [*(setting for setting in small_run if not setting.startswith("experiment=")), ALONE]
