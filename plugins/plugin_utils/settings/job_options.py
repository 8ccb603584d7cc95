"""The site's own `sbatch` options for the probe's job, each as one word: `--name` or `--name=value`."""

from __future__ import annotations

import re
from typing import Iterator

from .shapes import as_list, split_as_shell

_REFUSED = {
    name: reason
    for names, reason in (
        ("job-name", "the job is found again by its name"),
        ("nodelist nodefile exclude nodes", "the job must run on the one node that is being checked"),
        ("clusters cluster cluster-constraint external", "the job must run on this cluster's node"),
        ("reservation", "the job runs in our reservation, or in driver_update_reservation"),
        ("wrap container container-id", "the job must run the probe that is staged on the node"),
        ("array requeue", "the probe must run once"),
        ("hold begin dependency", "the job must start at once, while its node is out of service"),
        ("wait", "sbatch must return, or the node is never resumed for the job"),
        ("reboot", "the node must stay in the boot that was checked"),
        ("uid gid", "the job's user is gpu_check_user"),
        ("test-only help usage version autocomplete", "no job would be submitted"),
        ("quiet verbose parsable", "what sbatch prints is read to tell why a job cannot run"),
    )
    for name in names.split()
}
# The other options of sbatch, from Slurm 22.05 to 26.05.
_WITHOUT_VALUE = """
    consolidate-segments contiguous ignore-pbs no-requeue overcommit oversubscribe spread-job spread-segments stepmgr
    use-min-nodes
"""
_WITH_OPTIONAL_VALUE = "exclusive get-user-env nice no-kill oom-kill-step propagate resv-ports"
_WITH_VALUE = """
    account acctg-freq batch bb bbf chdir comment constraint context core-spec cores-per-socket cpu-freq cpus-per-gpu
    cpus-per-task deadline delay-boot distribution error export export-file extra extra-node-info gpu-bind gpu-freq
    gpus gpus-per-node gpus-per-socket gpus-per-task gres gres-flags hint input kill-on-invalid-dep licenses mail-type
    mail-user mcs-label mem mem-bind mem-per-cpu mem-per-gpu mem-update mincpus network ntasks ntasks-per-core
    ntasks-per-gpu ntasks-per-node ntasks-per-socket ntasks-per-tres open-mode output partition power prefer priority
    profile qos resources runtime segment signal sockets-per-node switches tasks-per-node thread-spec threads-per-core
    time time-min tmp tres-bind tres-per-task wait-all-nodes wckey
"""
_VALUE = {
    **dict.fromkeys(_WITHOUT_VALUE.split(), "none"),
    **dict.fromkeys(_WITH_OPTIONAL_VALUE.split(), "optional"),
    **dict.fromkeys(_WITH_VALUE.split(), "required"),
}
_LETTERS = """
    A:account a:array B:extra-node-info b:begin C:constraint c:cpus-per-task D:chdir d:dependency e:error F:nodefile
    G:gpus H:hold h:help i:input J:job-name k:no-kill L:licenses M:clusters m:distribution N:nodes n:ntasks
    O:overcommit o:output p:partition Q:quiet q:qos S:core-spec s:oversubscribe t:time V:version v:verbose W:wait
    w:nodelist x:exclude
"""
_SHORT = dict(pair.split(":") for pair in _LETTERS.split())
_LONG = re.compile(r"--([A-Za-z][\w-]*)(?:=(.*))?", re.S | re.A)


def parse_job_options(value: object) -> list[str]:
    entries = as_list(value)
    words = split_as_shell(str(value)) if entries is None else [word for entry in entries for word in _words(entry)]
    options = list(dict.fromkeys(_options(words)))
    if "--oversubscribe" in options and any(option.startswith("--exclusive") for option in options):
        raise ValueError("--exclusive and --oversubscribe contradict each other. Keep one.")
    return options


def _words(entry: str) -> list[str]:
    """An entry of a list may be `--comment=two words`, as well as `-A ops` or several options."""
    if re.fullmatch(r"""--[\w-]+=[^"'\s]((?!\s-).)*""", entry) and not entry.endswith(("'", '"')):
        return [entry]
    return split_as_shell(entry)


def _options(words: list[str]) -> Iterator[str]:
    while words:
        word = words.pop(0)
        name, value = _name_and_value(word)
        if name in _REFUSED:
            raise ValueError(f"--{name} cannot be set, since {_REFUSED[name]}.")
        takes = _VALUE.get(name) or _from_a_plugin(name, value)
        if value is None and takes != "none" and words and not words[0].startswith("-"):
            value = words.pop(0)
        if takes == "none" and value is not None:
            raise ValueError(f"--{name} takes no value. Write each option by itself.")
        if value == "" or (takes == "required" and value is None):
            raise ValueError(f"{word} lacks its value. Write --{name}=VALUE.")
        if value and not value.isprintable():
            raise ValueError(f"the value {value!r} of --{name} has a line break or a control character.")
        if value and re.search(r",(--|$)", value):
            raise ValueError(f"{word} has a stray comma. Separate options with spaces, not commas.")
        if name == "priority" and not (value or "").strip("0"):
            raise ValueError(f"--priority=0 holds the job, and {_REFUSED['hold']}.")
        yield f"--{name}" if value is None else f"--{name}={value}"


def _name_and_value(word: str) -> tuple[str, str | None]:
    long = _LONG.fullmatch(word)
    if long:
        return long[1], long[2]
    if not word.startswith("-"):
        raise ValueError(f"{word!r} is no option. Write --name=value, and put a value that has spaces in quotes.")
    name = word[1:].partition("=")[0]
    if name in _VALUE or name in _REFUSED:  # sbatch would read -comment as -c omment
        raise ValueError(f"{word} needs two dashes: -{word}.")
    if word[1:2] not in _SHORT:
        raise ValueError(f"{word} is no short option of sbatch. Write its long form, --name=value.")
    return _SHORT[word[1]], word[2:].removeprefix("=") if word[2:] else None


def _from_a_plugin(name: str, value: str | None) -> str:
    """SPANK plugins add options. If it is none of theirs either, sbatch says so in preflight."""
    whole = sorted(known for known in (*_VALUE, *_REFUSED) if known.startswith(name))
    if whole:
        raise ValueError(f"--{name} is an abbreviation. Write the whole name: --{' or --'.join(whole)}.")
    if value is None:  # if it needed one, it would swallow the option after it
        raise ValueError(f"--{name} is none of sbatch's own options. Write a plugin's option as --{name}=VALUE.")
    return "required"
