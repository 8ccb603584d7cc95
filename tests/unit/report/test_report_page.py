"""The page, in Chromium."""

from __future__ import annotations

import json

import pytest
from ansible_collections.gpufleet.driver.plugins.plugin_utils.report import audit
from ansible_collections.gpufleet.driver.plugins.plugin_utils.report.evidence import write_evidence
from ansible_collections.gpufleet.driver.plugins.plugin_utils.report.files import (
    write_audit,
    write_check_report,
    write_report,
)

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

    def listed(self):
        return self.texts("#nodes summary b")

    def find(self, words):
        self.click("#find")
        self.browser.call("Input.insertText", text=words)
        return self.listed()

    def back(self):
        self.browser.evaluate("new Promise(done => { onhashchange = () => setTimeout(done); history.back() })")

    def cut_off(self):
        """The shown elements that hide some of their content, or end beyond the window."""
        return self.browser.evaluate("""[...document.querySelectorAll("#attention *, .node *, #seen *, #audit *")]
            .filter(e => e.checkVisibility() && (e.getBoundingClientRect().right > innerWidth
                || (getComputedStyle(e).overflowY != "visible" && e.scrollHeight > e.clientHeight + 1)))
            .map(e => e.closest("table, pre")?.className ?? e.tagName)""")

    def events(self, *methods):
        return [event["params"] for event in self.browser.events if event.get("method") in methods]


@pytest.fixture
def page(browser, folder):
    page = Page(browser, folder)
    yield page
    assert page.events("Runtime.exceptionThrown", "Log.entryAdded") == []
    assert len(page.events("Network.requestWillBeSent")) == 1, "the page is not self-contained"


def audited(folder, state, kernel="6.8.0-60-generic"):
    read = {"driver_version": OLD, "installed_version": NEW, "kernel": kernel, "holds": [], "eager": "off"}
    nodes = [{**audit.entry(name, name, read, None, "580"), "slurm_state": "IDLE"} for name in ("gpu001", "gpu002")]
    write_audit(folder, {"format": 1, "generated": state["now"] - 7200, "slurm_error": None, "nodes": nodes})


def test_the_fleet_at_a_glance(page, state):
    page.open(state)
    assert page.texts("#figures b")[:3] == ["7 of 14", "2", "1"]
    assert page.texts("#attention a") == ["gpu004", "gpu006", "gpu010"]
    assert page.texts("#nodes summary b")[:2] == ["gpu004", "gpu006"]
    assert len(page.texts("#timeline svg a")) == 11
    assert {text.split(",")[0] for text in page.texts("circle.outlier")} == {"gpu008"}
    assert page.texts("#status b") == ["The rollout is not done, and no run is under way."]
    assert all("simulated" in heading for heading in page.texts("#timeline h2, #rates h2, [id^=node-gpu] > summary"))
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


def test_a_real_rollout_that_was_stopped_says_why_and_how_to_go_on(page):
    state = json.loads(json.dumps(simulated_state(1)).replace('"simulated": true', '"simulated": false'))
    state["rollout"]["stopped"], state["gpu_nodes"] = "The canary failed.", []
    page.open(state, finished=False)
    assert page.texts("#simulated, .simulated") == []
    (status,) = page.texts("#status")
    assert status.startswith("The rollout is stopped: The canary failed.")
    assert "driver_update_reset=true" in status
    assert len(page.texts(".gpus tr")) == 9, "a single node is open from the start"


def test_a_thousand_nodes_can_be_searched(page):
    state = simulated_state(1000)
    page.open(state)
    assert len(page.texts("#fleet a")) == 1002
    assert page.browser.evaluate("document.querySelector('#timeline path.held').getBoundingClientRect().width") > 500
    page.click("#attention [href^='#only']")
    assert page.texts("#nodes summary b") == [one["name"] for one in state["journals"] if one["outcome"] == "held"]
    page.click("#fleet a:nth-child(1000)")
    assert len(page.texts("#node-gpu1000 .gpus tr")) == 9
    assert page.find("GPU00 xid_firmware") == ["gpu004", "gpu006"]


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
    audited(folder, state, MARKUP)
    page.open(state)
    page.click("#fleet a.held")
    assert page.texts("#nodes [open] > summary b, [open] pre") == [MARKUP, MARKUP]
    assert page.browser.evaluate("[document.images.length, document.scripts.length]") == [0, 1]


