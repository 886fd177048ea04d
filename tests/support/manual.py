"""The manual's pages and their code blocks."""

import re
import textwrap

from tests.support.recordings import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def list_code_blocks(page, language):
    """Returns the fenced code blocks of `language` in `page`, in order."""
    blocks = re.findall(rf"(?s)```{language}\n(.*?)```", (ROOT / page).read_text())
    return [textwrap.dedent(block).strip() for block in blocks]


def find_code_block(page, text):
    """Returns the only `sh` block of `page` that contains `text`."""
    (block,) = [block for block in list_code_blocks(page, "sh") if text in block]
    return block


def replace_text(block, old, new):
    """Returns `block` with `old` replaced. Fails if it is absent, so that no command uses the documented address."""
    assert old in block, f"{old!r} is not in {block!r}"
    return block.replace(old, new)
