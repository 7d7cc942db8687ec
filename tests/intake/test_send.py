"""msg.send, in each encoding."""

import asyncio
import gzip
import io
import json
from urllib.parse import unquote_plus, urlencode

import aiohttp
import pytest

from tests.support.daemon import people, smtp, until

MAIL = {"subject": "Hi", "body": "Hello\n", "recipient": "ann@example.com"}
JSON = {"Content-Type": "application/json"}
FORM = {"Content-Type": "application/x-www-form-urlencoded"}


def multipart(pairs):
    form = aiohttp.FormData(default_to_multipart=True)
    for name, value, *filename in pairs:
        form.add_field(name, value, filename=filename[0] if filename else None)
    return form


ENCODINGS = {
    "json": lambda fields: {"json": fields},
    "form": lambda fields: {"data": urlencode(fields), "headers": FORM},
    "multipart": lambda fields: {"data": multipart(fields.items())},
    "gzip": lambda fields: {
        "data": gzip.compress(json.dumps(fields).encode()),
        "headers": JSON | {"Content-Encoding": "gzip"},
    },
    "json with a BOM": lambda fields: {"data": json.dumps(fields).encode("utf-8-sig"), "headers": JSON},
    "json in UTF-16": lambda fields: {"data": json.dumps(fields).encode("utf-16"), "headers": JSON},
    "form in GBK": lambda fields: {
        "data": urlencode(fields, encoding="gbk"),
        "headers": {"Content-Type": FORM["Content-Type"] + "; charset=gbk"},
    },
}


@pytest.mark.parametrize("encoding", ENCODINGS)
async def test_mail_arrives_intact_and_is_recorded(mqd, relay, encoding):
    fields = {"subject": "今天没吃药", "body": "感觉自己", "recipient": "Ann <ann@example.com>"}
    status, answer = await mqd.request("POST", "msg.send", **ENCODINGS[encoding](fields))
    assert (status, answer["accepted"], answer["duplicates"], answer["rejected"]) == (202, 1, 0, [])

    item = await mqd.item(state="sent")
    (mail,) = relay.mails
    assert (mail.sender, mail.recipient) == ("app@example.com", "ann@example.com")
    assert (mail.parsed["Subject"], mail.text) == ("今天没吃药", "感觉自己")
    assert (mail.parsed["From"], mail.parsed["To"]) == ("App <app@example.com>", "Ann <ann@example.com>")
    assert mail.parsed["Date"].datetime.tzinfo
    assert mail.data.isascii()
    assert (item["id"], item["message_id"], item["reply"]) == (
        answer["id"],
        mail.message_id,
        "250 2.0.0 taken",
    )
    assert mqd.query("SELECT * FROM mail_log") == [
        (answer["id"], "今天没吃药", "感觉自己", "ann@example.com", item["sent_at"], None, 0)
    ]


async def test_each_recipient_gets_a_private_copy_of_a_body_stored_once(mqd, relay):
    await mqd.send(people(1203))
    await mqd.reaches(sent=1203)
    assert sorted(relay.recipients) == sorted(people(1203))
    assert len({mail.message_id for mail in relay.mails}) == 1203
    assert all(mail.data.count(b"user") == 1 for mail in relay.mails)
    assert mqd.query("SELECT count(*) FROM contents") == [(1,)]


TRIO = ["a@example.com", "b@example.com", "c@example.com"]
REST = [("subject", "Hi"), ("body", "Hello")]


@pytest.mark.parametrize(
    "request_",
    [
        {"json": MAIL | {"recipient": 'a@example.com, "B, Jr." <b@example.com>,\nc@example.com,'}},
        {"json": MAIL | {"recipient": [TRIO[0], {"email": TRIO[1], "name": "B"}, {"email": TRIO[2]}]}},
        {"data": [*REST, *(("recipient", address) for address in TRIO)]},
        {"data": [*REST, *(("recipient[]", address) for address in TRIO), ("from", ""), ("wait", "")]},
        {"data": [*REST, *((f"recipient[{n}]", address) for n, address in enumerate(TRIO))]},
        {"data": multipart([("recipient", "\r\n\r\n".join(TRIO).encode("utf-8-sig"), "list.txt"), *REST])},
    ],
)
async def test_ways_to_give_several_recipients(holding, request_):
    status, answer = await holding.request("POST", "msg.send", **request_)
    assert (status, answer["rejected"]) == (202, [])
    assert [item["recipient"] for item in await holding.items()] == TRIO


