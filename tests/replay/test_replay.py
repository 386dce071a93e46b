import gzip
import json
import os
import re
import shlex
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from click.testing import CliRunner

from mimeserve.cli import main
from mimeserve.replay.job import replay
from mimeserve.replay.records import Answer
from mimeserve.replay.report import Report
from mimeserve.replay.senders import NoReplyError
from tests.support.captures import captured
from tests.support.folders import ROOT, write
from tests.support.models import CSV, JSON, NPY, linear, make_folder

GOOD = captured((JSON, "[1]"), (JSON, "[1]"))


def echo(body, headers):
    return Answer(JSON, body, 200, 0.001)


def run(folder, files, new=echo, old=None, given=None, allows_skipped=False):
    report = Report("old", "new", 0, 0, allows_skipped)
    replay(write(folder, files), new, old, given or {}, report)
    return report


def command(folder, *arguments, env=None):
    program = [sys.executable, "-m", "mimeserve", "replay", *arguments]
    env = os.environ | (env or {})
    return subprocess.run(program, cwd=folder, env=env, capture_output=True, text=True, timeout=120)


def test_what_is_sent(tmp_path):
    sent = []
    files = {
        "2025/02/01/00/b.jsonl": captured((NPY, b"\x93\xff"), (JSON, "1")),
        "2025/01/31/23/a.jsonl": captured(
            (CSV, "é\n"), (CSV, "1"), inferenceId="7", customAttributes=["a=1"]
        ),
        ".DS_Store": "",
    }
    report = run(tmp_path, files, lambda *request: sent.append(request) or echo(*request))
    metadata = {"X-Amzn-SageMaker-Inference-Id": "7", "X-Amzn-SageMaker-Custom-Attributes": "a=1"}
    assert not report.skipped
    assert sent == [
        ("é\n".encode(), {"Content-Type": CSV, "Accept": CSV, **metadata}),
        (b"\x93\xff", {"Content-Type": NPY, "Accept": JSON}),
    ]
    run(tmp_path, {}, lambda *request: sent.append(request) or echo(*request), given={"accept": "*/*"})
    assert sent[-1][1] == {"Content-Type": NPY, "accept": "*/*"}


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (GOOD[:50] + "\n", "broken line"),
        ("[]\n", "broken line"),
        ("{}\n", "broken line"),
        (GOOD.replace('"JSON"', '"GZIP"'), "broken line"),
        (GOOD.replace('"JSON"', '"BASE64"'), "broken line"),
        (GOOD.replace('"[1]"', "null"), "broken line"),
        (captured((JSON, "1"), (JSON, "1"), inferenceId="a\nb"), "broken line"),
        (captured(None, (JSON, "1")), "no request was captured"),
        (captured((JSON, "1"), None), "no reply was captured, so the request needs --against"),
    ],
    ids=range(9),
)
def test_a_skipped_line_is_named_and_makes_no_silent_pass(tmp_path, line, reason):
    report = run(tmp_path, {"a.jsonl": GOOD + line + "\n" + GOOD})
    assert (report.same, list(report.skipped)) == (2, [reason])
    assert "a.jsonl:2" in report.as_text()
    assert "--allow-skipped" in report.failure
    assert run(tmp_path, {}, allows_skipped=True).failure is None
    assert "no usable record" in run(tmp_path, {"a.jsonl": line}, allows_skipped=True).failure


@pytest.mark.parametrize("old", [None, echo])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_capture_that_was_saved_again(tmp_path, pack, old):
    (tmp_path / "a").write_bytes(pack(("\ufeff" + GOOD * 3).replace("\n", "\r\n").encode()))
    assert run(tmp_path, {}, old=old).counts == "3 same, 0 different, 0 skipped"


def test_a_file_that_cannot_be_read_is_named_and_the_rest_is_compared(tmp_path):
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(GOOD.encode())[:-4])
    (tmp_path / "b.jsonl").symlink_to("gone")
    report = run(tmp_path, {"c.jsonl": GOOD})
    assert report.counts == "2 same, 0 different, 2 skipped"
    assert report.failure and all(name in report.as_text() for name in ("a.jsonl.gz", "b.jsonl"))


def test_an_ambiguous_reply_passes_only_if_it_is_allowed(tmp_path):
    report = Report("old", "new", 1e-6, 0, allows_skipped=True)
    write(tmp_path, {"a.jsonl": GOOD + captured((JSON, "[20000000.0]"), (JSON, "[20000001.0]"))})
    replay(tmp_path, echo, None, {}, report)
    assert report.counts == "1 same, 1 ambiguous, 0 different, 0 skipped"
    assert "--allow-ambiguous" in report.failure
    assert json.loads(report.as_json())["ambiguities"]["whole number"]["old"] == "20000001.0"
    report.allows_ambiguous = True
    assert re.search(r"(?s)Ambiguous, whole number: 1, first at \S+:2, .*PASSED", report.as_text())


