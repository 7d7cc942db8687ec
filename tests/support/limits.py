"""Random limits for a scripted relay, which refuse in words that mean nothing."""

from collections import deque

DAY = 86_400


class RollingWindow:
    def __init__(self, rng):
        self.most, self.span = rng.choice([1, 2, 5, 14, 30]), rng.choice([0.05, 1, 3, 10, 60, 3600])
        self._taken = deque()

    def has_room(self, now):
        while self._taken and self._taken[0] <= now - self.span:
            self._taken.popleft()
        return len(self._taken) < self.most

    def take(self, now):
        self._taken.append(now)


class Burst:
    """A token bucket."""

    def __init__(self, rng):
        self.most = self._tokens = rng.choice([1, 3, 10, 25])
        self.span = self.most * rng.choice([0.001, 0.004, 0.02, 0.5, 20])
        self._filled_at = 0

    def has_room(self, now):
        self._tokens = min(self.most, self._tokens + (now - self._filled_at) * self.most / self.span)
        self._filled_at = now
        return self._tokens >= 1

    def take(self, now):
        self._tokens -= 1


class Quota:
    """It starts afresh at fixed times, such as midnight."""

    def __init__(self, rng):
        self.most, self.span = rng.randint(8, 50), rng.choice([10, 3600, DAY, DAY])
        self._start, self._period, self._used = rng.uniform(0, self.span), None, 0

    def has_room(self, now):
        if (period := (now - self._start) // self.span) != self._period:
            self._period, self._used = period, 0
        return self._used < self.most

    def take(self, now):
        self._used += 1


def nonsense(rng):
    """None of these letters spell a word that the reply table knows."""
    return " ".join("".join(rng.choices("bjkqvwxz", k=rng.randint(3, 8))) for _ in range(rng.randint(1, 6)))


def refusal(rng):
    """A function that gives the reply: the same each time, with an id, or in new words each time."""
    code = rng.choice([450, 451, 452, 550, 550, 551, 552, 553, 554, 554])
    status = rng.choice(["", "", *(f"{code // 100}.{detail} " for detail in ("0.0", "7.0", "7.1", "3.0"))])
    words = nonsense(rng)
    return rng.choice(
        [
            lambda: f"{code} {status}{words}",
            lambda: f"{code} {status}{words} [{rng.getrandbits(32):09d}]",
            lambda: f"{code} {status}{nonsense(rng)}",
        ]
    )


class LimitedRelay:
    """A script for `Relay`. It has one or two limits, and refuses addresses that begin with "bad"."""

    def __init__(self, rng, now):
        self._now = now
        self.limits = [kind(rng) for kind in rng.sample([RollingWindow, Burst, Quota], rng.choice([1, 1, 2]))]
        self._stage = rng.choice(["MAIL", "RCPT", "RCPT", "DATA", "DOT"])
        first = refusal(rng)
        self._replies = [first, rng.choice([first, refusal(rng)])]
        self._bad_stage = rng.choice(["RCPT", "RCPT", "DOT"])
        self._bad_reply = rng.choice(
            [
                lambda: "550 5.1.1 " + nonsense(rng),
                lambda: "550 No such user",
                refusal(rng),
                refusal(rng),
                first,
            ]
        )

    def __call__(self, stage, session):
        if stage == self._bad_stage and session.recipient.startswith("bad"):
            return self._bad_reply()
        if stage != self._stage:
            return None
        now = self._now()
        for limit, reply in zip(self.limits, self._replies, strict=False):
            if not limit.has_room(now):
                return reply()
        for limit in self.limits:
            limit.take(now)
        return None
