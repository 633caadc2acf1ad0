"""Plain lines and tables, in which users' text is only ever text."""

from collections.abc import Iterable, Sequence
from functools import singledispatch

from hospital_cl.core.text import printable

LONG_LIST = 20


@singledispatch
def show(document: object) -> None:
    """Print a document. Importing the display modules registers each kind."""
    raise NotImplementedError(type(document))


def say(text: str = "") -> None:
    print(printable(text))


def table(header: Sequence[str], rows: Iterable[Sequence[object]], limit: int | None = None) -> None:
    """Aligned columns that are never wrapped or cut, so that they can be copied and searched."""
    cells = [["-" if value is None else printable(str(value)) for value in row] for row in rows]
    if not cells:
        return
    shown = [list(header), *cells[:limit]]
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    print()
    for row in shown:
        print("  ".join(map(str.ljust, row, widths, strict=True)).rstrip())
    if hidden := len(cells) - len(cells[:limit]):
        print(f"... and {hidden:,} more; --json lists all.")
    print()
