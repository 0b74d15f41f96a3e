import pytest

from tests.support import train_inline
from tests.web.serving import Watched, recording, serving


@pytest.fixture(scope="session")
def finished_run(method_alone, tmp_path_factory):
    """A model without motion features. With them, it would take the joined clips of `long_video` for foreign."""
    output = tmp_path_factory.mktemp("served") / "run"
    train_inline(method_alone, output)
    return output


@pytest.fixture(scope="module")
def predictor(finished_run):
    return Watched(finished_run)


@pytest.fixture(scope="module")
def client(predictor):
    with serving(predictor) as client:
        yield client


@pytest.fixture(scope="session")
def clip(videos):
    return min((videos / "target").rglob("*.mp4")).read_bytes()


@pytest.fixture(scope="session")
def long_video():
    """40 seconds of black, with an action from 10 to 14 and another from 30 to 34."""
    return recording(*[None] * 10, *[0] * 4, *[None] * 16, *[2] * 4, *[None] * 6)
