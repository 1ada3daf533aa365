"""The report and the dashboard, in Chromium."""

import base64
import http.client
import json
import shutil

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect, sync_playwright

import formup
from formup._reports.reports import as_html
from tests.support.needs import need_programs
from tests.support.server import TOKEN

MARKUP = "</script><!--<img src=x onerror=alert(1)>"
SECRET = "swordfish-77"
STACK = {
    "name": "shop",
    "params": {"p": {"secret": True, "default": SECRET}},
    "roles": {"app": {"nodes": {"local": 2}}},
    "tasks": {
        MARKUP: {"run": 'echo "$x $p"', "inputs": {"x": MARKUP, "p": "{{ params.p }}"}},
        "slow": {"target": "app2", "run": "echo early; GATE; sleep 0.2; echo late"},
        "__proto__": {"step": 1, "target": "app1", "run": "echo no disk; exit 3"},
    },
}
# Chromium is to speak to nobody but the test's own server.
OFFLINE = [
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *("--disable-quic", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture
def page():
    need_programs("chromium")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        page = browser.new_page(http_credentials={"username": "me", "password": TOKEN})
        page.requested, errors = [], []
        page.on("request", lambda request: page.requested.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda said: "Security Policy" in said.text and errors.append(said.text))
        yield page
        assert errors == []
        assert page.locator("img").count() == 0
        browser.close()


def section(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title))


def test_a_report_is_one_file_with_the_timeline_and_every_log(project, page):
    project.write(json.dumps(STACK))
    project.open_gate()
    project.apply(status=1)
    project.run("report", "--out", "run.html")
    path = project.path / "run.html"
    assert SECRET not in path.read_text()
    page.goto(path.as_uri())
    assert page.title() == "shop, run 1: failed"
    assert section(page, "Critical path").get_by_role("button").all_inner_texts() == [
        *(f"{MARKUP} on app2", "slow on app2", "__proto__ on app1")
    ]
    expect(section(page, "Time lost")).to_contain_text("the end of step 0")
    lanes = page.locator(".lane", has=page.locator("button.name"))
    slow, failed = lanes.nth(1).locator(".bar").last, lanes.nth(0).locator(".bar").last
    first, second = slow.bounding_box(), failed.bounding_box()
    assert first["y"] > second["y"]
    assert 100 < first["x"] + first["width"] <= second["x"] + 1
    failed.click()
    expect(page.locator("dialog pre")).to_have_text("no disk")
    page.keyboard.press("Escape")
    page.get_by_role("button", name="app2", exact=True).click()
    page.locator("dialog").get_by_role("button", name=MARKUP).click()
    expect(page.locator("dialog pre")).to_have_text(f"{MARKUP} ***")
    assert page.requested == [path.as_uri()]


def test_a_rehearsals_report_says_so(project, page):
    project.tasks("t: {run: 'true'}")
    project.apply()
    timeline = replace(formup.Stack(project.path / "formup.yaml").timeline(), rehearsal=True)
    page.set_content(as_html(timeline, lambda _: ""))
    assert page.title() == "test (rehearsal), run 1: done"
    expect(page.get_by_role("heading", level=1)).to_have_text("test (rehearsal), run 1")


def test_the_dashboard_follows_a_run_and_shows_nodes_history_and_logs(project, server, page):
    def brightness():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(colour.removeprefix("rgb(").split(",")[0])

    project.write(json.dumps(STACK))
    page.goto(server.start().url)
    expect(page.locator("main")).to_contain_text("Nothing has been applied")
    applying = project.start()
    page.get_by_role("link", name="shop").click()
    page.get_by_role("button", name="slow 0/1").click()
    expect(page.locator("header .status")).to_have_text("running")
    page.keyboard.press("Escape")
    page.locator('.bar[title^="slow on app2: running"]').last.dispatch_event("click")
    expect(page.locator("dialog pre")).to_have_text("early")
    project.open_gate()
    expect(page.locator("dialog pre")).to_have_text("early late")
    assert applying.wait() == 1
    page.keyboard.press("Escape")
    expect(section(page, "What went wrong")).to_contain_text("exit code 3")

    page.get_by_role("link", name="Nodes").click()
    expect(page.get_by_role("row", name="app1")).to_contain_text("done 1 failed 1")
    page.get_by_role("link", name="Logs").click()
    page.get_by_role("button", name=f"{MARKUP} on app1").click()
    expect(page.locator("dialog pre")).to_have_text(f"{MARKUP} ***")
    page.keyboard.press("Escape")
    page.get_by_role("link", name="History").click()
    page.get_by_role("link", name="1: apply").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("shop, run 1")

    light = brightness()
    page.emulate_media(color_scheme="dark")
    assert brightness() < 64 < 192 < light
    assert all(url.startswith(server.url) for url in page.requested)
    server.kill()
    expect(page.locator("main")).to_contain_text("This page is not up to date")


def test_the_token_as_a_password_opens_the_dashboard_and_nothing_else(project, server):
    def status(method, path, password):
        header = {"Authorization": f"Basic {base64.b64encode(f':{password}'.encode()).decode()}"}
        connection = http.client.HTTPConnection(server.address)
        connection.request(method, path, headers=header if password else {})
        return connection.getresponse().status

    project.tasks("t: {run: 'true'}")
    project.apply()
    server.start()
    for path in ("/", "/dashboard/", "/dashboard/test/timeline", "/dashboard/test/attempts/1"):
        assert [status("GET", path, each) for each in (TOKEN, TOKEN + "x", "")] == [200, 401, 401]
        assert status("POST", path, TOKEN) == 401
    assert status("GET", "/v1/t/stacks", TOKEN) == 401
    for path in ("other/timeline", "a%20b/nodes", "test/runs/9", f"test/attempts/{1 << 70}"):
        assert status("GET", f"/dashboard/{path}", TOKEN) == 404
