import re
from pathlib import Path
from typing import Literal

import pytest

from proxy.settings import Settings
from tests import reference_page

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_reference_is_up_to_date():
    page = reference_page.PAGE.read_text(encoding="utf-8")
    assert page == reference_page.filled(page), "docs/reference.md is stale: run `make docs`"


def test_each_setting_gets_one_row_and_a_new_one_is_not_among_the_common():
    class Extended(Settings):
        novelty: Literal["some", "none"] = "some"
        """Either a | or a *."""

    page = reference_page.filled(reference_page.PAGE.read_text(encoding="utf-8"), Extended)
    settings = page.partition("\n## Settings\n")[2].partition("\n## ")[0]

    assert sorted(re.findall(r"^\| `(\w+)` \|", settings, re.MULTILINE)) == sorted(Extended.model_fields)
    row = r"| `novelty` | `some` | Either a \| or a \*. One of `some`, `none`. |"
    assert row in settings.partition("### Service")[2]


def test_each_query_parameter_is_explained():
    table = prose(reference_page.PAGE).partition("### Query parameters")[2].partition("\n#")[0]
    operations = [each for methods in reference_page.openapi()["paths"].values() for each in methods.values()]
    names = {each["name"] for op in operations for each in op.get("parameters", []) if each["in"] == "query"}
    assert [name for name in names if f"`{name}`" not in table] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchors(target).count(anchor) != 1):
            broken.append(f"{path}#{anchor}")
    assert broken == []


def test_the_files_and_functions_that_the_manual_names_exist():
    text = prose(ROOT / "docs" / "how-it-works.md")
    assert [path for path in re.findall(r"`((?:proxy|tests)/[\w/.]*)`", text) if not (ROOT / path).exists()] == []
    for name, path in re.findall(r"`(?:\w+\.)?(\w+)` in\s+`(proxy/[\w/.]+)`", text):
        definition = rf"(?:def|class|const) {name}\b|^{name} ="
        assert re.search(definition, (ROOT / path).read_text(encoding="utf-8"), re.MULTILINE), (name, path)
