"""Read and judge the table that `dcgmi diag` prints, in the layouts of DCGM 3 and 4."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Iterator

from .. import process
from ..catalog.gate import finding
from ..findings import Finding

_REPORTED_ERROR = 226  # DCGM 4 exits so after a warning too. An error that calls for isolating the GPU gives 205
_WRAP = 45  # messages are cut at this width, also within a word
_SECTION = re.compile(r"[|+]-+ +(\w+) +-")
_ROW = re.compile(r"\|([^|]*)\| ?(.*)")
_RESULT = re.compile(r"(?:(\w+): )?(Pass|Fail|Warn|Skip|Not Run)(?: - (?:GPUs?: )?(All|[\d, ]+))?")
_NOT_A_TEST = re.compile(r"(?:Version|Detected)$")
_SKIPPED = {"Skip", "Not Run"}
# DCGM 3 prints a warning of these as Fail, and exits 0.
_MAY_WARN = {"persistence mode", "graphics processes", "environment variables", "permissions and os blocks"}
_MAY_WARN |= {"cuda toolkit library"}
_WITHOUT_LOAD = {"software", "denylist", "blacklist", "nvml library", "cuda main library", *_MAY_WARN}
_WITHOUT_LOAD |= {"page retirement/row remap", "inforom"}
# DCGM 4 also grades a passed SRAM error threshold as a warning. That is a worn-out GPU, so it is not listed.
_SETUP_WARNINGS = (
    "Persistence mode for GPU",
    "processes with graphics contexts",
    "performance-limiting environment variable",
    "different than the number of devices in /dev",
    "could not be accessed directly",
)
_REFUSALS = {
    "MIG configuration is incompatible with the diagnostic": "GPUs that MIG has sliced",
    "CUDA does not support enumerating GPUs": "several GPUs when one of them has MIG on",
    "only be performed on a homogeneous group": "GPUs of different models together",
}


@dataclass
class DiagTest:
    name: str
    results: list[tuple[str, str]] = field(default_factory=list)  # a result, and its GPU or "" for the whole test
    errors: list[str] = field(default_factory=list)

    def had(self, *results: str) -> list[str]:
        """The GPUs with one of these results; [""] if the table names none."""
        gpus = [gpu for result, gpu in self.results if result in results]
        return [gpu for gpu in gpus if gpu] or gpus[:1]


def parse_diag(text: str) -> list[DiagTest]:
    tests: list[DiagTest] = []
    metadata = in_error = False
    for line in text.splitlines():
        section, row = _SECTION.match(line), _ROW.match(line.strip())
        metadata = section[1] == "Metadata" if section else metadata
        if section or metadata or not row:
            continue
        name, cell = row[1].strip(), row[2].rstrip("|").rstrip()
        result = _RESULT.fullmatch(cell.strip())
        if name.startswith(("Warning", "Error", "Info")) and name != "Inforom":
            in_error = bool(tests) and not name.startswith("Info")
            if in_error:
                tests[-1].errors.append(cell.ljust(_WRAP))
        elif name and cell != "Result" and not _NOT_A_TEST.search(name):
            in_error = False
            tests.append(DiagTest(name, _results(result) if result else [(cell, "")]))
        elif tests and not name and result:
            in_error = False
            tests[-1].results += _results(result)
        elif in_error and not name:
            tests[-1].errors[-1] += cell.ljust(_WRAP)
    for test in tests:
        test.errors = [" ".join(error.split()) for error in test.errors]
    return tests


def _results(row: re.Match[str]) -> list[tuple[str, str]]:
    gpus = [row[1]] if row[1] else [f"GPU{number}" for number in re.findall(r"\d+", row[3] or "")]
    return [(row[2], gpu) for gpu in gpus or [""]]


def _only_setup(errors: list[str]) -> bool:
    # Spaces are ignored, since the table may have cut a message at one.
    texts = [error.replace(" ", "") for error in errors]
    return all(any(words.replace(" ", "") in text for words in _SETUP_WARNINGS) for text in texts)


def _grade(test: DiagTest, exited_0: bool) -> str | None:
    name, results = test.name.lower(), {result for result, _gpu in test.results}
    if not results <= {"Pass", "Fail", "Warn", *_SKIPPED}:
        return "dcgm_failed"
    if not results & {"Fail", "Warn"}:  # DCGM 4 can pass a test that reported an error
        return None if not test.errors or results <= _SKIPPED else "dcgm_warning" if exited_0 else "dcgm_failed"
    if name in _MAY_WARN and exited_0:
        return "dcgm_warning"
    if name in _WITHOUT_LOAD and test.errors:
        return "dcgm_warning" if _only_setup(test.errors) else "dcgm_failed"
    # DCGM 4 prints a GPU's warning as Fail, and tells the truth on the test's own row.
    return "dcgm_warning" if "Fail" not in results or test.results[0] == ("Warn", "") else "dcgm_failed"


def _describe(test: DiagTest, gpus: list[str]) -> str:
    return f"{test.name} on {', '.join(gpus)}" if any(gpus) else test.name


def judge_diag(result: process.Result, level: int) -> Iterator[Finding]:
    tests = parse_diag(result.stdout)
    refused = [what for words, what in _REFUSALS.items() if words in result.stdout + result.stderr]
    if refused and not tests and result.rc is not None:
        yield finding("not_measured", f"dcgmi diag did not run: it cannot test {refused[0]}.", subject="dcgm")
        return
    graded = [(test, _grade(test, result.ok)) for test in tests]
    for test, code in graded:
        said = " ".join(dict.fromkeys(test.errors)) or ", ".join(dict.fromkeys(word for word, _gpu in test.results))
        gpus = test.had("Fail", "Warn")
        if code == "dcgm_warning":
            yield finding(code, f"dcgmi diag warned in {_describe(test, gpus)}: {said}", subject=test.name)
        elif code:
            for gpu in test.had("Fail") or gpus or [""]:
                what = _describe(test, [gpu])
                yield finding(code, f"dcgmi diag failed {what}: {said}", subject=what)
    codes = {code for _test, code in graded}
    ran = any(test.had("Pass", "Fail", "Warn") for test in tests)
    ended_well = result.ok or (result.rc == _REPORTED_ERROR and "dcgm_warning" in codes)
    if "dcgm_failed" not in codes and not (ran and ended_well):
        yield finding("dcgm_failed", f"dcgmi diag did not pass: it {result.explain()}")
    elif left_out := _left_out(tests, level):
        yield finding("not_measured", f"dcgmi diag skipped {'; '.join(left_out)}.", subject="dcgm")


def _left_out(tests: list[DiagTest], level: int) -> list[str]:
    skipped = [_describe(test, test.had(*_SKIPPED)) for test in tests if test.had(*_SKIPPED)]
    names = {test.name.lower() for test in tests}
    if level > 1 and names <= _WITHOUT_LOAD:
        return [*skipped, "every test that loads the GPUs"]
    # DCGM 3 prints no row for this test if every GPU skipped it.
    return [*skipped, "Diagnostic"] if level > 2 and "diagnostic" not in names else skipped
