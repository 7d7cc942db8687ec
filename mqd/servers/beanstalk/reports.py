"""Writes the YAML replies of the `stats` and `list` commands.

Clients expect every key that beanstalkd has, so a key that means nothing in mqd is given with a fixed value.
"""

import os
import resource
import secrets
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from mqd import __version__
from mqd.clock import Clock
from mqd.jobs.operations import Jobs
from mqd.jobs.tube import Tube, count_jobs
from mqd.model.jobs import Job
from mqd.model.times import SECOND

_COUNTED = (
    *("put", "peek", "peek-ready", "peek-delayed", "peek-buried", "reserve", "reserve-with-timeout"),
    *("delete", "release", "use", "watch", "ignore", "bury", "kick", "touch", "stats", "stats-job"),
    *("stats-tube", "list-tubes", "list-tube-used", "list-tubes-watched", "pause-tube"),
)
_BINLOG = ("oldest-index", "current-index", "records-migrated", "records-written", "max-size")


@dataclass
class Tally:
    """The counts that this server keeps of its own clients."""

    started_at: int
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    connections: int = 0
    commands: Counter[str] = field(default_factory=Counter)
    current: Counter[str] = field(default_factory=Counter)  # connections, producers and workers
    using: dict[str, int] = field(default_factory=dict)  # by tube
    watching: dict[str, int] = field(default_factory=dict)


def of_job(job: Job, time_left: int, clock: Clock) -> bytes:
    return _mapping(
        {
            "id": job.id,
            "tube": job.tube,
            "state": job.state,
            "pri": job.priority,
            "age": max(0, clock.wall() - job.created_at) // SECOND,
            "delay": job.delay // SECOND,
            "ttr": job.ttr // SECOND,
            "time-left": _whole_seconds(time_left),
            "file": 0,
        }
        | {name: getattr(job, name) for name in ("reserves", "timeouts", "releases", "buries", "kicks")}
    )


def of_tube(tube: Tube, tally: Tally, clock: Clock) -> bytes:
    endless = (1 << 32) - 1
    return _mapping(
        {"name": tube.name}
        | _job_counts([tube])
        | {
            "total-jobs": tube.puts,
            "current-using": tally.using.get(tube.name, 0),
            "current-watching": tally.watching.get(tube.name, 0),
            "current-waiting": len(tube.waiters),
            "cmd-delete": tube.deletes,
            "cmd-pause-tube": tube.pauses,
            "pause": endless if tube.pause is None else tube.pause // SECOND,
            "pause-time-left": endless
            if tube.pause is None
            else _whole_seconds(tube.paused_until - clock.now()),
        }
    )


def of_server(jobs: Jobs, tally: Tally, clock: Clock) -> bytes:
    usage, system, tubes = resource.getrusage(resource.RUSAGE_SELF), os.uname(), jobs.ledger.tubes
    return _mapping(
        _job_counts(list(tubes.values()))
        | {f"cmd-{name}": tally.commands[name] for name in _COUNTED}
        | {
            "job-timeouts": jobs.reservations.timeouts,
            "total-jobs": jobs.ledger.puts,
            "max-job-size": int(jobs.max_size),
            "current-tubes": len(tubes),
        }
        | {f"current-{role}": tally.current[role] for role in ("connections", "producers", "workers")}
        | {
            "current-waiting": len(jobs.waiting.waiters),
            "total-connections": tally.connections,
            "pid": os.getpid(),
            "version": f'"mqd {__version__}"',
            "rusage-utime": f"{usage.ru_utime:.6f}",
            "rusage-stime": f"{usage.ru_stime:.6f}",
            "uptime": (clock.now() - tally.started_at) // SECOND,
        }
        | {f"binlog-{name}": 0 for name in _BINLOG}
        | {
            "draining": "false",
            "id": tally.id,
            "hostname": system.nodename,
            "os": system.sysname,
            "platform": system.machine,
        }
    )


def of_names(tubes: Iterable[Tube]) -> bytes:
    return _document(f"- {tube.name}" for tube in tubes)


def _job_counts(tubes: Sequence[Tube]) -> dict[str, object]:
    states = ("urgent", "ready", "reserved", "delayed", "buried")
    return {f"current-jobs-{state}": count_jobs(tubes, state) for state in states}


def _whole_seconds(left: int) -> int:
    """Round the time left down as beanstalkd does, where a fresh delay of 5 seconds shows as 4."""
    return max(0, left - 1) // SECOND


def _mapping(values: dict[str, object]) -> bytes:
    return _document(f"{name}: {value}" for name, value in values.items())


def _document(lines: Iterable[str]) -> bytes:
    text = "".join(f"{line}\n" for line in ("---", *lines)).encode(errors="replace")
    return b"OK %d\r\n%b\r\n" % (len(text), text)
