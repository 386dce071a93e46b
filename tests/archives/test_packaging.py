import json
import random
import tarfile
import zipfile

import pytest

from mimeserve.archives import packaging
from mimeserve.archives.packaging import package, stage
from mimeserve.archives.sources import open_model
from mimeserve.handler.common.errors import LoadError
from mimeserve.handler.config.version import __version__
from tests.support.folders import RECIPE, read, source_modules, write

MANIFEST = "MAR-INF/MANIFEST.json"
ADDED = {MANIFEST, "mimeserve_handler.py"}
MODEL = {"model.pt": b"weights", "code/inference.py": b"# hooks", "code/lib/words.txt": b"a b"}
WEIGHTS = random.Random(0).randbytes(2 << 20)


@pytest.fixture
def model(tmp_path):
    return write(tmp_path / "model", MODEL)


@pytest.fixture(params=["iris.mar", "iris.tar.gz"])
def output(request, tmp_path):
    return tmp_path / "out" / request.param


def unpack(archive):
    with open_model(archive) as folder:
        return read(folder)


def users_files(files):
    return {name: data for name, data in files.items() if name not in ADDED and "mimeserve/" not in name}


def declared(files):
    return json.loads(files[MANIFEST])["model"]


def test_an_archive_holds_the_model_and_mimeserve(model, output):
    package(model, output)
    files = unpack(output)
    assert files.keys() == {*MODEL, *ADDED, *source_modules(), "mimeserve/py.typed"}
    assert files.items() >= (MODEL | source_modules()).items()
    assert files["mimeserve_handler.py"] == (RECIPE / "mimeserve_handler.py").read_bytes()
    assert declared(files) == {"modelName": "iris", "modelVersion": "1.0", "handler": "mimeserve_handler.py"}
    assert json.loads(files[MANIFEST])["archiverVersion"] == f"mimeserve {__version__}"
    assert read(model) == MODEL
    assert list(output.parent.iterdir()) == [output]


def test_the_manifest_names_settings_and_requirements(model, output):
    write(model, {"model-config.yaml": "batchSize: 2", "code/requirements.txt": "scipy"})
    package(model, output, name="flowers", version="2.1")
    assert declared(unpack(output)) == {
        "modelName": "flowers",
        "modelVersion": "2.1",
        "handler": "mimeserve_handler.py",
        "configFile": "model-config.yaml",
        "requirementsFile": "code/requirements.txt",
    }


def test_a_lone_file_is_packed_alone(model, output):
    package(model / "model.pt", output)
    assert users_files(unpack(output)) == {"model.pt": b"weights"}


def test_repackaging_keeps_the_model_and_refreshes_mimeserve(tmp_path, output, caplog):
    kept = {
        "serializedFile": "w.bin",
        "modelFile": "n.py",
        "requirementsFile": "r.txt",
        "configFile": "c.yml",
    }
    theirs = dict.fromkeys([*kept.values(), "handler.py"], b"whose: theirs")
    stale = dict.fromkeys(["mimeserve/testing.py", "mimeserve/gone.py", "mimeserve_handler.py"], b"stale")
    with zipfile.ZipFile(tmp_path / "old.mar", "w") as old:
        old.writestr(MANIFEST, json.dumps({"model": {**kept, "handler": "handler.py"}}))
        for name, data in (theirs | stale).items():
            old.writestr(name, data)
    package(tmp_path / "old.mar", output)
    files = unpack(output)
    assert users_files(files) == theirs
    assert declared(files).items() >= {**kept, "handler": "mimeserve_handler.py"}.items()
    assert b"stale" not in files.values()
    assert not caplog.text


def test_a_built_in_handler_is_kept(model, output):
    package(write(model, {MANIFEST: '{"model": {"handler": "image_classifier"}}'}), output)
    assert declared(unpack(output))["ownHandler"] == "image_classifier"


def test_junk_is_left_out(model, output):
    junk = [".git/HEAD", ".env", "code/__pycache__/a.pyc", "code/.DS_Store", "env/pyvenv.cfg", "env/lib/a.py"]
    write(model, dict.fromkeys([*junk, "checkpoint/.metadata"], "x"))
    package(model, output)
    assert users_files(unpack(output)) == MODEL | {"checkpoint/.metadata": b"x"}


def test_outputs_inside_the_source_are_not_packed_but_data_tarballs_are(model):
    with tarfile.open(model / "words.tar.gz", "w:gz") as words:
        words.add(model / "code/lib/words.txt", "words.txt")
    for name in ["a.mar", "b.tar.gz", "dist/c.tar.gz", "b.tar.gz"]:
        package(model, model / name)
        assert users_files(unpack(model / name)).keys() == {*MODEL, "words.tar.gz"}


def test_links_are_packed_as_what_they_point_to(tmp_path, model, output):
    cache = write(tmp_path / "cache", {"blob": "x"})
    (model / "file").symlink_to(cache / "blob")
    (model / "folder").symlink_to(cache)
    package(model, output)
    assert users_files(unpack(output)) == MODEL | {"file": b"x", "folder/blob": b"x"}


