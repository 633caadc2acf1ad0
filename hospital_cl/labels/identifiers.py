"""Which stored ID a cell means, after a spreadsheet may have dropped its zeros or rounded it."""

import re
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

from hospital_cl.core.text import class_name
from hospital_cl.labels.values import NumberCell, quoted

SPREADSHEET_DIGITS = 15  # Excel turns later digits into zeros.
# A rounded ID may be that of a patient who is not stored. Where IDs are spread evenly, such an ID lands on a
# stored one that has no neighbour within this many rounding steps less than once in 250 times, at any density.
ISOLATION_STEPS = 50

# Not three decimals: 123.000 is 123000 in much of the world.
_PLAIN = re.compile(r"[0-9]{1,64}(?:[.,][0-9]{1,2})?")
_SCIENTIFIC = re.compile(r"[0-9](?:[.,][0-9]{1,20})?[Ee]\+[0-9]{1,3}|[0-9][.,][0-9]{1,20}[Ee][0-9]{1,2}")
_ZERO_PADDED = re.compile(r"0[0-9]+")
_EXPORT_AS_TEXT = "export the column again as text"


class Span(NamedTuple):
    """The numbers that a spreadsheet could have written as one text."""

    low: Decimal
    high: Decimal

    @property
    def rounded(self) -> bool:
        return self.low != self.high


class Lookup(NamedTuple):
    stored: str | None = None  # The one ID that the cell means.
    doubt: str = ""  # Otherwise, why there is none.
    rounded: bool = False
    unknown: bool = False  # No stored ID even resembles it.


def _span(text: str) -> Span | None:
    scientific = _SCIENTIFIC.fullmatch(text)
    if not scientific and not _PLAIN.fullmatch(text):
        return None
    value = Decimal(text.replace(",", "."))
    digits = "".join(map(str, value.as_tuple().digits))
    kept = len(digits) if scientific else max(len(digits.rstrip("0")), SPREADSHEET_DIGITS)
    step = Decimal(10) ** (value.adjusted() + 1 - kept)
    if step <= 1 or (not scientific and kept > SPREADSHEET_DIGITS):
        return Span(value, value)
    below = step / 20 if digits.rstrip("0") == "1" else step / 2  # Under a power of ten, steps are ten times finer.
    above = step - 1 if kept >= SPREADSHEET_DIGITS else step / 2  # Those digits are cut off, not rounded.
    return Span(value - below, value + above)


def _is_padded_text(cell: str) -> bool:
    return not isinstance(cell, NumberCell) and bool(_ZERO_PADDED.fullmatch(cell))


def could_mean(cell: str, stored: str) -> bool:
    if class_name(cell) == class_name(stored):
        return True
    span = _span(cell)
    return span is not None and bool(_PLAIN.fullmatch(stored)) and span.low <= _number(stored) <= span.high


def _number(stored: str) -> Decimal:
    return Decimal(stored.replace(",", "."))


class IdColumn:
    """One key column beside the stored IDs of its kind. The whole column is evidence for each of its cells."""

    def __init__(self, noun: str, cells: Iterable[str], stored: Iterable[str]) -> None:
        self._noun = noun
        self._stored = set(stored) - {""}
        self._by_letters: dict[str, list[str]] = defaultdict(list)
        for name in self._stored:
            self._by_letters[class_name(name)].append(name)
        self._numeric = sorted(filter(_PLAIN.fullmatch, self._stored), key=_number)
        self._numbers = list(map(_number, self._numeric))
        self._one_width = len(set(map(len, self._numeric))) == 1

        cells = list(cells)
        self._repeats = Counter(cells)
        self._spellings: Counter[str] = Counter()  # For a stored ID, the different cells that point at it alone.
        self._has_padding = any(map(_is_padded_text, cells))
        self._has_repairs = self._has_strangers = False
        for cell, rows in self._repeats.items():
            span = _span(cell)
            count, first = self._candidates(cell, span)
            exact = cell in self._stored
            if exact or count == 1:
                self._spellings[cell if exact else first] += 1
            if span and count and not exact and not _is_padded_text(cell):
                self._has_repairs = True
            if not count or (span and span.rounded and not exact and rows > count):
                self._has_strangers = True

    def look_up(self, cell: str) -> Lookup:
        span = _span(cell)
        count, first = self._candidates(cell, span)
        rounded = span is not None and span.rounded
        if cell in self._stored and (count == 1 or span is None or (not rounded and self._kept_its_zeros(cell))):
            return Lookup(cell)
        if not count:
            cause = f"was rounded by a spreadsheet and fits nothing stored; {_EXPORT_AS_TEXT}"
            return Lookup(doubt=self._about(cell, cause if rounded else "matches no stored study"), unknown=True)
        if span is None:
            doubt = self._letters_doubt(count, first)
        elif rounded:
            doubt = self._rounding_doubt(cell, span, count, first)
        else:
            doubt = self._zeros_doubt(cell, count, first)
        return Lookup(doubt=self._about(cell, doubt)) if doubt else Lookup(first, rounded=rounded)

    def _about(self, cell: str, predicate: str) -> str:
        return f"{self._noun} {quoted(cell)} {predicate}"

    def _candidates(self, cell: str, span: Span | None) -> tuple[int, str]:
        """How many stored IDs the cell could mean, and the first. A rounded cell may fit too many to list."""
        if span and (within := self._within(span.low, span.high)):
            # A stored ID may itself look like 1.23E+11.
            return len(within) + (cell in self._stored and not _PLAIN.fullmatch(cell)), self._numeric[within[0]]
        alike = self._by_letters.get(class_name(cell), [])
        return len(alike), alike[0] if alike else ""

    def _within(self, low: Decimal, high: Decimal) -> range:
        return range(bisect_left(self._numbers, low), bisect_right(self._numbers, high))

    def _kept_its_zeros(self, cell: str) -> bool:
        if isinstance(cell, NumberCell):
            return False
        return _is_padded_text(cell) or (self._has_padding and not self._has_repairs)

    def _letters_doubt(self, count: int, first: str) -> str | None:
        if count > 1 or self._spellings[first] > 1:
            return "differs from other IDs only in letter case or spacing; write it exactly as the scans do"
        return None

    def _zeros_doubt(self, cell: str, count: int, first: str) -> str | None:
        if _is_padded_text(cell):
            return "matches no stored study with these leading zeros; write it exactly as the scans do"
        lost = "may have lost leading zeros in a spreadsheet"
        if count > 1:
            return f"{lost}, and fits several stored ones; {_EXPORT_AS_TEXT}, or add another key column"
        if self._spellings[first] > 1:
            return f"{lost}, and another row fits the same stored one; {_EXPORT_AS_TEXT}"
        # Where the site's IDs all have one width, a shorter one cannot be somebody else's.
        if self._has_padding and not self._one_width and not isinstance(cell, NumberCell):
            return f"matches only if it lost leading zeros, but other rows kept theirs; {_EXPORT_AS_TEXT}"
        return None

    def _rounding_doubt(self, cell: str, span: Span, count: int, first: str) -> str | None:
        margin = (span.high - span.low) * ISOLATION_STEPS
        if count > 1:
            cause = "fits several stored ones"
        elif self._spellings[first] > 1 or self._repeats[cell] > 1:
            cause = "another row fits the same stored one"
        elif self._has_strangers or len(self._within(span.low - margin, span.high + margin)) > 1:
            cause = "may belong to a study that is not stored"
        else:
            return None
        return f"was rounded by a spreadsheet (scientific notation), and {cause}; {_EXPORT_AS_TEXT}"
