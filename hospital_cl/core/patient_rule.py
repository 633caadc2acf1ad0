"""How the slices of a series become one result."""

from typing import NamedTuple

import numpy as np

from hospital_cl.core.cohort import Floats
from hospital_cl.core.documents.results import SeriesRule

MAJORITY_VOTE = SeriesRule(name="majority-vote")
SMALLEST_PROBABILITY = np.finfo(np.float32).tiny


class SeriesResult(NamedTuple):
    predicted: int
    probabilities: Floats


def votes(probabilities: Floats) -> list[int]:
    """How many slices of [slices, classes] favour each class."""
    counts: list[int] = np.bincount(probabilities.argmax(axis=1), minlength=probabilities.shape[1]).tolist()
    return counts


def logs(probabilities: Floats) -> Floats:
    return np.log(np.maximum(probabilities, SMALLEST_PROBABILITY))


def top_scores(probabilities: Floats, percent: int) -> Floats:
    """[classes]: the log of each class's mean probability over the slices that favour it most."""
    count = -(-len(probabilities) * percent // 100)
    return logs(np.sort(probabilities, axis=0)[-count:].mean(axis=0))


def standings(probabilities: Floats, rule: SeriesRule) -> Floats:
    """[classes], in log-odds: the highest wins. For a vote, those of the median slice, as it decides between two."""
    if rule.name == "majority-vote":
        return np.asarray(np.median(logs(probabilities), axis=0))
    return top_scores(probabilities, rule.top_percent) + np.array(rule.offsets, np.float32)


def series_result(probabilities: Floats, rule: SeriesRule) -> SeriesResult:
    if rule.name == "majority-vote":
        means = probabilities.mean(axis=0)
        ranks = list(zip(votes(probabilities), means, strict=True))
        return SeriesResult(ranks.index(max(ranks)), means)
    found = standings(probabilities, rule)
    odds = np.exp(rule.scale * (found - found.max()))
    return SeriesResult(int(found.argmax()), odds / odds.sum())


def series_unfamiliarity(unfamiliarity: Floats) -> float:
    """The median slice, as the ends of any chest scan show neck and abdomen."""
    return float(np.median(unfamiliarity))
