"""The settings that decide what a training run produces."""

from dataclasses import dataclass
from math import ceil, sqrt
from typing import NamedTuple

from hospital_cl.core.settings import Settings

FEWEST_STEPS = 200
EXACT_WORK, ANCHORED_WORK = 2, 1.2  # A pass in float32, and an anchored step, over the usual ones.


class Rates(NamedTuple):
    """Peak learning rates, by the kind of backbone."""

    batch_norm: float
    other: float


class Budget(NamedTuple):
    """How to train where no setting says. Slices of a series are alike, so many slices need fewer passes."""

    draws_a_root: int  # Slices to draw, for each unit of the square root of their number.
    fewest_epochs: int
    rates: Rates
    paper_epochs: int


TRAIN = Budget(draws_a_root=256, fewest_epochs=3, rates=Rates(1e-3, 1e-4), paper_epochs=15)
UPDATE = Budget(draws_a_root=176, fewest_epochs=2, rates=Rates(5e-4, 5e-5), paper_epochs=10)
PAPER_RATES = Rates(1e-5, 5e-5)


@dataclass(frozen=True)
class Recipe:
    steps: int
    batch_size: int
    replay_share: float
    rates: Rates
    decays: bool
    weight_decay: float
    focal_gamma: float
    rotation_degrees: float
    horizontal_flips: bool
    seed: int
    cuda_graphs: bool

    @property
    def work(self) -> int:
        """In forward passes of one slice. The backward pass takes about two."""
        return 3 * self.steps * self.batch_size


def make_recipe(settings: Settings, new_slices: int, budget: Budget, *, replays: bool) -> Recipe:
    """Steps depend on the new slices alone, so that every strategy gets the same number."""
    paper, rate = settings.preset == "paper", settings.learning_rate
    epoch = ceil(new_slices / settings.batch_size)
    if settings.steps:
        steps = settings.steps
    elif settings.epochs or paper:
        steps = (settings.epochs or budget.paper_epochs) * epoch
    else:
        by_root = ceil(budget.draws_a_root * sqrt(new_slices) / settings.batch_size)
        steps = max(by_root, budget.fewest_epochs * epoch, FEWEST_STEPS)
    return Recipe(
        steps=steps,
        batch_size=settings.batch_size,
        replay_share=settings.replay_share if replays else 0,
        rates=Rates(rate, rate) if rate else PAPER_RATES if paper else budget.rates,
        decays=not paper,
        weight_decay=settings.weight_decay,
        focal_gamma=settings.focal_gamma,
        rotation_degrees=settings.rotation_degrees,
        horizontal_flips=settings.horizontal_flips,
        seed=settings.seed,
        cuda_graphs=settings.cuda_graphs,
    )
