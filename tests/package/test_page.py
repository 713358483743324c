"""The page of `rlkit report`, in headless Chromium."""

import os
import re
import shutil
import time
import zipfile
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from selenium import webdriver

import rlkit

HOSTILE = '</script><img src=x onerror="document.title=1"> & <!-- *a* `b` | [c](d) _e_ \\ $f$'


@pytest.fixture
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or shutil.which("google-chrome")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND"] + ["--no-sandbox"] * (os.geteuid() == 0)
    for flag in flags:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    # With a path, Selenium downloads nothing.
    driver = shutil.which("chromedriver")
    assert driver, "run scripts/test"
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser
        assert browser.get_log("browser") == []


def show(browser, width=1200, scheme="light"):
    screen = {"width": width, "height": 1600, "deviceScaleFactor": 1, "mobile": width < 500}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    media = {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", media)
    browser.get(Path("page.html").absolute().as_uri())
    browser.execute_async_script("requestAnimationFrame(() => requestAnimationFrame(arguments[0]))")


def find(browser, selector):
    return browser.find_elements("css selector", selector)


def texts(browser, selector):
    return [element.get_attribute("textContent") for element in find(browser, selector)]


def point_at(browser, selector):
    webdriver.ActionChains(browser).move_to_element(find(browser, selector)[0]).perform()
    return texts(browser, ".values:not([hidden]) div")


@pytest.fixture
def runs():
    """At step k x 100, `lr=0.1` has returns of k, 2k and 3k, and `lr=0.2` one of 5k."""
    for id, lr, slope in [("a", 0.1, 1), ("b", 0.1, 2), ("c", 0.1, 3), ("d", 0.2, 5)]:
        with rlkit.Logger("loop", config={"lr": lr, "seed": slope}, id=id) as log:
            for k in range(11):
                log.progress(100 * k, {"return": slope * k})
    return ["a", "b", "c", "d"]


def test_the_legend_hides_lines_and_the_pointer_shows_values(browser, command, runs):
    command("report", *runs, "-o", "page.html", "--against", "goal=40")
    show(browser)
    assert texts(browser, "#ranking .figure")[3:9] == ["50", "–", "1", "20", "−4.841 to 44.84", "3"]
    assert texts(browser, "#differences td") == ["0.2", "0.1"]
    assert texts(browser, ".level-name") == ["goal"]
    # Student's interval of 5, 10 and 15 is 4.303 x 5 / √3 to either side.
    both = ["step 500", "25lr=0.2", "10 ± 12.42lr=0.1 (3 seeds)"]
    assert point_at(browser, "#curves svg") == both

    (best, _) = find(browser, "#legend button")
    best.click()
    assert [line.get_attribute("data-line") for line in find(browser, "#curves g")] == ["1"]
    assert best.get_attribute("aria-pressed") == "false"
    assert point_at(browser, "#curves svg") == [both[0], both[2]]
    best.click()
    assert point_at(browser, "#curves svg") == both

    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    assert not re.search(r"""(src|href)=["']?(https?:)?//""", Path("page.html").read_text())
    download = {"behavior": "allow", "downloadPath": os.getcwd()}
    browser.execute_cdp_cmd("Browser.setDownloadBehavior", download)
    find(browser, "#download")[0].click()
    deadline = time.monotonic() + 120
    while not zipfile.is_zipfile("report-data.zip") and time.monotonic() < deadline:
        time.sleep(0.05)
    assert b"d,5,1000,,50.0" in zipfile.ZipFile("report-data.zip").read("data/data.csv")


def luminance(colour):
    """As WCAG defines it."""
    parts = [int(part) / 255 for part in re.findall(r"\d+", colour)[:3]]
    linear = [x / 12.92 if x <= 0.04045 else ((x + 0.055) / 1.055) ** 2.4 for x in parts]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


def test_it_reads_in_light_and_dark_and_on_a_phone_and_text_stays_text(browser, command, runs):
    named = [*runs, "--label", HOSTILE, "--label", "w" * 200]
    command("report", *named, "--title", HOSTILE, "-o", "page.html")
    for scheme, width in [("light", 1200), ("dark", 360)]:
        show(browser, width, scheme)
        paper = luminance(find(browser, "body")[0].value_of_css_property("background-color"))
        assert (paper < 0.1) == (scheme == "dark")
        inks = [("h1", "color", 4.5), (".note", "color", 4.5), ("svg text", "fill", 4.5)]
        for selector, style, contrast in [*inks, ("#curves .mean", "stroke", 3)]:
            ink = luminance(find(browser, selector)[0].value_of_css_property(style))
            assert (max(ink, paper) + 0.05) / (min(ink, paper) + 0.05) >= contrast, selector
        assert point_at(browser, "#curves svg")[2].endswith(f"{HOSTILE} (3 seeds)")
        assert browser.execute_script("return document.documentElement.scrollWidth") <= width
        assert find(browser, "#curves svg")[0].size["width"] > 0.8 * width
        assert texts(browser, "title, h1, .name") == [HOSTILE, HOSTILE, "w" * 200, HOSTILE]
        assert not find(browser, "img")

    command("report", *named, "-o", "table.md")
    cells = MarkdownIt("commonmark").enable("table").parse(Path("table.md").read_text())
    (cell,) = [token.children for token in cells if token.children and "script" in token.content]
    assert [(part.type, part.content) for part in cell] == [("text", HOSTILE)]


def test_a_search_has_its_score_against_each_key(browser, command):
    space = ["--search=ppo.lr=1e-4..1e-2:log", "--search=model.activation=tanh,relu", "--only"]
    small = ["--env=CartPole-v1", "steps=2048", "eval.episodes=2", "--trials=5", "--seeds=1"]
    trials = command("tune", "--id=s", *space, *small)["trials"]
    command("report", "s", "-o", "page.html")
    show(browser)
    assert texts(browser, ".search figcaption") == ["ppo.lr", "model.activation"]
    dots = find(browser, ".search figure:first-child circle")[::-1]
    rates = [trial["overrides"]["ppo.lr"] for trial in trials[1:]]
    for axis, values in [("cx", rates), ("cy", [-trial["value"] for trial in trials[1:]])]:
        places = [float(dot.get_attribute(axis)) for dot in dots]
        assert sorted(range(4), key=places.__getitem__) == sorted(range(4), key=values.__getitem__)
    score, setting = point_at(browser, ".search .given")
    assert "trial 0, finished" in score and setting == "ppo.lr=0.0006"
    assert float(score.split("trial")[0]) == pytest.approx(trials[0]["value"], rel=1e-3)
