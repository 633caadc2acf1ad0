"""Results by site, per slice and per patient."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

from hospital_cl.core.cohort import Cohort, Floats, Indices
from hospital_cl.core.documents.results import CaseResult, ErrorKind, Level, SeriesRule, SiteResult
from hospital_cl.core.patient_rule import series_result, series_unfamiliarity


def error_kind(label: str, predicted: str, negative_class: str | None) -> ErrorKind:
    return "missed disease" if predicted == negative_class else "false alarm" if label == negative_class else "mix-up"


def case_results(cohort: Cohort, probabilities: Floats, classes: Sequence[str], rule: SeriesRule) -> list[CaseResult]:
    results = ((study, series_result(probabilities[indices], rule)) for study, indices in cohort.by_study())
    return [
        CaseResult(
            **study.reference(),
            predicted=classes[result.predicted],
            probabilities=dict(zip(classes, result.probabilities.tolist(), strict=True)),
        )
        for study, result in results
    ]


def unfamiliar_studies(cohort: Cohort, unfamiliarity: Floats, threshold: float) -> set[int]:
    """Those that predict would give no label."""
    return {study.id for study, rows in cohort.by_study() if series_unfamiliarity(unfamiliarity[rows]) > threshold}


def shares_by_site(cohort: Cohort, studies: set[int]) -> dict[str, float]:
    return {site: fmean(study.id in studies for study, _ in cohort.by_study(site)) for site in sorted(cohort.sites)}


def site_results(cohort: Cohort, probabilities: Floats, classes: Sequence[str], rule: SeriesRule) -> list[SiteResult]:
    results = []
    for site, indices in cohort.groups(lambda study: study.site).items():
        part, scores = cohort.take(indices), probabilities[indices]
        cases = case_results(part, scores, classes, rule)
        results += [
            summarise(site, "slice", classes, part.targets(classes), scores.argmax(axis=1), scores),
            summarise(
                site,
                "patient",
                classes,
                np.array([classes.index(case.label) for case in cases]),
                np.array([classes.index(case.predicted) for case in cases]),
                np.array([list(case.probabilities.values()) for case in cases]),
            ),
        ]
    return results


def summarise(
    site: str, level: Level, classes: Sequence[str], truth: Indices, predicted: Indices, scores: NDArray[np.floating]
) -> SiteResult:
    """Balanced accuracy and one-against-the-rest AUC are means over the classes present, and need two of them."""
    present = np.unique(truth).tolist()
    defined = len(present) > 1
    sensitivity = {classes[c]: float(np.mean(predicted[truth == c] == c)) for c in present}
    return SiteResult(
        site=site,
        level=level,
        cases=len(truth),
        accuracy=np.mean(truth == predicted),
        balanced_accuracy=np.mean(list(sensitivity.values())) if defined else None,
        auc=np.mean([roc_auc_score(truth == c, scores[:, c]) for c in present]) if defined else None,
        sensitivity=sensitivity,
        specificity={name: np.mean(predicted[truth != c] != c) for c, name in enumerate(classes) if (truth != c).any()},
    )
