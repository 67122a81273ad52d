"""Tables in the terminal."""

from collections.abc import Iterable

from rich import box
from rich.table import Table
from rich.text import Text

from ocuflow.core.console import out

STYLES = {"pass": "green", "fail": "bold red", "not shown to be worse": "yellow", "too small": "yellow"}
LOG_WIDTH = 200  # where no terminal limits it


def print_table(header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for place, title in enumerate(header):
        table.add_column(Text(title), justify="right" if place else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(str(cell), STYLES.get(str(cell), "")) for cell in row))
    if not out.is_terminal:
        out.width = LOG_WIDTH
    out.print(table, soft_wrap=False)
    out.print()
