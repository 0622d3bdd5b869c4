"""Ending a cancelled job, or one whose terminal closed, as Ctrl-C does: with its reports."""

import signal
import threading
from functools import partial

import pytest


def end_signals_interrupt(config: pytest.Config) -> None:
    """Until pytest ends. A signal that something else handles or ignores is left alone."""
    if threading.current_thread() is not threading.main_thread():
        return
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
            config.add_cleanup(partial(_restore, number))


def _restore(number: int) -> None:
    signal.signal(number, signal.SIG_DFL)