@pytest.mark.parametrize(("destination", "message"), [("absent", "broken link"), (".", "contains it")])
def test_a_link_that_cannot_be_followed_is_named(model, output, destination, message):
    (model / "link").symlink_to(destination)
    with pytest.raises(LoadError, match=f"model/link.*{message}"):
        package(model, output)


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ({"README.md": "", "old/model.pt": ""}, {}, r"nothing to serve in .*source: looked for code/.*\.pt"),
        (MODEL, {"name": "my model"}, "name 'my model'"),
        (MODEL, {"version": ""}, "version ''"),
        (MODEL | {MANIFEST: "[1]"}, {}, "expected a JSON object"),
        (MODEL | {MANIFEST: '{"model": {"serializedFile": "a.pt"}}'}, {}, "'a.pt' as its serializedFile"),
        (MODEL | {"model-config.yaml": "handler: {merge_batchs: true}"}, {}, "Did you mean merge_batches"),
        (MODEL | {"model-config.yaml": "batchSize: many"}, {}, "batchSize: expected a whole number"),
        (MODEL | {"model-config.yaml": "responseTimeout: soon"}, {}, "responseTimeout: expected a whole"),
        (MODEL | {"model-config.yaml": "minWorkers: -1"}, {}, "minWorkers: expected a whole number"),
        (MODEL | {"model-config.yaml": "handler: {input: {tensor: {dtype: flot}}}"}, {}, "found 'flot'"),
        (MODEL | {"model-config.yaml": "handler: {input: {json: {type: 7}}}"}, {}, "not a JSON Schema"),
        (MODEL | {"model-config.yaml": "handler: {example: gone.csv}"}, {}, "no file gone.csv"),
        ({"a.pt": "", "model-config.yaml": "handler: {model_file: b.pt}"}, {}, "no file b.pt"),
        (MODEL | {"caf\udce9.txt": ""}, {}, "whose name is not UTF-8"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(tmp_path, output, files, options, message):
    with pytest.raises(LoadError, match=message):
        package(write(tmp_path / "source", files), output, **options)
    assert not output.parent.exists()


def test_a_timeout_that_only_the_asgi_server_takes_is_packed_with_a_warning(model, output, caplog):
    package(write(model, {"model-config.yaml": "responseTimeout: 1.5"}), output)
    assert output.exists() and "TorchServe will ignore responseTimeout: 1.5" in caplog.text
    package(
        write(model, {"model-config.yaml": "startupTimeout: 0"}), output.with_name(f"lifted-{output.name}")
    )
    assert "TorchServe will ignore startupTimeout: 0" in caplog.text


def test_the_output_must_be_another_archive(model, output):
    with pytest.raises(LoadError, match=r"expected a \.mar or a \.tar\.gz"):
        package(model, output.with_name("iris.zip"))
    package(model, output)
    with pytest.raises(LoadError, match="is the model itself"):
        package(output, output)


def test_an_interrupted_run_leaves_the_earlier_output(model, output, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    write(output.parent, {output.name: "earlier"})
    monkeypatch.setattr(packaging._ReportingFile, "read", interrupt)
    with pytest.raises(KeyboardInterrupt):
        package(model, output)
    assert list(output.parent.iterdir()) == [output]
    assert output.read_bytes() == b"earlier"


def test_only_large_files_that_shrink_are_deflated(tmp_path, model):
    write(model, {"model.pt": WEIGHTS, "trees.bin": bytes(len(WEIGHTS))})
    package(model, tmp_path / "m.mar")
    with zipfile.ZipFile(tmp_path / "m.mar") as archive:
        assert archive.getinfo("model.pt").compress_type == zipfile.ZIP_STORED
        assert archive.getinfo("trees.bin").compress_type == zipfile.ZIP_DEFLATED


def test_only_a_large_model_shows_progress(model, output, capsys):
    package(model, output)
    assert capsys.readouterr() == ("", "")
    write(model, {"model.pt": WEIGHTS * 25})
    package(model, output)
    printed = capsys.readouterr()
    assert printed.err.startswith("Packing 5")
    assert printed.out == ""


def test_a_staged_folder_holds_what_the_archive_does(tmp_path, model, output):
    before = read(write(model, {"model.pt": WEIGHTS}))
    package(model, output)
    packed = unpack(output)
    for source in (model, output):
        folder = tmp_path / "staged" / source.name
        stage(source, folder, name="iris")
        staged = read(folder)
        assert declared(staged) == declared(packed)
        assert staged | {MANIFEST: None} == packed | {MANIFEST: None}
    assert (tmp_path / "staged/model/model.pt").samefile(model / "model.pt")
    assert read(model) == before


def test_staging_never_writes_over_a_file(model):
    with pytest.raises(LoadError, match="is not empty"):
        stage(model, model, name="iris")
    assert read(model) == MODEL


def test_secrets_are_left_out_and_named(model, output, caplog):
    package(
        write(
            model, dict.fromkeys([".env.local", "code/.env.production", ".netrc", "prod.env", ".env-b"], "x")
        ),
        output,
    )
    assert users_files(unpack(output)) == MODEL
    assert ".env.local, .netrc, code/.env.production, prod.env" in caplog.text


def test_the_packagers_environment_is_not_the_servers(model, output, monkeypatch):
    monkeypatch.setenv("MIMESERVE_NONSENSE", "1")
    package(model, output)
    assert users_files(unpack(output)) == MODEL


@pytest.mark.parametrize(("link", "name"), [("m.mar", "m.mar"), ("out", "out/m.mar")])
def test_an_output_that_is_linked_to_itself(model, tmp_path, link, name):
    (tmp_path / link).symlink_to(link)
    with pytest.raises((LoadError, OSError), match=link):  # the two that the command line reports in one line
        package(model, tmp_path / name)
