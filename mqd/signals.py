"""Keeps SIGUSR1 and SIGUSR2 from ending the process, as they would by default.

mqd gives them no meaning, but operators and log rotation send them out of habit: SIGUSR1 drains beanstalkd.
This module imports little, so that it can take effect before the rest of mqd is loaded.
"""

import atexit
import signal
from collections.abc import Callable
from types import FrameType

_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2)

_unreported: list[str] = []
_report: Callable[[str], object] = _unreported.append


def catch_user_signals() -> None:
    """A handler is better than ignoring them, because a command that mqd runs would inherit the ignoring."""
    for number in _SIGNALS:
        signal.signal(number, _handle)
        signal.siginterrupt(number, False)
        atexit.register(signal.signal, number, signal.SIG_IGN)  # Python removes handlers before it exits


def report_to(report: Callable[[str], object] | None) -> None:
    """Pass on each signal's name, starting with those that came earlier."""
    global _report
    _report = report or _unreported.append
    while report and _unreported:
        report(_unreported.pop(0))


def _handle(number: int, _: FrameType | None) -> None:
    _report(signal.Signals(number).name)
