"""The page at /docs, in a real browser."""

import json
import os
import shutil
import socket
import sys
import threading
from contextlib import closing

import pytest
import uvicorn
from fastapi import FastAPI
from openapi_spec_validator import validate
from selenium import webdriver
from selenium.webdriver.support.ui import Select, WebDriverWait
from starlette.testclient import TestClient

from mimeserve.asgi import create_app
from tests.support import pictures
from tests.support.folders import write
from tests.support.models import make_folder
from tests.support.servers import AsgiServer, unavailable

FLAGS = """
    --headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server
    --window-size=1200,2000
"""


def times(factor):
    return {"inference.py": f"def model_fn(_): return lambda x: x * {factor}", "example.json": "[[1, 2]]"}


@pytest.fixture(scope="module")
def browser():
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        unavailable("the page's tests need chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    for flag in [*FLAGS.split(), *as_root, "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"performance": "ALL", "browser": "ALL"})
    # Given a driver, Selenium neither downloads one nor reports usage.
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        browser.implicitly_wait(30)
        yield browser


class Page:
    def __init__(self, browser, url):
        self._browser, self._url = browser, url
        browser.get("about:blank")
        browser.get_log("performance"), browser.get_log("browser")
        browser.get(f"{url}/docs")

    def find(self, selector):
        return self._browser.find_element("css selector", selector)

    def wait(self, condition):
        WebDriverWait(self._browser, 30, 0.05).until(lambda _: condition())

    def text(self, selector):
        return self._browser.execute_script(
            "return document.querySelector(arguments[0])?.innerText", selector
        )

    def open(self, path):
        self.find(f'.opblock-post [data-path="{path}"]').click()

    def choose(self, selector, text):
        Select(self.find(selector)).select_by_visible_text(text)

    def execute(self):
        """The reply's body, as the page shows it."""
        shown = ".live-responses-table .highlight-code pre"
        before = self.text(shown)
        self.find("button.execute").click()
        self.wait(lambda: self.text(shown) not in (None, before))
        assert self.text(".live-responses-table tbody .response-col_status") == "200", self.text(shown)
        return self.text(shown).strip()

    def check_requests(self):
        events = [json.loads(each["message"])["message"] for each in self._browser.get_log("performance")]
        sent = [each["params"] for each in events if each["method"] == "Network.requestWillBeSent"]
        urls = {each["request"]["url"] for each in sent}
        assert f"{self._url}/docs/swagger-ui-bundle.js" in urls
        assert [url for url in urls if not url.startswith((f"{self._url}/", "data:"))] == []
        assert self._browser.get_log("browser") == []  # a request that the page's policy blocks shows here


SENT, ACCEPTED = ".body-param-content-type select", ".response-control-media-type select"


def test_a_store(browser, tmp_path):
    (store := tmp_path / "store").mkdir()
    for name, factor in (("double", 2), ("triple", 3)):
        shutil.make_archive(store / name, "gztar", write(tmp_path / name, times(factor)))
    (tmp_path / "rows.csv").write_text("10,20\n")
    with AsgiServer(store) as server:
        validate(server.endpoint("/openapi.json?model=triple").get().json())
        page = Page(browser, server.url)
        page.open("/invocations")
        assert json.loads(page.find("textarea").get_property("value")) == [[1, 2]]
        assert json.loads(page.execute()) == [[2, 4]]

        page.choose(".topbar select", "triple")
        page.wait(lambda: "triple" in (page.text(".info .title") or ""))
        assert json.loads(page.execute()) == [[3, 6]]

        page.open("/invocations")
        page.open("/predictions/{model_name}")
        page.choose(SENT, "text/csv")
        page.choose(ACCEPTED, "text/csv")
        page.find("textarea").clear()
        page.find("textarea").send_keys("4,5")
        assert page.execute() == "12,15"
        assert "accept: text/csv" in page.text(".curl-command")

        page.choose(SENT, "multipart/form-data")
        page.find("input[type=file]").send_keys(str(tmp_path / "rows.csv"))
        assert page.execute() == "30,60"
        page.check_requests()


def test_a_picture_under_a_prefix(browser, tmp_path):
    config = {"handler": {"image": {"resize": [8, 8]}}}
    model = create_app(make_folder(tmp_path / "model", pictures.classifier(), config=config))
    (outer := FastAPI()).mount("/my/model", model)
    (file := tmp_path / "photo.png").write_bytes(pictures.picture())
    server = uvicorn.Server(uvicorn.Config(outer, log_config=None, ws="none"))
    with closing(model), socket.create_server(("127.0.0.1", 0)) as sock:
        model.wait()
        client = TestClient(model)
        validate(document := client.get("/openapi.json").json())
        assert "a picture" in document["info"]["description"]
        expected = client.post("/invocations", content=file.read_bytes()).json()
        url = f"http://127.0.0.1:{sock.getsockname()[1]}/my/model"
        (thread := threading.Thread(target=server.run, args=([sock],))).start()
        try:
            page = Page(browser, url)
            page.open("/invocations")
            page.choose(SENT, "application/json")
            page.wait(lambda: "iVBOR" in page.find("textarea").get_property("value"))  # a PNG, in base64
            assert len(json.loads(page.execute())) == len(expected)
            page.choose(SENT, "image/png")
            page.find("input[type=file]").send_keys(str(file))
            assert json.loads(page.execute()) == expected
            page.check_requests()
        finally:
            server.should_exit = True
            thread.join()


def test_without_the_package_it_names_the_extra(tmp_path, monkeypatch):
    with TestClient(create_app(write(tmp_path, times(2)))) as client:
        assert client.get("/docs/LICENSE").status_code == 404
        monkeypatch.setitem(sys.modules, "flask_swagger_ui", None)
        assert "install mimeserve[docs]" in client.get("/docs").json()["message"]
