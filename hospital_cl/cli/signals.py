"""Ctrl-C and SIGTERM, as exceptions that end a command."""

import signal
from opcode import opmap
from types import FrameType

SECONDS_TO_RETRY = 0.001


class TerminatedError(KeyboardInterrupt):
    """SIGTERM ends a command as Ctrl-C does."""


def stop_on_signals() -> None:
    signal.signal(signal.SIGTERM, _stop)  # A container's first process would ignore it.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # A background job ignores it.
        signal.signal(signal.SIGINT, _stop)


def _stop(number: int, frame: FrameType | None) -> None:
    if not (frame and _is_entering_with(frame)):
        raise TerminatedError if number == signal.SIGTERM else KeyboardInterrupt
    signal.signal(signal.SIGALRM, lambda _, later: _stop(number, later))
    signal.setitimer(signal.ITIMER_REAL, SECONDS_TO_RETRY)


def _is_entering_with(frame: FrameType) -> bool:
    """There, an exception makes Python 3.14 skip __exit__. A pool's lock would stay held, and the command hang."""
    return frame.f_code.co_code[frame.f_lasti - 2] == opmap["LOAD_SPECIAL"]
