"""The figures of continual learning, for each strategy, with paired intervals."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple, get_args

import numpy as np

from hospital_cl.core.cohort import Cohort, Floats
from hospital_cl.core.documents.base import Split
from hospital_cl.core.documents.comparison import CohortSize, Figures, RunResult, StrategySummary
from hospital_cl.core.documents.results import Level
from hospital_cl.core.metrics import site_results
from hospital_cl.core.patient_rule import MAJORITY_VOTE
from hospital_cl.core.resampling import Resampled, ResampledSite, draw_counts, estimate

LEVELS: tuple[Level, ...] = get_args(Level)
FEWEST_PATIENTS = 10  # Of a class at a site, for a resample to say much.

Path = tuple[str, ...]  # Where a figure goes in `Figures`.


class Trial(NamedTuple):
    """One strategy under one seed. Probabilities are those of all judged slices."""

    strategy: str
    seed: int
    untrained: Floats
    stages: list[Floats]  # After each site is learned.
    shift: Floats  # Drift of the first site's slices, from the first stage to the last.
    seconds: float
    replayed_slices: int


def cohort_sizes(data: Cohort, sites: Sequence[str]) -> list[CohortSize]:
    groups = data.groups(lambda study: (study.site, study.split, study.label))
    labels = sorted({label for _, _, label in groups})
    sizes = []
    for site, split in ((site, split) for site in sites for split in get_args(Split)):
        parts = {label: data.take(groups.get((site, split, label), np.empty(0, np.intp))) for label in labels}
        patients = {label: part.patient_count for label, part in parts.items()}
        slices = {label: len(part) for label, part in parts.items()}
        sizes.append(CohortSize(site=site, split=split, patients=patients, slices=slices))
    return sizes


def thin_classes(cohorts: Sequence[CohortSize], split: Split) -> list[str]:
    """Where so few patients are judged that the intervals come out too narrow."""
    judged = (cohort for cohort in cohorts if cohort.split == split)
    return [f"'{label}' at '{c.site}'" for c in judged for label, n in c.patients.items() if 0 < n < FEWEST_PATIENTS]


def run_results(
    trials: Sequence[Trial], judged: Cohort, sites: Sequence[str], classes: Sequence[str]
) -> list[RunResult]:
    cases = {level: _resampled(judged, sites, level, classes) for level in LEVELS}
    results = []
    for trial in trials:
        found = site_results(judged, trial.stages[-1], classes, MAJORITY_VOTE)
        for result in sorted(found, key=lambda r: sites.index(r.site)):
            index = sites.index(result.site)
            flips = _negative_flips(cases[result.level][index], trial, index)[0]
            results.append(
                RunResult(**dict(result), strategy=trial.strategy, seed=trial.seed, negative_flip_rate=flips)
            )
    return results


def summarise_strategies(
    trials: Sequence[Trial], judged: Cohort, sites: Sequence[str], classes: Sequence[str], reference: str
) -> list[StrategySummary]:
    """Each strategy must have the same seeds, in the same order."""
    runs = {trial.strategy: [other for other in trials if other.strategy == trial.strategy] for trial in trials}
    seeds = len(runs[reference])
    seed_weights = draw_counts(np.zeros(seeds, np.intp), np.random.default_rng(len(sites))).T / seeds
    summaries = []
    for level in LEVELS:
        cases = _resampled(judged, sites, level, classes)
        means = {}
        for strategy, own in runs.items():
            figures = [_overall(trial, cases) | _by_site(trial, cases, sites, classes) for trial in own]
            means[strategy] = {name: (seed_weights * [f[name] for f in figures]).sum(axis=0) for name in figures[0]}
        summaries += [
            StrategySummary(
                strategy=strategy,
                level=level,
                figures=_estimates(mean),
                differences=_estimates({name: values - means[reference][name] for name, values in mean.items()}),
                replayed_slices=round(fmean(trial.replayed_slices for trial in runs[strategy])),
                seconds=fmean(trial.seconds for trial in runs[strategy]),
            )
            for strategy, mean in means.items()
        ]
    return summaries


def _resampled(judged: Cohort, sites: Sequence[str], level: Level, classes: Sequence[str]) -> list[ResampledSite]:
    return [ResampledSite(judged, site, level, classes, seed) for seed, site in enumerate(sites)]


def _negative_flips(site: ResampledSite, trial: Trial, index: int) -> Resampled:
    since = min(index, len(trial.stages) - 2)
    return site.mean(site.right(trial.stages[since]) & ~site.right(trial.stages[-1]))


def _overall(trial: Trial, sites: Sequence[ResampledSite]) -> dict[Path, Resampled]:
    def accuracy(site: ResampledSite, stage: int) -> Resampled:
        return site.mean(site.right(trial.stages[stage]))

    def balanced(site: ResampledSite, stage: int) -> Resampled:
        return site.balanced_mean(site.right(trial.stages[stage]))

    old, later = list(enumerate(sites[:-1])), list(enumerate(sites[1:]))
    by_site = {
        "old_accuracy": [accuracy(site, -1) for _, site in old],
        "new_accuracy": [accuracy(sites[-1], -1)],
        "old_balanced_accuracy": [balanced(site, -1) for _, site in old],
        "new_balanced_accuracy": [balanced(sites[-1], -1)],
        "worst_site_accuracy": [np.min([accuracy(site, -1) for site in sites], axis=0)],
        "negative_flip_rate": [_negative_flips(site, trial, learned) for learned, site in old],
        "bwt": [accuracy(site, -1) - accuracy(site, learned) for learned, site in old],
        "balanced_bwt": [balanced(site, -1) - balanced(site, learned) for learned, site in old],
        "fwt": [accuracy(site, before) - site.mean(site.right(trial.untrained)) for before, site in later],
        "lrs": [sites[0].slice_mean(trial.shift)],
    }
    return {(name,): np.mean(values, axis=0) for name, values in by_site.items()}


def _by_site(
    trial: Trial, sites: Sequence[ResampledSite], names: Sequence[str], classes: Sequence[str]
) -> dict[Path, Resampled]:
    figures: dict[Path, Resampled] = {}
    for index, (name, site) in enumerate(zip(names, sites, strict=True)):
        predicted = site.predicted(trial.stages[-1])
        figures["sites", name, "accuracy"] = site.mean(predicted == site.truth)
        figures["sites", name, "balanced_accuracy"] = site.balanced_mean(predicted == site.truth)
        figures["sites", name, "auc"] = site.auc(trial.stages[-1])
        figures["sites", name, "negative_flip_rate"] = _negative_flips(site, trial, index)
        for column, label in enumerate(classes):
            figures["sites", name, "sensitivity", label] = site.mean(predicted == column, site.truth == column)
            figures["sites", name, "specificity", label] = site.mean(predicted != column, site.truth != column)
    return figures


def _estimates(figures: dict[Path, Resampled]) -> Figures:
    nested: dict[str, Any] = {}
    for (*parents, name), values in figures.items():
        place = nested
        for parent in parents:
            place = place.setdefault(parent, {})
        place[name] = None if np.isnan(values[0]) else estimate(values)
    return Figures.model_validate(nested | {"sites": [{"site": site, **own} for site, own in nested["sites"].items()]})
