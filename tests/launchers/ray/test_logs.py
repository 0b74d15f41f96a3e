"""Keeping the logs of a private Ray."""

import stat
import tempfile

from vda_dist.launchers.ray.logs import keep_logs


def test_kept_logs_lack_the_token_and_only_their_user_reads_them(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (tmp_path / "ray/session_latest/logs/train").mkdir(parents=True)
    (tmp_path / "ray/session_latest/logs/train/worker.log").write_text("RAY_AUTH_TOKEN=5ec2e7 was used")
    notes = []
    keep_logs(tmp_path / "ray", "5ec2e7", notes.append)

    (kept,) = tmp_path.glob("vda-ray-logs-*")
    assert [note.text for note in notes] == [f"Ray's logs are kept in {kept}"]
    assert (kept / "train/worker.log").read_text() == "RAY_AUTH_TOKEN=TOKEN was used"
    assert stat.S_IMODE(kept.stat().st_mode) == 0o700
