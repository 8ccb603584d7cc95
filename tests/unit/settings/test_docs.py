"""The manual's links and names, against the files and the roles."""

import re

import pytest
from ansible_collections.gpufleet.driver.plugins.plugin_utils.settings.variables import LONE_ROLES, role_options

from lab.host import CHECKOUT

PAGES = sorted([*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/*.md")])
each_page = pytest.mark.parametrize("page", PAGES, ids=[page.name for page in PAGES])


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@each_page
def test_every_variable_and_playbook_exists(page):
    known = {name for role in ("driver_update", *LONE_ROLES) for name in role_options(role)}
    named = set(re.findall(r"\b(?:driver_update|gpu_check)_[a-z_]*[a-z]\b", page.read_text()))
    assert named - known <= {"driver_update_install_version"}  # the site's tasks are given that one
    for playbook in re.findall(r"ansible-playbook (?:-i \S+ )?(\w+\.yml)", page.read_text()):
        assert (CHECKOUT / playbook).exists(), playbook
