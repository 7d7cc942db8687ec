"""Resend's API, on the wire. tests/e2e/test_clients.py runs its SDKs."""

import uuid

from tests.support.daemon import people

EMAIL = {
    "from": "App <app@example.com>",
    "to": "ann@example.com",
    "subject": "Hi {{ x }}",
    "html": "<p>Hello",
}


async def call(mqd, verb, path, body=None, key=None, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    if key != "":
        headers["Authorization"] = f"Bearer {key or mqd.key}"
    async with mqd.http.request(verb, f"{mqd.url}/emails{path}", json=body, headers=headers) as response:
        return response.status, await response.json()


async def test_an_email_is_sent_and_read_back(mqd, relay):
    contents = ["AQI=", [1, 2], {"type": "Buffer", "data": [1, 2]}]
    files = [{"filename": f"{number}.bin", "content": content} for number, content in enumerate(contents)]
    more = {
        "cc": ["Doe, Bob <b@example.com>"],
        "bcc": "c@example.com",
        "tags": [{"name": "kind", "value": "reset"}],
    }
    status, answer = await call(
        mqd, "POST", "", EMAIL | more | {"attachments": files, "headers": {"Reply-To": "h@example.com"}}
    )
    assert status == 200
    assert list(answer) == ["id"]
    assert uuid.UUID(answer["id"]).version == 4
    await mqd.reaches(answer["id"], sent=3)
    mail = relay.mails[0]
    assert mail.files == {f"{number}.bin": b"\1\2" for number in range(3)}
    assert mail.parsed["Subject"] == "Hi {{ x }}"
    _, got = await call(mqd, "GET", f"/{answer['id']}")
    assert got == got | EMAIL | more | {
        "to": ["ann@example.com"],
        "bcc": ["c@example.com"],
        "reply_to": ["h@example.com"],
        "last_event": "sent",
    }
    assert got["message_id"] == mail.parsed["Message-ID"]


async def test_errors_have_resends_shape_and_name_the_field(holding):
    worker = (await holding.post("key.create", name="w", scope="worker"))["key"]
    for arguments, status, name, words in [
        ({"key": ""}, 401, "missing_api_key", "Bearer"),
        ({"key": "re_123"}, 401, "validation_error", "unknown"),
        ({"key": worker}, 401, "restricted_api_key", "scope"),
        ({"Idempotency_Key": "x" * 257}, 400, "invalid_idempotency_key", "256"),
        ({"body": EMAIL | {"to": []}}, 422, "missing_required_field", "to"),
        ({"body": EMAIL | {"html": None}}, 422, "missing_required_field", "html or text"),
        ({"body": EMAIL | {"to": ["ann@example.com", "nope"]}}, 422, "validation_error", "to: 'nope'"),
        ({"body": EMAIL | {"to": people(51)}}, 422, "validation_error", "to"),
        ({"body": EMAIL | {"template": {"id": "x"}}}, 422, "validation_error", "template is not supported"),
        ({"body": EMAIL | {"react": "x"}}, 422, "validation_error", "react"),
        (
            {"body": EMAIL | {"attachments": [{"path": "https://x.test/a"}]}},
            422,
            "invalid_attachment",
            "path is not supported",
        ),
        ({"body": EMAIL | {"scheduled_at": "tomorrow at 9am"}}, 422, "validation_error", "scheduled_at"),
        (
            {"body": EMAIL | {"scheduled_at": "2030-01-02T09:00"}},
            422,
            "validation_error",
            "scheduled_at needs an offset",
        ),
    ]:
        found, error = await call(holding, "POST", "", **{"body": EMAIL} | arguments)
        assert (found, error["statusCode"], error["name"]) == (status, status, name)
        assert words in error["message"]
    assert (await call(holding, "GET", f"/{uuid.uuid4()}"))[1]["name"] == "not_found"
    assert (await call(holding, "PUT", ""))[1]["name"] == "method_not_allowed"
    assert await holding.counts() == {}


async def test_a_batch_is_all_or_nothing_and_idempotent_as_a_whole(holding):
    batch = [EMAIL | {"to": each, "scheduled_at": "in 1 hour"} for each in people(3)]
    status, error = await call(
        holding, "POST", "/batch", [*batch, EMAIL | {"to": "nope"}], Idempotency_Key="k"
    )
    assert status == 422
    assert "emails[3]" in error["message"]
    assert await holding.counts() == {}
    first = await call(holding, "POST", "/batch", batch, Idempotency_Key="k")
    await holding.stop()
    await holding.start()
    assert (
        await call(
            holding, "POST", "/batch", [dict(reversed(each.items())) for each in batch], Idempotency_Key="k"
        )
        == first
    )
    assert (await call(holding, "POST", "/batch", batch * 2, Idempotency_Key="k"))[1][
        "name"
    ] == "invalid_idempotent_request"
    assert len({each["id"] for each in first[1]["data"]}) == 3
    assert await holding.counts() == {"queued": 3}
    assert len({item["message_id"] for item in await holding.items()}) == 3
    _, answer = await call(
        holding, "POST", "/batch", [{"to": "nope"}, EMAIL], x_batch_validation="permissive"
    )
    assert (len(answer["data"]), answer["errors"][0]["index"]) == (1, 0)


async def test_a_scheduled_email_is_moved_or_cancelled(mqd, relay):
    moved, dropped = [
        (await call(mqd, "POST", "", EMAIL | {"scheduled_at": "in 2 hours"}))[1]["id"] for _ in range(2)
    ]
    assert (await call(mqd, "GET", f"/{moved}"))[1]["last_event"] == "scheduled"
    assert await call(mqd, "PATCH", f"/{moved}", {"scheduled_at": "in 5 min"}) == (
        200,
        {"object": "email", "id": moved},
    )
    assert await call(mqd, "POST", f"/{dropped}/cancel") == (200, {"object": "email", "id": dropped})
    mqd.clock.skip(301)
    await mqd.reaches(sent=1, cancelled=1)
    assert (await call(mqd, "GET", f"/{dropped}"))[1]["last_event"] == "canceled"
    late = [
        await call(mqd, "PATCH", f"/{moved}", {"scheduled_at": "in 1 day"}),
        await call(mqd, "POST", f"/{moved}/cancel"),
    ]
    assert [status for status, _ in late] == [422, 422]


async def test_openapi_describes_each_method_and_needs_no_key(holding):
    async with holding.http.get(f"{holding.url}/openapi.json") as response:
        document = await response.json()
    send = document["components"]["schemas"]["Send"]
    assert send["required"] == ["subject"]
    assert {"from", "recipient", "attachments"} <= send["properties"].keys()
    _, answer = await holding.request("GET", "nope")
    assert answer["error"]["message"].endswith(", ".join(document["paths"]))
