import re
from pathlib import Path
from typing import Literal

import pytest

from proxy.settings import Settings
from tests import settings_page

ROOT = Path(__file__).parent.parent


def test_the_settings_page_is_up_to_date():
    page = settings_page.PAGE.read_text(encoding="utf-8")
    assert page == settings_page.filled(page), "docs/settings.md is stale: run `make docs`"


def test_each_setting_gets_one_row_and_a_new_one_is_advanced():
    class Extended(Settings):
        novelty: Literal["some", "none"] = "some"
        """Either a | or a *."""

    page = settings_page.filled(settings_page.PAGE.read_text(encoding="utf-8"), Extended)

    assert sorted(re.findall(r"^\| `(\w+)` \|", page, re.MULTILINE)) == sorted(Extended.model_fields)
    assert r"| `novelty` | `some` | Either a \| or a \*. One of `some`, `none`. |" in page.partition("## Advanced")[2]


@pytest.mark.parametrize("page", sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]), ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
