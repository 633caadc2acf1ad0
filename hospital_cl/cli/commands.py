"""The program. Each command parses its flags and hands them, by name, to the function of the Python API."""

import atexit
import gc
import os
import sys
from io import TextIOWrapper
from typing import cast

# In the order of the help.
from hospital_cl.cli import loop_commands  # noqa: F401  # isort: skip
from hospital_cl.cli import care_commands, exchange_commands  # noqa: F401
from hospital_cl.cli.running import app
from hospital_cl.cli.signals import stop_on_signals
from hospital_cl.core.machine import limit_library_threads

OBJECTS_BETWEEN_COLLECTIONS = 100_000  # Imports and headers make many objects, and little garbage.


def main() -> None:
    cast(TextIOWrapper, sys.stdout).reconfigure(encoding="utf-8")
    stop_on_signals()
    limit_library_threads()
    os.environ["PYDANTIC_DISABLE_PLUGINS"] = "1"  # Looking for them is slow, and one could send documents away.
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # Or Python would search all that torch has loaded for garbage before it ends.
    # Only torch.compile uses this compiler. It is slow to load, and takes the frozen objects for leaks, loudly.
    sys.modules["triton"] = None  # type: ignore[assignment]
    app(prog_name="hospital-cl")
