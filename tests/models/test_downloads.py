"""Published weights, from Hugging Face's cache or from the driver."""

import pytest
import torch
from safetensors.torch import save_file

from tests.support import published
from vda_dist.core.errors import UserError
from vda_dist.models import downloads
from vda_dist.models.weights import PINNED_REVISIONS, read_weights


@pytest.fixture
def file(tmp_path, monkeypatch):
    save_file({"weight": torch.ones(3)}, file := tmp_path / "model.safetensors")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, revision: str(file))
    monkeypatch.setattr(downloads, "fetched", {})
    monkeypatch.setattr(downloads, "offered", {})
    return file


def test_a_download_is_not_read_whole_and_a_worker_gets_the_same_weights(file, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(type(file), "read_bytes", None)
        assert read_weights("tests/ones")["weight"].tolist() == [1, 1, 1]
    downloads.offered.update({name: downloads.files_of(name).copy for name in downloads.fetched})
    file.unlink()
    assert read_weights("tests/ones")["weight"].tolist() == [1, 1, 1]


def test_a_download_that_is_cut_short_is_refused(file):
    file.write_bytes(file.read_bytes()[:-4])
    with pytest.raises(UserError, match="damaged in Hugging Face's cache"):
        read_weights("tests/ones")


def test_a_later_upload_does_not_change_a_presets_weights(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(downloads, "fetched", {})
    name = "timm/resnet18.a1_in1k"
    latest = published(tmp_path, name)
    pinned = latest.with_name(PINNED_REVISIONS[name])
    pinned.mkdir()
    save_file({"weight": torch.zeros(1)}, latest / "model.safetensors")
    save_file({"weight": torch.ones(1)}, pinned / "model.safetensors")
    assert read_weights(name)["weight"].tolist() == [1]