@pytest.mark.parametrize(
    "shape", ["strings", "objects", "text", "quoted text", "fields", "one field", "file"]
)
async def test_a_long_list_is_read_whole_across_slices(holding, shape):
    addresses = people(6000)
    tricky = 'x", "y"}, {"'
    request = {
        "strings": lambda: {"data": json.dumps(MAIL | {"recipient": addresses}, indent=2), "headers": JSON},
        "objects": lambda: {"json": MAIL | {"recipient": [{"name": tricky, "email": a} for a in addresses]}},
        "text": lambda: {"json": MAIL | {"recipient": ", ".join(addresses)}},
        "quoted text": lambda: {"json": MAIL | {"recipient": ",".join(f'"A, B" <{a}>' for a in addresses)}},
        "fields": lambda: {"data": REST + [("recipient", address) for address in addresses]},
        "one field": lambda: {"data": [*REST, ("recipient", ",".join(addresses))]},
        "file": lambda: {"data": multipart([*REST, ("recipient", "\n".join(addresses).encode(), "list")])},
    }[shape]()
    status, answer = await holding.request("POST", "msg.send", **request)
    assert (status, answer["accepted"], answer["rejected_count"]) == (202, 6000, 0)
    assert sorted(holding.query("SELECT recipient FROM mail_log")) == sorted(zip(addresses))


async def test_bad_addresses_are_reported_and_repeats_dropped(holding):
    answer = await holding.send(
        ["ann@example.com", "nope", "ann@EXAMPLE.com", *["a@@b"] * 150, "bob@example.com"]
    )
    assert (answer["accepted"], answer["duplicates"], answer["rejected_count"]) == (2, 1, 151)
    assert len(answer["rejected"]) == 100
    assert answer["rejected"][0] == {
        "index": 1,
        "value": "nope",
        "reason": "An email address must have an @-sign.",
    }
    repeated = await holding.send(people(700) * 2)
    assert (repeated["accepted"], repeated["duplicates"]) == (700, 700)


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"subject": None}, "subject"),
        ({"subject": 5}, "subject"),
        ({"subject": "a\r\nBcc: eve@example.com"}, "subject"),
        ({"body": None}, "body"),
        ({"body": "a\0b"}, "body"),
        ({"recipient": None}, "recipient"),
        ({"recipient": ""}, "recipient"),
        ({"recipient": []}, "recipient"),
        ({"recipient": "nobody"}, "recipient"),
        ({"recipient": "a@example.com\r\nBcc: x, eve@example.com"}, "recipient"),
        ({"recipient": [{"email": "a@example.com", "name": "A\nBcc: eve@example.com"}]}, "recipient"),
        ({"recipient": 7}, "recipient[0]"),
        ({"recipient": [*people(5000), None]}, "recipient[5000]"),
        ({"recipient": [{"mail": "a@example.com"}]}, "recipient[0].mail"),
        ({"from": "App\r\n <app@example.com>"}, "from"),
        ({"from": "app"}, "from"),
        ({"lane": "fast"}, "lane"),
        ({"wait": -1}, "wait"),
        ({"wait": "soon"}, "wait"),
        ({"expires_at": "2030-01-02T09:00"}, "expires_at"),
        ({"expires_at": 1893456000000}, "expires_at"),
        ({"expires_at": 10**400}, "expires_at"),
        ({"expires_at": "nan"}, "expires_at"),
        ({"expires_at": 1000}, "expires_at"),
        ({"subjekt": "Hi"}, "subjekt"),
    ],
)
async def test_a_wrong_value_is_named_and_queues_nothing(holding, change, field):
    fields = {name: value for name, value in (MAIL | change).items() if value is not None}
    status, answer = await holding.request("POST", "msg.send", json=fields)
    assert (status, answer["error"]["field"]) == (422, field)
    assert field.partition("[")[0] in answer["error"]["message"]
    assert await holding.counts() == {}
    await until(lambda: holding.query("SELECT count(*) FROM chunks") == [(0,)])


def part(disposition, content=b"x"):
    return {
        "data": b"--b\r\nContent-Disposition: " + disposition + b"\r\n\r\n" + content + b"\r\n--b--\r\n",
        "headers": {"Content-Type": "multipart/form-data; boundary=b"},
    }


