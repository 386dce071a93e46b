import io
import tarfile
import tempfile
import zipfile

import pytest

from mimeserve.archives.sources import open_model
from mimeserve.handler.common.errors import LoadError
from tests.support.folders import read, write

FILE, SYMLINK, HARDLINK, FIFO = tarfile.REGTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE


def make_tar(path, members):
    """Members are (name, kind, a file's text or a link's destination)."""
    with tarfile.open(path, "w:gz") as archive:
        for name, kind, text in members:
            member = tarfile.TarInfo(name)
            member.type = kind
            member.size, member.linkname = (len(text), "") if kind == FILE else (0, text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return path


def make_archive(path, files):
    if path.suffix.lower() != ".mar":
        return make_tar(path, [(name, FILE, text) for name, text in files.items()])
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return path


@pytest.fixture
def around(tmp_path, monkeypatch):
    """The folder in which archives are unpacked, with a file that they must leave alone."""
    folder = write(tmp_path / "around", {"neighbour": "mine"})
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield folder
    assert [path.name for path in folder.iterdir()] == ["neighbour"]
    assert read(folder) == {"neighbour": b"mine"}


def test_a_folder_is_used_in_place(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, {"model/model.pt": "weights"}))
    with open_model("model") as folder:
        assert folder == tmp_path / "model"
    assert read(folder) == {"model.pt": b"weights"}


def test_a_lone_file_gets_a_folder_without_its_siblings(tmp_path):
    write(tmp_path, {"a.pt": "a", "b.pt": "b"})
    with open_model(tmp_path / "a.pt") as folder:
        assert read(folder) == {"a.pt": b"a"}
    assert not folder.exists()
    assert read(tmp_path) == {"a.pt": b"a", "b.pt": b"b"}


@pytest.mark.parametrize("name", ["m.mar", "M.MAR", "model.tar.gz", "m.tgz"])
@pytest.mark.parametrize(
    ("members", "expected"),
    [
        (["model.pt", "code/inference.py"], ["model.pt", "code/inference.py"]),
        (["./model.pt"], ["model.pt"]),
        (["iris/model.pt", "iris/code/inference.py"], ["model.pt", "code/inference.py"]),
        (["code/inference.py"], ["code/inference.py"]),
    ],
)
def test_an_archive_is_unpacked(tmp_path, around, name, members, expected):
    with open_model(make_archive(tmp_path / name, dict.fromkeys(members, "x"))) as folder:
        assert read(folder) == dict.fromkeys(expected, b"x")


def test_links_within_an_archive_are_kept(tmp_path):
    members = [("code/soft", SYMLINK, "../blob"), ("blob", FILE, "x"), ("hard", HARDLINK, "blob")]
    with open_model(make_tar(tmp_path / "m.tar.gz", members)) as folder:
        assert read(folder) == {"code/soft": b"x", "blob": b"x", "hard": b"x"}


@pytest.mark.parametrize("name", ["m.mar", "m.tar.gz"])
@pytest.mark.parametrize("member", ["../neighbour", "code/../../neighbour", "{around}/neighbour"])
def test_a_path_out_of_the_folder_is_refused(tmp_path, around, name, member):
    archive = make_archive(tmp_path / name, {member.format(around=around): "theirs"})
    with pytest.raises(LoadError, match="neighbour' lies outside the model folder"), open_model(archive):
        pass


@pytest.mark.parametrize(
    "members",
    [
        [("link", SYMLINK, "../neighbour")],
        [("link", SYMLINK, "../neighbour"), ("link", FILE, "theirs")],
        [("link", SYMLINK, ".."), ("link/neighbour", FILE, "theirs")],
        [("link", SYMLINK, ".."), ("link/new", SYMLINK, "neighbour")],
        [("link", SYMLINK, "here/.."), ("here", SYMLINK, ".")],
        [("link", HARDLINK, "../neighbour"), ("link", FILE, "theirs")],
        [("link", FIFO, "")],
    ],
)
def test_a_link_out_of_the_folder_or_a_special_file_is_refused(tmp_path, around, members):
    archive = make_tar(tmp_path / "m.tar.gz", members)
    with pytest.raises(LoadError, match=r"cannot unpack .*m\.tar\.gz"), open_model(archive):
        pass


@pytest.mark.parametrize("name", ["m.mar", "m.tar.gz"])
@pytest.mark.parametrize("kept", [0, 0.5, 0.99])
def test_a_truncated_archive_is_named(tmp_path, around, name, kept):
    archive = make_archive(tmp_path / name, {"model.pt": str(list(range(300)))})
    archive.write_bytes(archive.read_bytes()[: int(archive.stat().st_size * kept)])
    with pytest.raises(LoadError, match=f"cannot unpack .*{name}"), open_model(archive):
        pass


def test_a_missing_path_is_named(tmp_path):
    with pytest.raises(LoadError, match="absent does not exist"), open_model(tmp_path / "absent"):
        pass
