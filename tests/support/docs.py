"""A fixture that extracts code blocks from the documentation."""

from collections import defaultdict
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def examples():
    """`examples("docs/recipes.md", "Chat messages")["sql"]` lists the SQL blocks under that heading.

    Without a heading, it lists the blocks of the whole page.
    """

    def read_code_blocks(page, heading=None):
        tokens = MarkdownIt().parse((ROOT / page).read_text(encoding="utf-8"))
        blocks, current_heading = defaultdict(list), None
        for index, token in enumerate(tokens):
            if token.type == "heading_open":
                current_heading = tokens[index + 1].content
            elif token.type == "fence" and heading in (None, current_heading):
                blocks[token.info].append(token.content)
        assert blocks, f"{page} has no example under {heading!r}"
        return dict(blocks)

    return read_code_blocks