@pytest.mark.parametrize(
    "request_",
    [
        {"data": b"", "headers": JSON},
        {"data": b'{"subject": "Hi",', "headers": JSON},
        {"data": b'{"subject": "\xff", "body": "", "recipient": "a@example.com"}', "headers": JSON},
        {"data": b'{"subject": "", "body": "", "recipient": ["\xff@example.com"]}', "headers": JSON},
        {"data": b'{"subject": "\\ud800", "body": "", "recipient": "a@example.com"}', "headers": JSON},
        {"data": b"{}", "headers": {"Content-Type": "application/json; charset=hex"}},
        {
            "data": gzip.compress(urlencode(MAIL).encode())[:-9],
            "headers": FORM | {"Content-Encoding": "gzip"},
        },
        {"data": json.dumps(MAIL), "headers": JSON | {"Content-Encoding": "br"}},
        {"data": json.dumps(MAIL), "headers": {"Content-Type": "application/json; charset=punycode"}},
        {"data": json.dumps(MAIL), "headers": {"Content-Type": "application/json; x*"}},
        {"data": b"not gzip", "headers": JSON | {"Content-Encoding": "gzip"}},
        {"data": b"subject=%ff&body=x&recipient=a@example.com", "headers": FORM},
        {"data": json.dumps(MAIL), "headers": FORM},
        {"data": json.dumps(MAIL), "headers": {"Content-Type": "text/plain"}},
        {"data": b"junk", "headers": {"Content-Type": "multipart/form-data"}},
        {
            "data": b"--b\r\nContent-Disposition: form-data; name=body\r\n\r\ncut",
            "headers": part(b"")["headers"],
        },
        part(b"form-data"),
        part(b"form-data; name=body", b"\xff"),
    ],
)
async def test_an_unreadable_request_gets_400(holding, request_):
    status, answer = await holding.request("POST", "msg.send", **request_)
    assert (status, answer["error"]["code"]) == (400, "unreadable")
    assert await holding.counts() == {}


async def test_a_form_field_given_twice_is_ambiguous(holding):
    status, answer = await holding.request("POST", "msg.send", data=[*MAIL.items(), ("subject", "Ho")])
    assert (status, answer["error"]["field"]) == (422, "subject")


@pytest.mark.parametrize(
    ("request_", "field"),
    [
        ({"json": MAIL, "params": {"dry_run": "1"}}, "dry_run"),
        ({"data": MAIL | {"body": "a\0bc"}}, "body"),
        (part(b"form-data; name=recipients; filename=a.csv", b"\xff"), "recipients"),
    ],
)
async def test_what_cannot_be_honoured_is_refused_by_name(holding, request_, field):
    status, answer = await holding.request("POST", "msg.send", **request_)
    assert (status, answer["error"]["field"]) == (422, field)


@pytest.mark.parametrize(
    "tail", ["", "=", "a=41", "100%", "%%41", "%4", "%zz", "%\n", "_+ ", "%e4%b8%ad" * 9000], ids=len
)
async def test_a_form_is_unescaped_as_urllib_does_it(holding, tail):
    raw = "%C3%A9" * 10 + tail
    await holding.request(
        "POST", "msg.send", data=f"subject=&body={raw}&recipient=a@example.com", headers=FORM
    )
    assert holding.query("SELECT body FROM mail_log") == [(unquote_plus(raw),)]


async def test_lanes(holding):
    async def lane(*arguments, **fields):
        return (await holding.get("msg.get", id=(await holding.send(*arguments, **fields))["id"]))["lane"]

    assert [await lane(people(100)), await lane(people(101))] == ["transactional", "bulk"]
    assert [await lane(lane="bulk"), await lane(people(101), lane="transactional")] == [
        "bulk",
        "transactional",
    ]
    _, answer = await holding.request("POST", "msg.send", json=MAIL, headers={"X-Mqd-Lane": "bulk"})
    assert (await holding.get("msg.get", id=answer["id"]))["lane"] == "bulk"


async def test_mail_held_before_any_sender_was_set_gets_the_one_set_later(start, relay):
    mqd = await start(mail={})
    await mqd.send()
    await mqd.send("bob@example.com", **{"from": "shop@example.org"})
    mqd.configure(smtp(relay.port, connections=1))
    await mqd.post("config.reload")
    await mqd.reaches(sent=2)
    assert [mail.sender for mail in relay.mails] == ["app@example.com", "shop@example.org"]


async def test_wait_gives_the_first_results(mqd, relay):
    relay.refuse("RCPT", "550 5.1.1 no such user", lambda session: session.recipient == "user1@example.com")
    status, answer = await mqd.request("POST", "msg.send", json=MAIL | {"recipient": people(2), "wait": 20})
    assert (status, answer["counts"]["sent"], answer["counts"]["failed"]) == (200, 1, 1)
    assert [result["reply"] for result in answer["results"]] == ["250 2.0.0 taken", "550 5.1.1 no such user"]


