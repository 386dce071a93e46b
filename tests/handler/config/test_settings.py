import re
from dataclasses import fields

import pytest
import yaml

from mimeserve.handler.common.errors import LoadError
from mimeserve.handler.config.settings import Settings
from mimeserve.testing import Client
from tests.support.folders import ROOT
from tests.support.models import JSON, linear, make_folder, read_settings

DOCUMENTED = dict(re.findall(r"^\| `(\w+)` \|([^|]*)\|", (ROOT / "docs/settings.md").read_text(), re.M))


def service_variables(service, protocol):
    """As the kubelet makes them."""
    name, url = service.upper().replace("-", "_"), f"{protocol}://10.0.0.11:8080"
    port = f"PORT_8080_{protocol.upper()}"
    variables = {"SERVICE_HOST": "10.0.0.11", "SERVICE_PORT": "8080", "SERVICE_PORT_HTTP_ALT": "8080"}
    variables |= {"PORT": url, port: url, f"{port}_PROTO": protocol, f"{port}_PORT": "8080"}
    return {f"{name}_{key}": value for key, value in (variables | {f"{port}_ADDR": "10.0.0.11"}).items()}


@pytest.mark.parametrize("protocol", ["tcp", "udp", "sctp"])
@pytest.mark.parametrize("service", ["mimeserve", "mimeserve-api", "mimeserve-max", "mimeserve-top-k"])
def test_a_kubernetes_service_is_no_setting(service, protocol):
    variables = service_variables(service, protocol)
    assert read_settings({}, variables | {"MIMESERVE_TOP_K": "2"}) == Settings(top_k=2)
    with pytest.raises(LoadError, match=r"MIMESERVE_MAX_QUEU is not a setting\. Did you mean max_queue"):
        read_settings({}, variables | {"MIMESERVE_MAX_QUEU": "2"})


def test_a_model_loads_beside_a_service_with_the_defaults_written_out(tmp_path, monkeypatch):
    expected = Client(make_folder(tmp_path / "bare", model := linear())).post("[[1,2,3]]", JSON)
    for name, value in service_variables("mimeserve", "tcp").items():
        monkeypatch.setenv(name, value)
    written = {each.name: yaml.safe_load(DOCUMENTED[each.name]) for each in fields(Settings)}
    reply = Client(make_folder(tmp_path / "full", model, config={"handler": written})).post("[[1,2,3]]", JSON)
    assert (reply.status, reply.body) == (200, expected.body)


@pytest.mark.parametrize("name", [each.name for each in fields(Settings)])
@pytest.mark.parametrize("folder", [{}, {"has_handler": True}, {"has_handler": True, "is_stock": True}])
def test_a_documented_default_means_the_default(name, folder, caplog):
    text = DOCUMENTED[name].strip()
    assert read_settings(yaml.safe_load(f"handler:\n  {name}: {text}"), {}, **folder) == Settings()
    assert read_settings({}, {f"MIMESERVE_{name.upper()}": text}, **folder) == Settings()
    assert not caplog.messages


def test_a_variable_turns_off_what_the_file_turns_on_but_never_the_signature():
    config = {"handler": {"top_k": 3, "input": (signature := {"tensor": {"dtype": "float32"}})}}
    assert read_settings(config, {"MIMESERVE_TOP_K": "0", "MIMESERVE_INPUT": ""}) == Settings(input=signature)


@pytest.mark.parametrize(
    ("name", "text"), [("PORT", "9000"), ("TOP_K", "-1"), ("SAMPLE_RATE", "0"), ("MAX_QUEUE", "0")]
)
def test_a_mistake_is_still_named(name, text):
    with pytest.raises(LoadError, match=f"MIMESERVE_{name}"):
        read_settings({}, {f"MIMESERVE_{name}": text})
