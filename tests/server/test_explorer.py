"""The explorer in Chromium, against a real server."""

import os
import shutil

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

import link_moe
from tests.server.conftest import ODD, serving

TOKEN = "a-token-for-this-test"


@pytest.mark.slow
def test_from_the_token_to_the_evidence_by_keyboard(odd_run):
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium on the PATH")
    expected, requests, faults = link_moe.load(odd_run).recommend(for_nodes=ODD), [], []
    expect.set_options(timeout=60_000)
    with serving(odd_run, LINK_MOE_TOKEN=TOKEN) as address, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.goto(address)
        expect(page.locator("#secret")).to_be_focused()
        page.keyboard.type(f"{TOKEN}\n")
        expect(page.locator("#nodes li")).to_have_count(20)

        page.fill("#query", "nobody")
        expect(page.locator("#nodes .status")).to_contain_text("No node")
        page.fill("#query", "IMG")
        expect(page.locator("#nodes li bdi")).to_have_text([ODD])
        for key in ("ArrowDown", "Enter"):
            page.keyboard.press(key)
        expect(page.locator("#links li bdi")).to_have_text(expected.target.tolist())
        chances = [float(text[:-1]) for text in page.locator("#links li b").all_inner_texts()[:3]]
        assert chances == pytest.approx(100 * expected.probability[:3], abs=0.06)
        for key in ("ArrowDown", "Enter"):
            page.keyboard.press(key)
        expect(page.locator(".sentences")).to_contain_text(f"the link {ODD} - {expected.target[0]} is missing")
        expect(page.locator("#drawing canvas").first).to_be_visible()
        with page.expect_download() as download:
            page.click("#download")
        assert pd.read_csv(download.value.path()).score.tolist() == pytest.approx(expected.score.tolist())

        page.set_viewport_size({"width": 320, "height": 640})
        page.reload()  # the address holds the view
        expect(page.locator(".sentences")).to_contain_text(expected.target[0])
        assert page.evaluate("document.documentElement.scrollWidth") == 320
        assert page.locator("img").count() == 0
        page.go_back()
        expect(page.locator("#evidence")).to_be_hidden()

        held = []
        page.route("**/recommend?*", lambda route: held.append(route))
        with page.expect_request("**/recommend?*"):
            page.click("#more")
        expect(page.locator("#links .status")).to_have_text("Loading…")
        held.pop().abort()
        expect(page.locator("#links .status")).to_contain_text("does not answer")
        page.unroute("**/recommend?*")
        page.get_by_text("Try again").click()
        expect(page.locator("#links li")).to_have_count(30)

        page.goto(f"{address}docs")
        expect(page.locator("main")).to_contain_text("/recommend")
    assert faults == []
    assert all(url.removeprefix("blob:").startswith(address) for url in requests)
