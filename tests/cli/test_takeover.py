"""`mimeserve serve` with TorchServe's flags and config.properties."""

import json
import os
import ssl
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from mimeserve.cli import background, main, takeover
from mimeserve.handler.common.errors import LoadError
from mimeserve.handler.config.environment import Environment
from mimeserve.handler.config.folder import Folder
from mimeserve.server import snapshots, tls
from mimeserve.server.config import Address, ServerConfig
from mimeserve.server.workers.ignored import ignored
from tests.support.servers import Endpoint

ENTRY = {"marName": "b.mar", "defaultVersion": True, "minWorkers": 0, "maxWorkers": 2}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("store/unpacked/x", "store/b.mar", "store/a.mar", "store/.hidden.mar", "store/notes.txt"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()


def plan(text=None, flags=(), keeps_snapshots=True, **variables):
    file = None if text is None else Path("given.properties")
    if file:
        file.write_text(text)
    start = takeover.Start({"model_store": "store", **dict(flags)}, {}, file, None, keeps_snapshots)
    base = ServerConfig(environment=Environment.of({"CUDA_VISIBLE_DEVICES": "4,5,6", **variables}))
    return takeover.plan(start, base, Path.cwd())


def urls(planned):
    return [each.url for each in planned.models]


def test_the_defaults_are_those_of_torchserve():
    config, models, *_ = plan(flags={"load_models": "ALL"})
    assert (config.port, config.management.port, config.metrics.port) == (8080, 8081, 8082)
    assert (config.key_file.name, config.enables_model_api) == ("key_file.json", False)
    assert config.model_defaults == {"jobQueueSize": 100, "responseTimeout": 120, "startupTimeout": 120}
    assert config.worker_variables["MIMESERVE_MAX_BODY_BYTES"] == "6553500"
    assert [(each.url, each.initial_workers) for each in models] == [
        ("a.mar", 3),
        ("b.mar", 3),
        ("unpacked", 3),
    ]


def test_properties_reach_the_server_and_its_workers():
    config, models, *_ = plan(
        "inference_address=http\\://localhost:$$PORT$$\nmanagement_address : unix:m.sock\n"
        "load_models=x=a.mar,\\\n  http://127.0.0.1/b.mar?c=d\nblacklist_env_vars=AWS_.*\nnumber_of_gpu=2\n"
        'models={"x": {"1.0": {"batchSize": 4, "minWorkers": 0, "marName": "a.mar"}}}',
        PORT="9",
        AWS_KEY="secret",
    )
    assert (config.inference, config.management) == (Address("localhost", 9), Address("m.sock", 0, "unix"))
    assert [(each.name, each.url) for each in models] == [
        ("x", "a.mar"),
        (None, "http://127.0.0.1/b.mar?c=d"),
    ]
    assert config.models == {"x": {"1.0": {"batchSize": 4}}}
    assert "AWS_KEY" not in config.worker_variables
    assert (config.worker_variables["CUDA_VISIBLE_DEVICES"], models[0].initial_workers) == ("4,5", 2)


def test_variables_count_only_if_the_file_lets_them():
    variables = {"TS_DISABLE_TOKEN_AUTHORIZATION": "true", "TS_ALLOWED_URLS": ".*", "TS_MODEL_STORE": "."}
    without = plan("model_store=missing", **variables)
    assert without.config.key_file and without.config.store.name == "store"
    assert any("TS_MODEL_STORE has no effect" in note for note in without.notes)
    config = plan("enable_envvars_config=true", **variables).config
    assert (config.key_file, config.allowed_urls, config.store) == (None, (), Path.cwd())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("plugins_path=plugins", "Java plugins"),
        ("load_models=flow.war", "no workflows"),
        ("keystore_pass=$$UNSET$$", "UNSET, which is not set"),
        ("enable_model_api=yes", "true or false"),
        ("job_queue_size=many", "whole number"),
        ("inference_address=localhost:80", "expected http://"),
        ("allowed_urls=(", "regular expression"),
        ('models={"a": 1}', "in the form"),
        ('model_snapshot={"models": {"a": {"1.0": {"marName": "gone.mar"}}}}', "no gone.mar"),
        ("inference_address=https://localhost\ncertificate_file=c.pem", "together"),
    ],
)
def test_what_stops_the_start(text, message):
    with pytest.raises(LoadError, match=message):
        plan(text)


def test_a_keystore_becomes_pem_files(tmp_path):
    x509 = pytest.importorskip("cryptography.x509")
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.serialization import pkcs12

    made = plan("inference_address=https://localhost").config.tls
    key = serialization.load_pem_private_key(made.private_key.read_bytes(), None)
    certificate = x509.load_pem_x509_certificate(pem := made.certificate.read_bytes())
    locked = serialization.BestAvailableEncryption(b"changeit")
    Path("k.p12").write_bytes(pkcs12.serialize_key_and_certificates(b"ts", key, certificate, None, locked))
    (tmp_path / "out").mkdir()
    read = tls.from_keystore(Path("k.p12"), "changeit", tmp_path / "out")
    ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(*read)
    assert (read.certificate.read_bytes(), read.private_key.stat().st_mode & 0o777) == (pem, 0o600)
    with pytest.raises(LoadError, match="keystore_pass"):
        plan("inference_address=https://localhost\nkeystore=k.p12\nkeystore_pass=other")


