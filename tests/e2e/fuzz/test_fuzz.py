"""Damaged input must end as a clean refusal or as a well-formed mail at the relay.

For a longer run, set FUZZ_CASES (for each target) and FUZZ_SEED:

    FUZZ_CASES=5000 FUZZ_SEED=7 bin/test -n0 -s tests/e2e/fuzz

With -s, each target prints its counts and its slowest case. FUZZ_FIRST skips to the case with that number.
"""

import logging
import os
import time

import pytest

from tests.e2e.fuzz.client import Client
from tests.e2e.fuzz.mutate import Mutator
from tests.e2e.fuzz.targets import TARGETS
from tests.support.daemon import free_port, smtp
from tests.support.dkim import Keys
from tests.support.providers import SECRETS

SEED = os.environ.get("FUZZ_SEED", "1")
FIRST = int(os.environ.get("FUZZ_FIRST", "0"))
CASES = int(os.environ.get("FUZZ_CASES", "24"))

RELAYS = {"7-bit": ("PIPELINING",), "8-bit": ("PIPELINING", "8BITMIME", "SMTPUTF8")}


@pytest.fixture
async def clients(start, make_relay, tmp_path):
    """One for each kind of relay, because a relay's abilities decide how a whole mail is encoded."""
    keys, found = Keys(tmp_path, "example.com", "ed25519"), []
    for extensions in RELAYS.values():
        relay, port = await make_relay(extensions=extensions), free_port()
        mqd = await start(
            smtp(relay.port),
            {"name": "remote", "local": False, "to_domains": ["remote.example"]},
            mail={"from": "app@example.com", "aliases": {"root": "admin@example.com"}},
            http={"public_url": "https://mail.example.com"},
            smtp={"listen": f"127.0.0.1:{port}"},
            bounces={"return_path": "bounces@example.com"},
            provider=[{"kind": kind, "secret": secret} for kind, secret in SECRETS.items()],
            dkim=keys.settings,
        )
        found.append(Client(mqd, relay, port))
    return found


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.__name__)
async def test_input_is_refused_cleanly_or_sent(clients, target, caplog):
    faults, slowest = {}, (0, 0)
    for number in range(FIRST, FIRST + CASES):
        client, began, errors = clients[number % len(clients)], time.monotonic(), []
        caplog.clear()
        try:
            await target(Mutator(f"{SEED} {target.__name__} {number}"), client)
        except AssertionError as error:
            errors.append(error)
        try:
            await client.end_case()
        except AssertionError as error:
            errors.append(error)
        logged = [each for each in caplog.records if each.exc_info or each.levelno >= logging.ERROR]
        if logged or errors:
            kind = repr(logged[0].exc_info or logged[0].msg if logged else errors[0])[:60]
            faults.setdefault(kind, f"case {number}: {errors}\n{client.sent!r:.3000}\n{caplog.text[-1500:]}")
        slowest = max(slowest, (time.monotonic() - began, number))
    accepted, refused = sum(each.accepted for each in clients), sum(each.refused for each in clients)
    print(
        f"\n{target.__name__}: {accepted} accepted, {refused} refused; case {slowest[1]}: {slowest[0]:.2f} s"
    )
    if faults:
        pytest.fail(f"with FUZZ_SEED={SEED}\n" + "\n\n".join(faults.values()), pytrace=False)
