"""Every link in the manual, and every page that the source names, leads somewhere."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    """As GitHub makes them of the headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each that stays in the repository."""
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose(page)):
        yield (page.parent / path).resolve() if path else page, anchor


def test_each_link_leads_to_a_file_and_a_heading():
    broken = [
        f"{page.name}: {target.name}#{anchor}"
        for page in PAGES
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_readme_links_each_page():
    linked = {target.name for target, _ in links(ROOT / "README.md")}
    assert {page.name for page in PAGES} - linked == {"README.md"}


def test_the_pages_that_the_source_names_exist():
    folders = "disttrain", "operator", "worker", "examples", "benchmarks"
    files = [file for name in folders for file in (ROOT / name).rglob("*.*")]
    texts = [file.read_text() for file in files if file.suffix in (".py", ".yaml")]
    named = {page for text in texts for page in re.findall(r"docs/\w+\.md", text)}
    assert named and [page for page in named if not (ROOT / page).exists()] == []
