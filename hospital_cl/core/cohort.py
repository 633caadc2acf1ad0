"""The slices, labels and splits that a run fixes at its start."""

from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from hospital_cl.core.documents.base import Split

# `id` is permanent; `array` and `row` say where the pixels lie today; `number` counts from the head, from 1.
SLICE = np.dtype([("id", "i8"), ("study", "i8"), ("array", "i8"), ("row", "i4"), ("number", "i4")])

Indices = NDArray[np.intp]
Floats = NDArray[np.float32]
Reader = Callable[[NDArray[np.void]], NDArray[np.int16]]  # From slices to their pixels.


@dataclass(frozen=True, slots=True)
class Study:
    id: int
    patient: str  # The pseudonym.
    site: str
    split: Split
    label: str
    missing_slices: int
    kept: bool = False  # A reviewer asked that the buffer keep it.

    def reference(self) -> dict[str, Any]:
        """The fields of a `LabelledStudy`."""
        return {
            "patient": self.patient,
            "study": self.id,
            "site": self.site,
            "label": self.label,
            "missing_slices": self.missing_slices,
        }


@dataclass(frozen=True)
class Cohort:
    """Slices of labelled studies, a study's slices together and head to feet. Pixels stay on disk until asked for."""

    studies: dict[int, Study]
    slices: NDArray[np.void]
    read: Reader

    def __len__(self) -> int:
        return len(self.slices)

    @property
    def ids(self) -> NDArray[np.int64]:
        return self.slices["id"]

    def pixels(self, indices: Indices | slice) -> NDArray[np.int16]:
        return self.read(self.slices[indices])

    def take(self, indices: Indices) -> Self:
        """The slices at these indices, in the cohort's order."""
        slices = self.slices[np.sort(indices)]
        studies = {study: self.studies[study] for study in np.unique(slices["study"]).tolist()}
        return replace(self, studies=studies, slices=slices)

    def indices(self, wanted: Callable[[Study], bool]) -> Indices:
        studies = [study.id for study in self.studies.values() if wanted(study)]
        return np.flatnonzero(np.isin(self.slices["study"], studies))

    def where(self, wanted: Callable[[Study], bool]) -> Self:
        return self.take(self.indices(wanted))

    def at_sites(self, sites: Container[str]) -> Self:
        return self.where(lambda study: study.site in sites)

    def by_study(self, site: str | None = None) -> Iterator[tuple[Study, Indices]]:
        ids, starts, counts = np.unique(self.slices["study"], return_index=True, return_counts=True)
        for study, start, count in zip(ids.tolist(), starts, counts, strict=True):
            if site in (None, self.studies[study].site):
                yield self.studies[study], np.arange(start, start + count)

    def groups[Key: Hashable](self, key: Callable[[Study], Key]) -> dict[Key, Indices]:
        """The indices of the slices that share each key, in the order in which the keys first occur."""
        parts: dict[Key, list[Indices]] = defaultdict(list)
        for study, indices in self.by_study():
            parts[key(study)].append(indices)
        return {name: np.concatenate(indices) for name, indices in parts.items()}

    def per_slice(self, value: Callable[[Study], int]) -> Indices:
        values = np.empty(len(self), np.intp)
        for study, indices in self.by_study():
            values[indices] = value(study)
        return values

    def targets(self, classes: Sequence[str]) -> Indices:
        return self.per_slice(lambda study: classes.index(study.label))

    def patient_numbers(self) -> Indices:
        """For each slice, in order of arrival: pseudonyms differ between workspaces, and ties should not."""
        numbers: dict[str, int] = {}
        return self.per_slice(lambda study: numbers.setdefault(study.patient, len(numbers)))

    def even_sample(self, each: int) -> Indices:
        """Up to `each` slices of every site and class, evenly spaced."""
        parts = [indices[:: ceil(len(indices) / each)] for indices in self.groups(site_and_class).values()]
        return np.sort(np.concatenate([np.empty(0, np.intp), *parts]))

    def rows_of(self, part: Self, values: NDArray[Any]) -> NDArray[Any]:
        """Of `values`, which has a row for each slice of this cohort, those for the slices of `part`."""
        return values[np.isin(self.ids, part.ids)]

    @property
    def sites(self) -> set[str]:
        return {study.site for study in self.studies.values()}

    @property
    def patient_count(self) -> int:
        return len({study.patient for study in self.studies.values()})


class Outputs(NamedTuple):
    """What a version's exported model gives for each slice of a cohort."""

    probabilities: Floats
    unfamiliarity: Floats


class DriftScores(NamedTuple):
    """For each slice of a cohort: its drift, and its class probabilities under a version and under its probe."""

    drift: Floats
    parent: Floats
    probe: Floats


def site_and_class(study: Study) -> tuple[str, str]:
    return study.site, study.label
