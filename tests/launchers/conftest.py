import pytest


@pytest.fixture(scope="session")
def settings(method_alone):
    """These tests count steps and compare weights across machines, so their method has only its own stages."""
    return method_alone
