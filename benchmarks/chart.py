"""An SVG bar chart. It draws its own background, because an image cannot inherit the page's."""

from collections.abc import Mapping
from html import escape

from benchmarks.report import format_number

WIDTH, MARGIN, LINE_HEIGHT = 620, 18, 24
BAR_X, MAX_BAR_WIDTH = 210, 335

STYLE = """
  text { font: 13px system-ui, sans-serif; fill: #1f2328 }
  .card { fill: #fff; stroke: #d1d9e0 } .group { fill: #59636e } .title { font-size: 15px }
  .title, .highlighted text { font-weight: 600 } g rect { fill: #8c959f } .highlighted rect { fill: #4f46e5 }
  @media (prefers-color-scheme: dark) {
    text { fill: #f0f6fc } .card { fill: #0d1117; stroke: #3d444d } .group { fill: #9198a1 }
    g rect { fill: #6e7681 } .highlighted rect { fill: #818cf8 }
  }
"""


def render_bar_chart(title: str, groups: Mapping[str, Mapping[str, float]], highlighted: str) -> str:
    """Render `groups` as bars that start at zero and share one scale. Emphasize the `highlighted` label."""
    scale = MAX_BAR_WIDTH / max(value for bars in groups.values() for value in bars.values())
    y = MARGIN + 12
    elements = [f'<text class="title" x="{MARGIN}" y="{y}">{escape(title)}</text>']
    for heading, bars in groups.items():
        y += LINE_HEIGHT + 6
        elements.append(f'<text class="group" x="{MARGIN}" y="{y}">{escape(heading)}</text>')
        for name, value in bars.items():
            y += LINE_HEIGHT
            bar_width = round(value * scale)
            elements.append(
                f'<g class="{"highlighted" if name == highlighted else "plain"}">'
                f'<text x="{MARGIN}" y="{y}">{escape(name)}</text>'
                f'<rect x="{BAR_X}" y="{y - 13}" width="{bar_width}" height="17" rx="2"/>'
                f'<text x="{BAR_X + bar_width + 6}" y="{y}">{format_number(value)}</text></g>'
            )
    height = y + MARGIN
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
            f'viewBox="0 0 {WIDTH} {height}" role="img">',
            f"<title>{escape(title)}</title>",
            f"<style>{STYLE}</style>",
            f'<rect class="card" x=".5" y=".5" width="{WIDTH - 1}" height="{height - 1}" rx="8"/>',
            *elements,
            "</svg>\n",
        ]
    )
