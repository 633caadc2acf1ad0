"""Users' text, and numbers, as people read them."""

import shlex
import unicodedata


def printable(text: str) -> str:
    """Without terminal escapes, line breaks, or the undecodable bytes that a file name may hold."""
    return "".join(character if character.isprintable() else "?" for character in text)


def class_name(text: str) -> str:
    """The normal form of a label, in which `COVID` and `covid ` are one class."""
    if not text.isascii():
        visible = "".join(character for character in text if unicodedata.category(character) != "Cf")
        text = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", visible).casefold())
    return " ".join(text.casefold().split())


def command_line(words: list[str]) -> str:
    return shlex.join(["hospital-cl", *words])


def counted(number: int, singular: str, plural: str | None = None) -> str:
    return f"{number:,} {singular if number == 1 else plural or singular + 's'}"


def size_text(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB" if size >= 1e7 else f"{size / 1e6:.2f} MB"


def percent(fraction: float | None, digits: int = 1) -> str:
    return "-" if fraction is None else f"{100 * fraction:.{digits}f} %"


def chance(fraction: float) -> str:
    """An estimate is never certain."""
    return "under 1 %" if fraction < 0.01 else "over 99 %" if fraction > 0.99 else percent(fraction, 0)
