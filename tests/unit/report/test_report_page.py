"""The page, in Chromium."""

from __future__ import annotations

import json

import pytest
from ansible_collections.gpufleet.driver.plugins.plugin_utils.report.evidence import write_evidence
from ansible_collections.gpufleet.driver.plugins.plugin_utils.report.files import write_report

from bench.browser import chromium
from bench.report_data import NEW, OLD, XID, simulated_state

MARKUP = (
    """</noscript></title></pre>"'><img src=x onerror="document.title=1"><script>document.title=1</script>{{7*7}}"""
)


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


class Page:
    def __init__(self, browser, folder):
        self.browser, self.folder = browser, folder

    def open(self, state, finished=True, fragment="", **size):
        self.browser.open(write_report(self.folder, state, finished).as_uri() + fragment, **size)

    def texts(self, selector):
        """Of the elements that are shown."""
        shown = f"[...document.querySelectorAll({json.dumps(selector)})].filter(e => e.checkVisibility())"
        return [" ".join(text.split()) for text in self.browser.evaluate(f"{shown}.map(e => e.textContent)")]

    def click(self, selector):
        element = f"document.querySelector({json.dumps(selector)})"
        self.browser.evaluate(f"{element}.scrollIntoView({{block: 'center'}})")
        self.browser.drawn()
        box = self.browser.evaluate(f"{element}.getClientRects()[0].toJSON()")
        middle = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        for kind in ("mousePressed", "mouseReleased"):
            self.browser.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **middle)
        self.browser.drawn()

    def events(self, *methods):
        return [event["params"] for event in self.browser.events if event.get("method") in methods]


@pytest.fixture
def page(browser, folder):
    page = Page(browser, folder)
    yield page
    assert page.events("Runtime.exceptionThrown", "Log.entryAdded") == []
    assert len(page.events("Network.requestWillBeSent")) == 1, "the page is not self-contained"


def test_the_fleet_at_a_glance(page, state):
    page.open(state)
    assert page.texts("#figures b")[:3] == ["7 of 12", "2", "2"]
    assert page.texts("#attention a") == ["gpu004", "gpu006"]
    assert page.texts("#nodes summary b")[:2] == ["gpu004", "gpu006"]
    assert len(page.texts("#timeline svg a")) == 11
    assert {text.split(",")[0] for text in page.texts("circle.outlier")} == {"gpu008"}
    assert page.texts("#unfinished, #stopped") == []
    assert all("simulated" in heading for heading in page.texts("#timeline h2, #rates h2, #nodes summary"))
    assert page.browser.evaluate("document.title").startswith("SIMULATED")


def test_a_click_leads_to_a_nodes_before_and_after_and_its_evidence(page, state, folder):
    collected = {"files": {"kernel.log": f"eth0: link up\n{XID}\n"}, "problems": []}
    write_evidence(folder, state["journals"][3], {"check_after": "rank 0 died"}, collected)
    page.open(state)
    assert page.texts("#node-gpu004 .checks") == []
    page.click("#fleet a.held")
    assert page.texts("#node-gpu004 .checks tr:nth-child(3) td") == [OLD, NEW, OLD]
    assert page.texts("#node-gpu004 .checks tr:last-child td")[1:] == ["not measured", "not measured"]
    assert XID in page.texts("#node-gpu004 samp")[0]
    page.click("#node-gpu004 details:not([open]) summary")
    assert page.texts("#node-gpu004 pre") == ["rank 0 died", XID]


def test_a_counter_that_the_gpu_lacks_is_not_a_zero_and_a_change_is_marked(page, state):
    before, after = (result["evidence"]["gpus"][0] for result in state["journals"][0]["results"].values())
    before["remapped_rows_uncorrectable"] = after["remapped_rows_uncorrectable"] = None
    after["pcie_width_current"] = 8
    page.open(state, fragment="#node-gpu001")
    assert page.texts("#node-gpu001 .gpus tr:nth-child(2) td")[-2:] == ["0", "\N{EN DASH}"]
    assert page.texts("#node-gpu001 mark") == ["16 → 8"]


def test_a_real_rollout_that_was_stopped_and_interrupted_says_just_that(page):
    state = json.loads(json.dumps(simulated_state(1)).replace('"simulated": true', '"simulated": false'))
    state["rollout"]["stopped"] = "The canary failed."
    page.open(state, finished=False)
    assert page.texts("#simulated, .simulated") == []
    assert page.texts("#stopped") == ["The rollout is stopped. The canary failed."]
    assert "had not ended" in page.texts("#unfinished")[0]
    assert len(page.texts(".gpus tr")) == 9, "a single node is open from the start"


def test_a_thousand_nodes_can_be_searched(page):
    state = simulated_state(1000)
    page.open(state)
    assert len(page.texts("#fleet a")) == 1000
    assert page.browser.evaluate("document.querySelector('#timeline path.held').getBoundingClientRect().width") > 500
    page.click("#attention [data-search]")
    assert page.texts("#nodes summary b") == [one["name"] for one in state["journals"] if one["outcome"] == "held"]
    page.click("#fleet a:last-child")
    assert len(page.texts("#node-gpu1000 .gpus tr")) == 9
    page.click("#search input")
    page.browser.call("Input.insertText", text="GPU00 xid_firmware")
    assert page.texts("#nodes summary b") == ["gpu004", "gpu006"]


def test_text_from_nodes_stays_text(page, state, folder):
    journal = state["journals"][3]
    journal.update(dict.fromkeys(("name", "host", "model", "cause", "action"), MARKUP))
    journal["changes"][0].update(before=MARKUP, after=MARKUP)
    journal["events"][-1]["text"] = journal["changes"][0]["packages"][0]["name"] = state["rollout"]["stopped"] = MARKUP
    check = journal["results"]["check_after"]
    check["findings"][0].update(dict.fromkeys(("code", "gpu", "message", "action"), MARKUP))
    check["evidence"]["gpus"][0].update(uuid=MARKUP, bus_id=MARKUP)
    check["evidence"]["rates"] = {MARKUP: {MARKUP: 1.0}}
    write_evidence(folder, journal, {"check_after": MARKUP}, None)
    page.open(state)
    page.click("#fleet a.held")
    assert page.texts("[open] > summary b, [open] pre") == [MARKUP, MARKUP]
    assert page.browser.evaluate("[document.images.length, document.scripts.length]") == [0, 1]


def test_the_page_fits_a_phone(page, state):
    page.open(state, fragment="#node-gpu004", width=390)
    assert page.browser.evaluate("document.documentElement.scrollWidth") == 390


def test_nodes_can_be_read_without_scripts(page, request):
    page.browser.call("Emulation.setScriptExecutionDisabled", value=True)
    request.addfinalizer(lambda: page.browser.call("Emulation.setScriptExecutionDisabled", value=False))
    page.open(simulated_state(1))
    assert len(page.texts("noscript .gpus tr")) == 9