def test_all_are_counted_and_few_are_kept(tmp_path):
    lines = ("x\n" + captured((JSON, "[1, 1]"), (JSON, "[2, 2]"))) * 50
    found = json.loads(run(tmp_path, {"a.jsonl": lines}).as_json())
    for group in (found["skipped"]["broken line"], found["differences"]["label"]):
        assert (group["count"], len(group["sources"])) == (50, 20)


def test_request_files_need_a_live_side_that_answers(tmp_path):
    def refuse(body, headers):
        return Answer(JSON, b"{}", 404, 0.001)

    assert "no usable record" in run(tmp_path, {}).failure
    assert "no usable record" in run(tmp_path, {"a.json": "[1]", "b.jsonl": "[1]\n[2]"}).failure
    assert run(tmp_path, {"c.jsonl": captured((JSON, "1"), None)}, old=echo).same == 3
    assert "no usable record" in run(tmp_path, {}, refuse, refuse, allows_skipped=True).failure


def test_a_server_that_goes_away_fails_the_run(tmp_path):
    def dying(body, headers):
        if body == b"2":
            raise NoReplyError("gone")
        return echo(body, headers)

    report = run(tmp_path, {"a.jsonl": GOOD + captured((JSON, "2"), (JSON, "2"))}, dying, allows_skipped=True)
    assert report.same == 1
    assert report.failure.endswith("a.jsonl:2: gone")


def test_only_the_given_url_is_contacted(tmp_path):
    paths = []

    class Redirecting(BaseHTTPRequestHandler):
        def do_POST(self):
            paths.append(self.path)
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(307)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

    write(tmp_path, {"a.jsonl": GOOD})
    with HTTPServer(("127.0.0.1", 0), Redirecting) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        # As a proxy, the same server would be asked for the whole URL.
        env = {"http_proxy": url, "HTTP_PROXY": url, "no_proxy": "", "NO_PROXY": ""}
        result = command(tmp_path, "--url", url, "a.jsonl", "--json", env=env)
        server.shutdown()
    assert (result.returncode, paths) == (1, ["/invocations"])
    assert json.loads(result.stdout)["differences"]["status"]["new"].startswith("307")


@pytest.mark.parametrize("option", ["--url", "--against"])
@pytest.mark.parametrize("address", ["127.0.0.1:99999", "127.0.0.1:port", "[::1", "me@127.0.0.1"])
def test_a_malformed_url_is_a_usage_error(tmp_path, option, address):
    result = CliRunner().invoke(main, ["replay", option, f"http://{address}", str(tmp_path), str(tmp_path)])
    assert result.exit_code == 2
    assert f"Invalid value for '{option}'" in result.output


def test_two_models_share_no_module(tmp_path):
    code = """
        import sys
        def model_fn(folder):
            sys.path.append(f"{folder}/deep/down")
            import factor
            print("noise")
            return lambda rows: rows * factor.FACTOR
    """
    for name, factor in (("old", 2), ("new", 3)):
        make_folder(tmp_path / name, inference=code, deep__down__factor_py=f"FACTOR = {factor}")
    write(tmp_path, {"requests/a.csv": "0,0", "requests/b.json": "[[0, 1]]"})
    result = command(tmp_path, "new", "requests", "--against", "old", "--json")
    found = json.loads(result.stdout)
    assert (result.returncode, found["same"], found["different"]) == (1, 1, 1)
    assert [(each["old"], each["new"]) for each in found["differences"].values()] == [("2", "3")]
    assert all(times["median"] > 0 for times in found["latency_ms"].values())


def test_the_manuals_example(tmp_path):
    line, shown = re.findall(r"```\w+\n(.*?)```", (ROOT / "docs/replay.md").read_text("utf-8"), re.DOTALL)[:2]
    changed = linear()
    changed.weight.data[1, 0] += 0.5
    make_folder(tmp_path / "model", changed)
    lines = captured((CSV, "0,1,0"), (CSV, "10.0,1.0")) + captured((CSV, "1,2,3"), (JSON, "[[321.0, 6.0]]"))
    write(tmp_path, {"capture/2025/01/31/09/events.jsonl": lines})
    result = command(tmp_path, *shlex.split(line)[2:])
    assert result.returncode == 1
    assert re.sub(r"\S+ ms", "", result.stdout) == re.sub(r"\S+ ms", "", shown)
