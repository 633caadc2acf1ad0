"""Time whole commands side by side, and print them as rows of a table."""

import subprocess
import sys
import time
from pathlib import Path
from statistics import median

OURS = [sys.executable, "-m", "hospital_cl"]
PEERS = Path(__file__).with_name("peers")
_peers_python = Path(sys.prefix, "peers/bin/python")
PYTHON_OF_PEERS = _peers_python if _peers_python.exists() else sys.executable
FAR_BEHIND, LONG_SECONDS = 2, 5


def run(command: list, statuses: tuple[int, ...] = (0,)) -> tuple[float, str]:
    started = time.perf_counter()
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if result.returncode not in statuses:
        sys.exit(f"{command} failed:\n{result.stderr[-2000:]}")
    return time.perf_counter() - started, result.stdout


def in_each_precision(name: str, command: list, device: str = "cpu") -> dict[str, list]:
    """Mixed precision only where the device has it: emulated, it takes a peer 5 to 15 times as long."""
    from hospital_cl.learning.device import choose_device

    mixed = choose_device(device).dtype_name == "bfloat16"
    return {name: command} | ({"in bfloat16": [*command, "--mixed"]} if mixed else {})


def race(
    commands: dict[str, list], before=lambda: None, check=lambda printed: None, repeats: int = 3
) -> dict[str, list[float]]:
    """They take turns. The first is ours, whose output is checked. A slow peer far behind another runs once."""
    times = {name: [] for name in commands}
    for turn in range(repeats):
        fastest = turn and min(own[0] for own in list(times.values())[1:])
        for place, (name, command) in enumerate(commands.items()):
            if not turn or not place or times[name][0] < max(FAR_BEHIND * fastest, LONG_SECONDS):
                before()
                seconds, printed = run(command)
                times[name].append(seconds)
                if not place:
                    check(printed)
    return times


def spread(values: list[float], unit: str = "s") -> str:
    extremes = f" ({min(values):.3g} to {max(values):.3g})" if len(values) > 1 else ""
    return f"{median(values):.3g} {unit}{extremes}"


def row(work: str, times: dict[str, list[float]], unit: str = "s") -> None:
    (_, ours), *peers = times.items()
    others = "; ".join(f"{name} {spread(own, unit)}: **{median(own) / median(ours):.1f}x**" for name, own in peers)
    print(f"| {work} | {spread(ours, unit)} | {others} |", flush=True)
