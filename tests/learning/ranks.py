"""A follower that notes how many slices it reads, for the tests of several ranks."""

import os
import sys
from pathlib import Path

import numpy as np

from hospital_cl.learning import lesson, team  # noqa: F401

PIXELS = np.random.default_rng(0).normal(-500, 250, (40, 32, 32)).astype(np.int16)


def read(slices):
    with Path(sys.argv[1]).open("a") as notes:
        print(*slices["id"], file=notes)
    return PIXELS[slices["id"]]


if __name__ == "__main__":
    os.environ["LOCAL_RANK"], team.BACKENDS["cuda"] = "0", "gloo"  # NCCL lets no two ranks share one GPU.
    team.follow(lambda size: read)
