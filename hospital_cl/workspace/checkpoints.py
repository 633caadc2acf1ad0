"""Long work that is under way: its finished parts, and the state of its training."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hospital_cl.core.files import write_file
from hospital_cl.core.progress import log

if TYPE_CHECKING:
    from numpy.typing import NDArray

UNFINISHED = "unfinished"
STATES_KEPT = 3  # A nightly drift must not cost an interrupted update its state.
CHECKSUM_BYTES = 32

Arrays = dict[str, "NDArray[Any]"]


class _Files:
    """Each is named by a key, and starts with its checksum. A damaged one counts as absent, and is made again."""

    suffix: str

    def __init__(self, workspace: Path) -> None:
        self._folder = workspace / UNFINISHED
        self._used: set[Path] = set()

    def _file(self, key: str) -> Path:
        return self._folder / f"{key[:32]}{self.suffix}"

    def load(self, key: str) -> bytes | None:
        if not self._file(key).exists():
            return None
        self._used.add(self._file(key))
        with self._file(key).open("rb") as file:
            checksum, content = file.read(CHECKSUM_BYTES), file.read()
        return content if hashlib.sha256(content).digest() == checksum else None

    def save(self, key: str, content: bytes) -> None:
        self._used.add(self._file(key))
        write_file(self._file(key), hashlib.sha256(content).digest() + content)

    def clear(self) -> None:
        """Once the work is done."""
        for file in self._used:
            file.unlink(missing_ok=True)


class TrainingStates(_Files):
    suffix = ".training"

    def save(self, key: str, content: bytes) -> None:
        try:
            super().save(key, content)
        except OSError as error:  # There may be room again by the time that the version is saved.
            log.warning("No checkpoint could be saved: %s. Training goes on.", error.strerror)
        by_age = sorted(self._folder.glob(f"*{self.suffix}"), key=lambda file: file.stat().st_mtime_ns)
        for file in by_age[:-STATES_KEPT]:
            file.unlink()


class Checkpoints(_Files):
    suffix = ".part"

    def __init__(self, workspace: Path, fingerprint: str) -> None:
        """`fingerprint` covers all that the results depend on, but for what each one's name says."""
        super().__init__(workspace)
        self._fingerprint = fingerprint

    def remember(self, name: str, compute: Callable[[], Arrays]) -> Arrays:
        import safetensors.numpy

        key = hashlib.sha256(json.dumps([self._fingerprint, name]).encode()).hexdigest()
        first_use = self._file(key) not in self._used
        if (content := self.load(key)) is None:
            log.info("Starting: %s", name)
            self.save(key, content := safetensors.numpy.save(compute()))
        elif first_use:
            log.info("Done in an earlier run: %s", name)
        return safetensors.numpy.load(content)
