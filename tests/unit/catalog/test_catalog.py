"""The catalogue of findings agrees with all of plugins/, and with its page."""

import importlib
import re
from collections import Counter
from pathlib import Path
from typing import get_args

import pytest
from ansible_collections.gpufleet.driver.plugins.module_utils.catalog.entry import Catalog, Class, Entry, Section
from ansible_collections.gpufleet.driver.plugins.module_utils.rollout import machine

from tests.unit.catalog.source import UNKNOWN, Source
from tools import findings_page
from tools.findings_page import WHOLE

PLUGINS = Path(__file__).resolve().parents[3] / "plugins"
# Where `finding` and `Refusal` themselves make a Finding of the code that they were given.
MAKERS = (PLUGINS / "module_utils/catalog/entry.py", PLUGINS / "module_utils/packages/model.py")


@pytest.fixture(scope="module")
def sources():
    return [Source(path) for path in sorted(PLUGINS.rglob("*.py"))]


def part(name):
    return importlib.import_module(f"ansible_collections.gpufleet.driver.plugins.module_utils.catalog.{name}").CATALOG


def disagreements(sources, catalog):
    listed = {(code, entry.severity) for code, entry in catalog.entries.items()}
    listed |= {(code, "warn") for code, entry in catalog.entries.items() if entry.only_warns}
    used = set()
    for source in sources:
        for line, code, severity in source.given():
            place = f"{source.path.name}:{line}"
            if UNKNOWN in (code, severity):
                if source.path not in MAKERS:
                    yield f"{place}: name the code and the severity in the call, or in a variable or table of this file"
            elif code not in catalog.entries:
                yield f"{place}: {code} is not in the catalogue"
            else:
                used.add(pair := (code, severity or catalog.entries[code].severity))
                if pair not in listed:
                    yield f"{place}: {code} is not listed as {severity}"
        unknown = ((line, code) for line, code in source.looked_for() if code not in catalog.entries)
        yield from (f"{source.path.name}:{line}: {code} is not in the catalogue" for line, code in unknown)
    yield from (f"nothing gives {code} as {severity}" for code, severity in sorted(listed - used))


def test_the_plugins_give_exactly_the_catalogues_codes_and_severities(sources):
    assert list(disagreements(sources, WHOLE)) == []


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('Refusal("new", "", "")', "new is not in"),
        ('Finding(code="new", severity="fail")', "new is not in"),
        ('finding("known" if x else "new", "")', "new is not in"),
        ('T = {1: "known", **dict.fromkeys((2, 3), "new")}\ndef f(x):\n finding(T.get(x), "")', "new is not in"),
        ('def g():\n yield "new", ""\ndef f():\n for code, said in (*g(),):\n  finding(code, said)', "new is not in"),
        ('def f():\n all = ["known"]\n all.append("new")\n for code in all:\n  finding(code, "")', "new is not in"),
        ('T = {1: "known"}\nT[2] = "new"\nfinding(T[x], "")', "new is not in"),
        ('def _f(code):\n Refusal(code, "", "")\n_f("known")\n_f(code="new")', "new is not in"),
        ('has(result, "known", "new")', "new is not in"),
        ('found.code in ("known", "new")', "new is not in"),
        ('Finding("known", "warn" if x else "fail", "", "")', "known is not listed as warn"),
        ('def f(code):\n Refusal(code, "", "")', "name the code"),
        ('Refusal(f"no_{x}", "", "")', "name the code"),
        ('has(result, "known")', "nothing gives known"),
    ],
)
def test_a_disagreement_is_noticed(tmp_path, text, complaint):
    (tmp_path / "plugin.py").write_text(text)
    catalog = Catalog(Section("All", Entry("known", "fail", "It broke.", "Mend it.")))
    assert complaint in next(disagreements([Source(tmp_path / "plugin.py")], catalog))


def test_each_file_imports_a_part_that_has_its_codes(sources):
    """Otherwise a rare fault would crash the module, in place of being reported."""
    for source in sources:
        if codes := {code for _line, code, severity in source.given() if severity is None}:
            file = source.imported("finding")
            assert file and file.parent.name == "catalog", source.path
            assert codes <= set(part(file.stem).entries), source.path


def test_a_part_is_shipped_only_with_the_code_that_needs_it(sources):
    allowed = {"gpu": {"reading"}, "probe": {"reading", "probe"}, "packages": {"packages"}, "eager": {"eager"}}
    for source in sources:
        parts = set(re.findall(r"^from \S*\.catalog(?:\.| import )(\w+)", source.path.read_text(), re.MULTILINE))
        assert parts - {"entry"} <= allowed.get(source.path.parent.name, parts), source.path


def test_every_part_is_on_the_page_and_every_code_once():
    for file in (PLUGINS / "module_utils/catalog").glob("*.py"):
        assert file.stem == "entry" or set(part(file.stem).sections) <= set(WHOLE.sections), file
    counts = Counter(entry.code for section in WHOLE.sections for entry in section.entries)
    assert [code for code, count in counts.items() if count > 1] == []
    assert set(findings_page.CLASSES) == set(get_args(Class))


def test_the_machine_agrees_on_the_installs_that_never_began():
    assert WHOLE.codes("not begun") == set(machine._COULD_NOT_BEGIN)


def test_the_page_is_up_to_date():
    assert findings_page.PAGE.read_text() == findings_page.page(), "run `make docs`"


def test_the_page_names_only_headings_and_variables_that_exist():
    page = findings_page.page()
    for name, anchor in re.findall(r"\]\(([\w.-]*)#?([\w-]*)\)", page):
        text = (findings_page.PAGE.parent / name).read_text() if name else page
        titles = re.findall(r"^#+ (.+)", text.lower(), re.MULTILINE)
        assert anchor in ("", *(re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles)), name
    variables = set(re.findall(r"\w+", (findings_page.PAGE.parent / "variables.md").read_text()))
    assert set(re.findall(r"\b(?:driver_update|gpu_check)_\w+", page)) <= variables
