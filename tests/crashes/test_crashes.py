import subprocess
import sys
from pathlib import Path


def test_killed_commands_and_failed_writes_lose_nothing():
    """A seeded few. `make crash-test` has them all."""
    command = [sys.executable, "-m", "tests.crashes.trials", "--kills", "12", "--faults", "12"]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert (result.returncode, result.stdout.splitlines()[-1:]) == (0, ["0 of 24 trials failed"]), result
