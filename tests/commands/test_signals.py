import signal
import subprocess
import sys

import pytest

# A timer of CPU time lands anywhere in the loop, and hands its frame to the program's handler.
INTERRUPTED_LOOPS = """
import signal, sys, threading
from hospital_cl.cli.signals import stop_on_signals

number, raised, held = int(sys.argv[1]), set(), 0
signal.signal(signal.SIGINT, signal.default_int_handler)
stop_on_signals()
signal.signal(signal.SIGPROF, lambda _, frame: signal.getsignal(number)(number, frame))
for _ in range(100):
    lock = threading.Lock()
    try:
        signal.setitimer(signal.ITIMER_PROF, 0.001)
        while True:
            with lock:
                pass
    except KeyboardInterrupt as error:
        raised.add(type(error).__name__)
        held += lock.locked()
print(*raised, held)
"""


@pytest.mark.parametrize(
    ("number", "name"), [(signal.SIGTERM, "TerminatedError"), (signal.SIGINT, "KeyboardInterrupt")]
)
def test_a_signal_leaves_no_lock_held(number, name):
    printed = subprocess.check_output([sys.executable, "-c", INTERRUPTED_LOOPS, str(number)], text=True, timeout=60)
    assert printed.split() == [name, "0"]
