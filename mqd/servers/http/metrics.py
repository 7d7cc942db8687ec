"""Stats, as Prometheus reads them."""

import math
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from mqd.model.jobs import JobState

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_IS_UP = {"up": 1, "connecting": 1, "unknown": math.nan}


class _Stats(Collector):
    def __init__(self, stats: dict[str, Any]) -> None:
        self._stats = stats

    def collect(self) -> Iterator[Metric]:
        stats = self._stats
        relays, oldest = stats["relays"], stats["oldest_waiting"]
        limits = [((relay.name, limit.rate), limit) for relay in relays for limit in relay.limits]
        gone = sum(worker.state == "gone" for worker in stats["workers"])
        for name, words, value in (
            ("problems", "Things that mqctl stats reports as wrong", len(stats["problems"])),
            (
                "oldest_waiting_seconds",
                "Age of the oldest mail that is not halted",
                oldest["seconds"] if oldest else 0,
            ),
            (
                "deferred_recipients",
                "Recipients that wait for another attempt, counted up to 1,000",
                stats["deferred"]["count"] if stats["deferred"] else 0,
            ),
            ("disk_free_bytes", "Free space for the journal", stats["disk"]["free"]),
            ("disk_min_free_bytes", "With less, new mail is refused", stats["disk"]["min_free"]),
            (
                "start_time_seconds",
                "When the daemon started",
                datetime.fromisoformat(stats["started_at"]).timestamp(),
            ),
        ):
            yield GaugeMetricFamily(f"mqd_{name}", words, value)
        for name, words, labels, values in (
            ("info", "The release", ["version"], {(stats["version"],): 1}),
            (
                "recipients",
                "Recipients on record",
                ["state"],
                {(state,): count for state, count in stats["mail"].items()},
            ),
            (
                "relay_up",
                "Whether the relay takes mail; NaN if that is unknown",
                ["relay"],
                {(relay.name,): _IS_UP.get(relay.state, 0) for relay in relays},
            ),
            (
                "relay_rate_used",
                "Recipients in a limit's window",
                ["relay", "rate"],
                {key: each.used for key, each in limits},
            ),
            (
                "relay_rate_limit",
                "Recipients that the window allows",
                ["relay", "rate"],
                {key: each.limit for key, each in limits},
            ),
            (
                "webhook_events_waiting",
                "Events that endpoints have yet to be told",
                [],
                {(): sum(each["waiting"] for each in stats["webhooks"])},
            ),
            (
                "workers",
                "Remote workers",
                ["state"],
                {("connected",): len(stats["workers"]) - gone, ("gone",): gone},
            ),
            (
                "jobs",
                "Jobs, for up to a hundred queues",
                ["queue", "state"],
                {(each["name"], state): each[state] for each in stats["queues"] for state in JobState},
            ),
            (
                "queue_paused",
                "Whether a queue's jobs are held",
                ["queue"],
                {(each["name"],): each["paused"] for each in stats["queues"]},
            ),
        ):
            gauge = GaugeMetricFamily(f"mqd_{name}", words, labels=labels)
            for key, value in values.items():
                gauge.add_metric(key, value)
            yield gauge
        for name, count in stats["since_start"].items():
            yield CounterMetricFamily(f"mqd_{name}", f"Recipients {name} since the start", count)
        for name in ("put", "deleted", "timed_out"):
            words = f"Jobs {name.replace('_', ' ')} since the start"
            yield CounterMetricFamily(f"mqd_jobs_{name}", words, stats["jobs"][name])


def render(stats: dict[str, Any]) -> bytes:
    return generate_latest(_Stats(stats))
