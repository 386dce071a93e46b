"""A killed process's temporary folders are cleared, and no others."""

import os
import shutil

from mimeserve.archives import temporary
from mimeserve.archives.temporary import temporary_folder
from tests.support.folders import write
from tests.support.servers import AsgiServer


def abandoned(parent):
    with temporary_folder(parent) as folder:
        pass
    return write(folder, {"inner/file": "x"})


def test_the_next_start_clears_a_killed_servers_folders_and_not_a_running_ones(tmp_path):
    model = write(tmp_path / "model", {"inference.py": "def model_fn(_):\n    return len"})
    archive = shutil.make_archive(tmp_path / "model", "gztar", model)
    (home := tmp_path / "tmp").mkdir()

    def folders():
        return set(home.glob("mimeserve-*"))

    with AsgiServer(archive, env={"TMPDIR": str(home)}) as killed:
        left = folders()
        with temporary_folder(home) as held:
            assert len(left) >= 2  # the metrics and the unpacked archive
            assert folders() == left | {held}
            killed.process.kill()
            killed.process.wait()
            with AsgiServer(model, env={"TMPDIR": str(home)}):
                assert held.exists()
                assert not left & folders()
    assert not folders()


def test_only_our_own_folders_are_cleared(tmp_path):
    users = write(tmp_path / "mimeserve-examples", {"file": "x"})
    left = abandoned(tmp_path)
    (left / "link").symlink_to(users)
    (left / "inner").chmod(0o500)
    (link := left.with_name(f"{left.name}x")).symlink_to(users)
    with temporary_folder(tmp_path) as new:
        assert set(tmp_path.iterdir()) == {users, link, new}
        assert list(new.iterdir()) == []
    assert (users / "file").exists()


def test_another_users_folder_stays(tmp_path, monkeypatch):
    left = abandoned(tmp_path)
    monkeypatch.setattr(os, "geteuid", lambda: left.stat().st_uid + 1)
    with temporary_folder(tmp_path):
        assert (left / "inner" / "file").exists()


def test_a_folder_that_is_cleared_before_its_lock_is_made_again(tmp_path, monkeypatch):
    locked, cleared = temporary._locked, []

    def late(path, is_owner):
        if not cleared:
            cleared.append(path)
            shutil.rmtree(path)
        return locked(path, is_owner)

    monkeypatch.setattr(temporary, "_locked", late)
    with temporary_folder(tmp_path) as folder:
        assert list(tmp_path.iterdir()) == [folder]
        assert cleared != [str(folder)]
