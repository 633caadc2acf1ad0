"""What a site's scans are like, to set a new site beside the earlier ones."""

from collections import Counter
from collections.abc import Iterable, Mapping

from hospital_cl.core.cohort import Cohort
from hospital_cl.core.documents.drift import SiteProfile
from hospital_cl.core.scans import NOT_RECORDED, Technique


def site_profiles(cohort: Cohort, techniques: Mapping[int, Technique], *, new: bool) -> list[SiteProfile]:
    profiles = []
    for site in sorted(cohort.sites):
        studies = [study for study in cohort.studies.values() if study.site == site]
        scans = [techniques[study.id] for study in studies]
        profiles.append(
            SiteProfile(
                site=site,
                new=new,
                patients=len({study.patient for study in studies}),
                studies=len(studies),
                labels=dict(sorted(Counter(study.label for study in studies).items())),
                scanners=_commonest_first(scan.scanner for scan in scans),
                kernels=_commonest_first(scan.kernel for scan in scans),
                thicknesses=_commonest_first(f"{s.thickness_mm:.3g} mm" if s.thickness_mm else "" for s in scans),
            )
        )
    return profiles


def _commonest_first(values: Iterable[str]) -> dict[str, int]:
    return dict(Counter(value or NOT_RECORDED for value in values).most_common())
