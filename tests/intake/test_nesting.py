"""Template values have one limit on their nesting, whichever Python and SQLite mqd runs on."""

import json

import pytest

from tests.support.daemon import people

JSON = {"Content-Type": "application/json"}
MAIL = {"subject": "Hi", "body": "{% if x %}y{% endif %}"}
VALUES = {"x": "NESTED"}
DEEP = {"email": "deep@example.com", "vars": VALUES}
REQUESTS = [
    {"recipient": DEEP},
    {"recipient": DEEP, "cc": "cc@example.com"},
    {"recipient": DEEP, "body": "no template"},
    {"recipient": [*people(100), DEEP]},
    {"recipient": [*people(100), DEEP], "dry_run": True},
    {"recipient": people(101), "vars": VALUES},
    {"to": "ann@example.com", "vars": VALUES},
]


def nested(levels):
    return '[{"a":' * (levels // 2) + ("[]" if levels % 2 else "1") + "}]" * (levels // 2)


async def answers(mqd, levels, requests=REQUESTS):
    bodies = [json.dumps(MAIL | each).replace('"NESTED"', nested(levels)) for each in requests]
    form = MAIL | {"recipient": "ann@example.com", "vars": f'{{"x": {nested(levels)}}}'}
    found = [await mqd.request("POST", "msg.send", data=body, headers=JSON) for body in bodies]
    return [*found, await mqd.request("POST", "msg.send", data=form)]


async def test_values_past_the_limit_are_refused(mqd):
    for levels in (51, 500, *range(880, 1010, 9), 1100, 9000, 100_000):
        for status, answer in await answers(mqd, levels):
            assert status == 413, levels
            assert "nested too deeply" in answer["error"]["message"], levels
    (_, answer), _ = await answers(mqd, 51, [{"recipient": [*people(50_000), DEEP]}])
    assert answer["error"]["field"] == "recipient[50000].vars"
    assert await mqd.counts() == {}


@pytest.mark.parametrize("levels", [49, 50])
async def test_values_within_the_limit_are_sent(mqd, relay, levels):
    accepted = sum(answer["accepted"] for status, answer in await answers(mqd, levels) if status == 202)
    await mqd.reaches(sent=accepted)
    assert accepted == 208
    assert (await relay.mail_for("deep@example.com")).text in ("y", "no template")
