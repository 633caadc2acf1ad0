"""A buffer in numbers."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from hospital_cl.core.documents.versions import BufferedStudy, BufferShare, BufferSummary

if TYPE_CHECKING:
    from hospital_cl.core.cohort import Cohort


def summarise_buffer(studies: Sequence[BufferedStudy], capacity: int) -> BufferSummary:
    groups: dict[tuple[str, str], list[BufferedStudy]] = defaultdict(list)
    for study in studies:
        groups[study.site, study.label].append(study)
    shares = [
        BufferShare(
            site=site,
            label=label,
            patients=len({study.patient for study in group}),
            slices=sum(study.slices for study in group),
        )
        for (site, label), group in sorted(groups.items())
    ]
    slices = sum(share.slices for share in shares)
    return BufferSummary(capacity=capacity, slices=slices, shortfall=capacity - slices, shares=shares)


def summarise_chosen(chosen: Cohort, capacity: int) -> BufferSummary:
    studies = [BufferedStudy(**study.reference(), slices=len(indices)) for study, indices in chosen.by_study()]
    return summarise_buffer(studies, capacity)
