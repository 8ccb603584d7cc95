"""Whether the kernel will trust a module that DKMS builds."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Iterator

from ..findings import Finding
from .commands import Commands

_SECURE_BOOT = Path("/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c")
# Set by `mokutil --disable-validation`. The kernel then takes Secure Boot to be off.
_VALIDATION_OFF = Path("/sys/firmware/efi/efivars/MokSBStateRT-605dab50-e046-4300-abb6-3dd810dd8b23")
_VALIDATION_OFF_IN_TABLE = Path("/sys/firmware/efi/mok-variables/MokSBStateRT")
_SIG_ENFORCE = Path("/sys/module/module/parameters/sig_enforce")
_DEFAULT_CERTIFICATES = ("/var/lib/shim-signed/mok/MOK.der", "/var/lib/dkms/mok.pub")
_TRUSTED = re.compile(r"is already (enrolled|in db|in the built-in)")


def signatures_enforced() -> bool:
    """The kernel can demand signatures with Secure Boot off."""
    if _is_set(_SECURE_BOOT) and not (_is_set(_VALIDATION_OFF) or _is_set(_VALIDATION_OFF_IN_TABLE)):
        return True
    return _SIG_ENFORCE.exists() and _SIG_ENFORCE.read_text().strip() == "Y"


def _is_set(variable: Path) -> bool:
    return variable.exists() and variable.read_bytes().endswith(b"\x01")


def key_findings(commands: Commands) -> Iterator[Finding]:
    if not signatures_enforced():
        return
    certificate = _certificate()
    if not certificate:
        problem = "DKMS has no signing key"
    else:
        # Its exit code means opposite things in different releases.
        answer = commands.attempt("mokutil", "--test-key", certificate)
        if _TRUSTED.search(answer.stdout):
            return
        problem = f"{certificate} is not known to be enrolled (mokutil {answer.explain()})"
    yield Finding(
        "signing_key_not_enrolled",
        "fail",
        f"The kernel loads only signed modules, and {problem}.",
        "Enrol DKMS's key with `mokutil --import` and confirm it at the console, or use precompiled modules.",
    )


def _certificate() -> str | None:
    files = [*Path("/etc/dkms").glob("framework.conf"), *sorted(Path("/etc/dkms").glob("framework.conf.d/*.conf"))]
    settings = "\n".join(file.read_text(errors="replace") for file in files)
    configured = re.findall(r"""^\s*mok_certificate=["']?([^"'\s]+)""", settings, re.MULTILINE)
    return next((path for path in configured[-1:] or _DEFAULT_CERTIFICATES if Path(path).exists()), None)