async def test_a_wait_that_runs_out_leaves_the_mail_queued(holding):
    sending = asyncio.create_task(holding.request("POST", "msg.send", json=MAIL | {"wait": 5}))
    await holding.reaches(queued=1)
    await holding.hurry(sending.done, 1)
    assert sending.result()[0] == 202


async def test_small_requests_pass_a_long_list_which_shows_only_when_whole(holding):
    upload = asyncio.create_task(holding.send(people(150_000)))
    await until(lambda: holding.query("SELECT count(*) FROM chunks") != [(0,)])
    await holding.send()
    assert await holding.counts() == {"queued": 1}
    assert not upload.done()
    await upload
    assert await holding.counts() == {"queued": 150_001}


class TestIdempotency:
    @staticmethod
    def post(mqd, key=None, **request):
        request["headers"] = request.get("headers", {}) | {"Idempotency-Key": "order-1"}
        return mqd.request("POST", "msg.send", key, **request)

    @pytest.mark.parametrize("count", [1, 1200])
    async def test_a_repeat_gets_the_first_reply_in_any_encoding_and_after_a_restart(self, holding, count):
        fields = MAIL | {"recipient": ",".join([*people(count), "nope"])}
        first, *others = await asyncio.gather(
            *(self.post(holding, **way(fields)) for way in ENCODINGS.values())
        )
        await holding.stop()
        await holding.start()
        assert first[0] == 202
        assert [*others, await self.post(holding, json=fields)] == [first] * len(ENCODINGS)
        assert await holding.counts() == {"queued": count}
        await until(lambda: holding.query("SELECT count(*) FROM orphans") == [(0,)])

    @pytest.mark.parametrize("change", [{"body": "Bye"}, {"recipient": ["x@example.com", *people(600)[1:]]}])
    async def test_other_content_is_a_conflict(self, holding, change):
        fields = MAIL | {"recipient": people(600)}
        await self.post(holding, json=fields)
        assert (await self.post(holding, json=fields | change))[0] == 409
        assert await holding.counts() == {"queued": 600}

    async def test_it_is_scoped_to_the_api_key(self, holding):
        other = (await holding.post("key.create", name="app"))["key"]
        assert (await self.post(holding, json=MAIL)) != (await self.post(holding, other, json=MAIL))

    @pytest.mark.parametrize("count", [1, 5000])
    async def test_a_repeat_is_answered_while_the_disk_is_low(self, holding, count):
        first = await self.post(holding, json=MAIL | {"recipient": people(count)})
        holding.configure(storage={"min_free": "9999TB"})
        await holding.post("config.reload")
        assert await self.post(holding, json=MAIL | {"recipient": people(count)}) == first

    async def test_it_lasts_a_day_past_the_end_even_if_the_record_does_not(self, start, relay):
        mqd = await start(smtp(relay.port), storage={"retention": "1h", "min_free": "1MB"})
        first = await self.post(mqd, json=MAIL)
        await mqd.reaches(sent=1)
        mqd.clock.skip(23 * 3600)
        await mqd.reaches()
        assert await self.post(mqd, json=MAIL) == first
        mqd.clock.skip(2 * 3600)
        await mqd.hurry(lambda: not mqd.query("SELECT * FROM receipts"), 600)
        assert await self.post(mqd, json=MAIL) != first


@pytest.mark.parametrize("after", ["", ', "tags": ["a", "b"], "vars": {"recipient": ["x", "y"]}'])
async def test_a_list_that_is_read_in_slices_keeps_its_places_and_its_errors(holding, after):
    everyone = [
        {"email": each, "name": 'a", "b'} if number % 3 else each
        for number, each in enumerate(people(40_000))
    ]
    listed = json.dumps([*everyone, "user7@example.com", "nope"])
    request = f'{{"subject": "\\"recipient\\": [", "recipient": {listed}, "body": "x"{after}}}'

    async def send(text):
        headers = {"Content-Type": "application/json"}
        return (await holding.request("POST", "msg.send", data=io.BytesIO(text.encode()), headers=headers))[1]

    answer = await send(request)
    assert (answer["accepted"], answer["duplicates"], answer["rejected"][0]["index"]) == (40_000, 1, 40_001)
    assert f"byte {len(request) + 1}" in (await send(request + "x"))["error"]["message"]
    assert (
        "more than once" in (await send(request[:-1] + ', "recipient": "a@example.com"}'))["error"]["message"]
    )
    twice = f'{request[:-1]}, "recipient": {listed}}}'
    assert "more than once" in (await send(twice))["error"]["message"]
    assert await holding.counts() == {"queued": 40_000}