def test_the_page_fits_a_phone(page, state, folder):
    audited(folder, state)
    page.open(state, fragment="#node-gpu004", width=390)
    assert page.browser.evaluate("document.documentElement.scrollWidth") == 390
    assert set(page.cut_off()) == {"gpus"}, "only that table scrolls sideways"
    label = "getComputedStyle(document.querySelector('#node-gpu004 summary > :nth-child(4)'), '::before').content"
    assert page.browser.evaluate(label) == '"GPU-hours lost"'


def test_nodes_can_be_read_without_scripts(page, request):
    page.browser.call("Emulation.setScriptExecutionDisabled", value=True)
    request.addfinalizer(lambda: page.browser.call("Emulation.setScriptExecutionDisabled", value=False))
    page.open({**simulated_state(1), "gpu_nodes": []})
    assert len(page.texts("noscript .gpus tr")) == 9


def test_the_headline_figures_add_up_and_every_count_leads_to_exactly_its_nodes(page):
    state = simulated_state(500)
    for number, journal in enumerate(state["journals"][20:50]):
        journal.update(outcome="refused", cause=f"cause {min(number, 15)}")
    state["journals"][0].update(outcome="validated", mitigated=True)
    page.open(state)
    figures = page.texts("#figures a")
    assert figures == [
        "439 of 502accepted",
        "1mitigated with EAGER",
        "42in need of attention",
        "6skipped",
        "12still to finish",
        "2not selected",
    ]
    links = """[...document.querySelectorAll("[href^='#only']")].map(link => (link.click(), [
        parseInt(link.textContent.match(/\\d+/)),
        document.querySelectorAll("#nodes > details:not([hidden])").length]))"""
    promised, shown = zip(*page.browser.evaluate(links))
    assert (shown, len(shown) > 20) == (promised, True)
    page.click("#figures .mitigated")
    assert page.texts("#nodes summary .pill")[:2] == ["validated", "mitigated"]


def test_a_live_run_is_no_warning(page, state):
    page.open(state, finished=False)
    assert page.texts("#status.running b") == ["The rollout is running."]
    page.open({**state, "interrupted": True}, finished=False)
    assert "run validate_driver_update.yml again" in page.texts("#status.interrupted")[0]


def test_the_address_names_what_is_open_and_back_returns(page, state):
    def where():
        return page.browser.evaluate("location.hash"), page.texts("#nodes > [open] > summary b")

    page.open(state)
    page.click("#figures .attention")
    page.click("#node-gpu004 > summary")
    page.click("#node-gpu006 > summary")
    assert where() == ("#node-gpu006", ["gpu006"])
    page.click("#node-gpu006 > summary")
    assert where() == ("#only=gpu004,gpu006", [])
    page.back()
    page.back()
    assert where() == ("#node-gpu004", ["gpu004"])
    page.back()
    assert page.listed() == ["gpu004", "gpu006"]
    page.back()
    assert (where(), len(page.listed())) == (("", []), 14)
    page.open(state, fragment="#find=100%")
    assert page.listed() == []


def test_the_filter_knows_plain_words_and_only_the_present_driver(page, state):
    page.open(state)
    assert page.find("attention") == page.find("fail") == ["gpu004", "gpu006"]
    assert page.find("slow") == ["gpu008"]
    assert sorted(page.find(OLD)) == ["gpu004", "gpu006", "gpu010", "gpu011", "gpu012"]


@pytest.mark.parametrize("size", [40, 300])
def test_every_bar_of_a_large_timeline_tells_its_node(page, size):
    page.open(simulated_state(size))
    under_a_held_bar = """(() => { const bar = document.querySelector("#timeline path.held");
        bar.scrollIntoView({block: "start"});
        const box = bar.getBoundingClientRect();
        return document.elementFromPoint(box.right - 5, Math.ceil(box.top + 1)).title })()"""
    if size > 100:
        assert page.browser.evaluate(under_a_held_bar).startswith("gpu")
        page.click("#timeline input")
    assert page.browser.evaluate(under_a_held_bar) in ("gpu004", "gpu101", "gpu198", "gpu295")
    assert page.browser.evaluate("document.querySelector('.lanes a').offsetWidth") > 30


