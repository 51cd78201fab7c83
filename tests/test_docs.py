import re
from pathlib import Path

import pytest

from proxy.settings import Settings

ROOT = Path(__file__).parent.parent


def test_the_settings_page_has_every_setting_with_its_number():
    rows = dict(re.findall(r"^\| `(\w+)` \|(.*?)\|", (ROOT / "docs/settings.md").read_text(), re.MULTILINE))
    assert rows.keys() == Settings.model_fields.keys()
    for name, field in Settings.model_fields.items():
        if type(field.default) in (int, float):
            assert rows[name].strip(" `") == str(field.default), name


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