def test_snapshots_are_few_hold_no_secret_and_give_way_to_the_user():
    flags = {"load_models": "a.mar", "disable_token_authorization": "true"}
    saver = plan("keystore_pass=secret\nmy_password=secret\njob_queue_size=7", flags).snapshots
    save = saver.listener(lambda: {"b": {"2.0": ENTRY}})
    for _ in range(15):
        save()
    saver.close()
    saved = snapshots.saved_in(Path("logs/config"))
    assert (len(saved), saved[-1].name[17:]) == (snapshots.KEPT, "-shutdown.cfg")
    assert "secret" not in saved[-1].read_text()

    restored = plan(flags={"load_models": "a.mar"})
    [model] = restored.models
    assert (model.name, model.is_default, model.settings) == ("b", True, {"minWorkers": 0, "maxWorkers": 2})
    assert restored.config.key_file and restored.config.model_defaults["jobQueueSize"] == 7
    assert "restoring the snapshot" in restored.notes[0]
    assert urls(plan(flags={"load_models": "unpacked"})) == ["unpacked"]
    assert urls(plan(keeps_snapshots=False)) == urls(plan("")) == []
    Path("config.properties").write_text("job_queue_size=8")
    assert (urls(plan()), plan().config.model_defaults["jobQueueSize"]) == (["b.mar"], 8)


def test_check_gives_a_verdict_on_each_key():
    Path("c").write_text("job_queue_size=5\nvmargs=-Xmx1g\nipex_enable=true\nload_model=all\n")
    result = CliRunner().invoke(main, ["check", "--ts-config", "c"])
    verdicts = [line.split(None, 1)[1].partition(":")[0] for line in result.output.splitlines()]
    assert (result.exit_code, verdicts) == (0, ["works", "not needed", "not supported", "unknown"])
    Path("c").write_text("workflow_store=store")
    Path("store/flow.war").touch()
    assert CliRunner().invoke(main, ["check", "--ts-config", "c"]).exit_code == 1


def test_settings_without_effect_are_named():
    Path("model-config.yml").touch()
    Path("model-config.yaml").write_text(
        "responsetimeout: 5\noutput: label\nbatchSize: 4\nmine: 1\nminWorkers: 1"
    )
    found = ignored(Folder.at("."), takes_batches=False)
    expected = [
        "model-config.yml is not read",
        "mean responseTimeout",
        "under `handler:`",
        "batchSize has no",
    ]
    assert all(part in line for part, line in zip(expected, found, strict=True))


def test_a_size_limit_that_the_server_overrides_is_named(monkeypatch):
    monkeypatch.setenv("MIMESERVE_MAX_BODY_BYTES", "500")
    Path("model-config.yaml").write_text("handler: {max_body_bytes: 9}")
    assert "sets it to 500" in ignored(Folder.at("."), takes_batches=False)[0]


def test_stop_spares_a_process_that_is_not_the_server(monkeypatch, tmp_path):
    monkeypatch.setattr(background, "pid_file", lambda: tmp_path / "pid")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        Path("pid").write_text(f"{other.pid}\n")
        assert not background.stop()
        with background.only_server(in_background=False):
            Path("pid").write_text(f"{other.pid}\n")
            with pytest.raises(LoadError, match="does not name the server"):
                background.stop()
        assert other.poll() is None


def test_start_in_the_background_and_stop(tmp_path):
    lines = [f"{api}_address=http://127.0.0.1:0" for api in ("inference", "management", "metrics")]
    lines += ["grpc_inference_port=0", "grpc_management_port=0", "default_workers_per_model=1"]
    Path("config.properties").write_text("\n".join(lines))
    Path("store/unpacked/inference.py").write_text("def model_fn(_): return lambda data: 'answered'")
    Path("store/empty").mkdir()

    def run(arguments):
        with Path("output").open("a") as output:
            command = [sys.executable, "-m", "mimeserve", "serve", *arguments.split()]
            variables = os.environ | {"TMPDIR": str(tmp_path)}
            return subprocess.run(
                command, stdout=output, stderr=output, env=variables, timeout=120
            ).returncode

    start = "--start --models one=unpacked empty --model-store store"
    try:
        assert run(start) == 0, Path("output").read_text()
        url = Path("output").read_text().partition("ready on ")[2].split()[0]
        key = json.loads(Path("key_file.json").read_text())["inference"]["key"]
        endpoint = Endpoint(f"{url}/predictions/one")
        assert endpoint.post("[1]", "application/json").status == 400
        reply = endpoint.post("[1]", "application/json", headers={"Authorization": f"Bearer {key}"})
        assert b"answered" in reply.body
        assert run(start) == 1
    finally:
        assert run("--stop") == 0
    assert not Path("key_file.json").exists()
    assert "empty is not served" in Path("output").read_text()
    assert sorted(each.name for each in plan().models) == ["empty", "one"]


def test_a_start_that_lacks_a_model_leaves_no_snapshot(tmp_path):
    saver = snapshots.Snapshots(tmp_path / "saved", {})
    save = saver.listener(dict, is_whole=False)
    save()
    saver.close()
    assert snapshots.saved_in(tmp_path / "saved") == []
    save()
    assert len(snapshots.saved_in(tmp_path / "saved")) == 1