def test_only_what_got_worse_is_marked(page, state):
    before, after = (result["evidence"] for result in state["journals"][0]["results"].values())
    before["rates"]["node"]["all_reduce_gb_s"], after["rates"]["node"]["all_reduce_gb_s"] = 426.0, 120.0
    after["rates"]["GPU-gpu001-0"]["memory_gb_s"] *= 2
    before["gpus"][0]["pcie_width_current"] = 8
    after["gpus"][1]["ecc"] = False
    del after["rates"][after["gpus"].pop()["uuid"]]
    page.open(state, fragment="#node-gpu001")
    assert page.texts("#node-gpu001 mark") == ["7", "120", "on → off", "lost"]
    page.click("#node-gpu008 > summary")
    assert "Matmul of 00000000:49:00.0, before" in page.texts("#node-gpu008 .node")[0]


def test_a_failure_that_the_update_cured_does_not_look_current(page, state):
    failure = state["journals"][3]["results"]["check_after"]["findings"][0]
    for number in (0, 3):
        state["journals"][number]["results"]["check_before"]["findings"].append({**failure, "code": "old_fault"})
    page.open(state, fragment="#node-gpu001")
    assert page.texts("#node-gpu001 .findings .pill") == ["info", "cured"]
    assert page.texts("#findings tr:has(.cured) a") == ["gpu001"]
    assert page.find("old_fault") == ["gpu004"]


def test_nothing_is_lost_on_paper(page, state, folder, request):
    logs = dict.fromkeys(("check_after", "install"), "a line\n" * 100)
    write_evidence(folder, state["journals"][3], logs, None)
    page.browser.call("Emulation.setEmulatedMedia", media="print")
    request.addfinalizer(lambda: page.browser.call("Emulation.setEmulatedMedia", media=""))
    page.open(state, fragment="#node-gpu004", width=700)
    assert (page.cut_off(), len(page.texts("pre"))) == ([], 2)
    assert "SIMULATED" in page.browser.evaluate("document.styleSheets[1].cssRules[0].cssText"), "atop each sheet"


def test_the_filter_is_two_keys_away(page, state):
    page.open(state)
    for key, code in (("Tab", 9), ("Enter", 13)):
        for kind in ("keyDown", "keyUp"):
            page.browser.call("Input.dispatchKeyEvent", type=kind, key=key, windowsVirtualKeyCode=code)
    assert page.browser.evaluate("document.activeElement.type") == "search"


def test_the_forecast_the_changes_and_the_audit_name_their_nodes(page, state, folder):
    kernel = {"name": "kernel", "before": "6.8.0-60", "after": "6.8.0-64", "is_needed": True}
    state["journals"][0]["changes"] += [kernel, {"name": "site", "before": None, "after": None, "is_needed": True}]
    state["journals"][1].update(target="previous")
    audited(folder, state)
    page.open(state)
    assert page.texts("#forecast td") == ["Fri 2027-01-15 11:51 UTC", "gpu012"]
    assert page.texts("#changes summary") == ["gpu001", "gpu[002-009]"]
    assert page.texts("#changes td")[:4] == ["kernel", "6.8.0-60 → 6.8.0-64", "site", "as it is → changed"]
    assert page.texts("#audit td")[:4] == ["gpu[001-002]", OLD, NEW, "580"]
    assert "2 h ago" in page.texts("#audit h2")[0]
    assert "each node's previous driver" in page.texts("h1")[0]


def test_a_check_has_a_page_of_its_own_and_leaves_the_rollouts_files_alone(page, state, folder):
    write_report(folder, state, True)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    visits = [
        {
            "host": journal["name"],
            "result": {**journal["results"]["check_after"], "log": MARKUP},
            "verdict": {"outcome": outcome, "cause": outcome, "action": ""},
            "simulated": True,
        }
        for journal, outcome in zip(state["journals"], ("passed (simulated)", "passed", "read only", "failed"))
    ]
    page.browser.open(write_check_report(folder, visits, state["now"]).as_uri())
    assert page.texts("#figures b") == ["2 of 4", "1", "1"]
    page.click("#attention a")
    assert (page.texts("#node-gpu004 pre"), len(page.texts("#simulated"))) == ([MARKUP], 1)
    page.click("#node-gpu003 > summary")
    assert page.texts("#node-gpu003 .checks .pill") == ["read only"]
    assert {path: path.read_bytes() for path in before} == before
