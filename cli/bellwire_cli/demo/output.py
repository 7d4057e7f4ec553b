"""Terminal output of the demo."""

from rich.console import Console, RenderableType
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from bellwire_emulators.testing import Push

MAX_WIDTH = 100

# Disable markup and emoji codes, because titles and bodies are user input.
console = Console(markup=False, emoji=False, highlight=False)


def print_heading(text: str) -> None:
    console.print(Text(f"\n{text}", "bold"))


def print_row(label: str, content: RenderableType) -> None:
    row = Table.grid()
    row.add_column(width=11, style="dim")
    row.add_column(overflow="fold")
    row.add_row(f"   {label}", content)
    console.print(row, width=min(console.width, MAX_WIDTH))


def print_sql(statement: str) -> None:
    print_row("app", Text(statement, "cyan"))


def print_push(push: Push, caption: str = "") -> None:
    text = Text("\n").join(
        part
        for part in (
            Text(push.title or "", "bold"),
            Text(push.body or ""),
            Text(push.data.get("link", ""), "blue"),
        )
        if part
    )
    print_row(
        "phone", Panel(text, width=50, border_style="green", subtitle=Text(caption), subtitle_align="right")
    )


def print_command(description: str, text: str) -> None:
    console.print(Text(f"   # {description}", "dim"))
    # Let the terminal wrap the line, so that it can be copied as one command.
    console.print(Text(f"   {text}", "cyan"), soft_wrap=True)
