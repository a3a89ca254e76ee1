"""The manual's examples, run as they are printed."""

import re
from dataclasses import fields

from commands import ROOT

from fairseq_natlev.messages import flag
from fairseq_natlev.options import OPTIONS, DecodingOptions


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_oracle_gives_what_its_comments_say():
    (example,) = blocks("docs/architecture.md", "python")
    names = {}
    exec(example, names)
    shown = re.findall(r"^(actions\.\w+)  # (\[\[.*\]\])", example, re.MULTILINE)
    assert len(shown) == 3
    assert all(eval(code, names).tolist() == eval(value) for code, value in shown)


PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md")]
PAGES.append(ROOT / "examples/models/README.md")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_every_decoding_option_is_in_the_list_of_flags():
    page = (ROOT / "docs/flags.md").read_text()
    names = (OPTIONS[field.name].fairseq or field.name for field in fields(DecodingOptions))
    assert [name for name in names if f"`{flag(name)}" not in page] == []
