"""Each target makes one case of its kind from a `Mutator`, and plays it through a `Client`."""

import base64
import json

from tests.e2e.fuzz import samples
from tests.e2e.fuzz.encodings import as_any, as_form, as_json, as_multipart, as_query
from tests.e2e.fuzz.mutate import encode, to_json
from tests.support import hooks, providers


async def _send(client, request):
    answer = await client.http("POST", b"/api/msg.send", *request)
    return await client.follow(answer["id"]) if answer and answer["id"] else []


def _with_crowd(random, fields):
    """Over 100 recipients are stored in another way."""
    if random.chance(0.1) and isinstance(fields, dict) and isinstance(fields.get("recipient"), list):
        return fields | {"recipient": samples.CROWD + fields["recipient"], "vars": samples.VALUES}
    return fields


async def send_json(random, client):
    await _send(client, as_json(random, _with_crowd(random, random.fields(random.choice(samples.SENDS)))))


async def send_form(random, client):
    fields = random.fields(random.choice(samples.SENDS))
    files = [(b"attachments", random.data(b"Subject: a\n\ntext\n"))] * random.randrange(2)
    await _send(
        client, as_form(random, fields) if random.chance(0.5) else as_multipart(random, fields, files)
    )


async def recipient_files(random, client):
    file = [(b"recipient", random.data(random.choice(samples.FILES)))]
    if random.chance(0.2):
        request = as_multipart(random, {"scope": "list:other"}, file)
        await client.http("POST", b"/api/suppression.import", *request)
        for each in (await client.mqd.get("suppression.list"))["items"]:
            removed = await client.mqd.post(
                "suppression.remove", recipient=each["recipient"], scope=each["scope"]
            )
            assert removed["removed"] == 1, "a suppression cannot be removed as it is listed"
    else:
        fields = {
            "subject": "Hi {{ name | default: 'you' }}",
            random.choice(["body", "html"]): "{{ x | default: 0 }}",
        }
        await _send(client, as_multipart(random, fields, file))


def _expression(random):
    text = random.choice(samples.OPERANDS)
    for _ in range(random.choice([0, 1, 1, 1, 2])):
        count = random.choice([0, 0, 1, 1, 2])
        text += f" | {random.choice(samples.FILTERS[count].split())}{': ' * bool(count)}"
        text += ", ".join(random.choices(samples.OPERANDS, k=count))
    return text


def _template(random, depth=0):
    a, b = random.choices(samples.OPERANDS, k=2)
    inner = _template(random, depth + 1) if depth < 2 and random.chance(0.5) else "text"
    test = random.choice(["==", "!=", "<", ">=", "contains", "and", "or"])
    return random.choice(
        [
            *[f"{{{{ {_expression(random)} }}}}"] * 4,
            f"{{% if {a} {test} {b} %}}{inner}{{% else %}}no{{% endif %}}",
            f"{{% unless {a} %}}{inner}{{% endunless %}}",
            f"{{% for v in {a} limit: {b} %}}{inner}{{% cycle {a}, {b} %}}{{% endfor %}}",
            f"{{% for v in items %}}{inner}{{% break %}}{{% endfor %}}",
            f"{{% case {a} %}}{{% when {b} %}}{inner}{{% endcase %}}",
            f"{{% assign v = {_expression(random)} %}}{inner}{{{{ v }}}}",
            f"{{% capture v %}}{inner}{{% endcapture %}}{{{{ v }}}}",
            f"{{% echo {_expression(random)} %}}{{% increment n %}}{{% raw %}}{{{{{{% endraw %}}",
            f'<a href="{{{{ {a} }}}}">{inner}</a>'
            "<ol start={{ n }}><li>&#{{ n }};<img alt={{ x }}>",
        ]
    )


async def templates(random, client):
    text = _template(random)
    field = random.choice(["subject", "body", "html"])
    fields = {"subject": "Hi", field: random.text(text) if random.chance(0.2) else text}
    fields |= {"body": "Hello"} if field == "subject" else {}
    fields["recipient"] = [
        {"email": f"r{number}@example.com", "name": "Ann", "vars": random.value(samples.VALUES)}
        for number in range(random.choice([1, 2, 3]))
    ]
    await _send(client, as_json(random, fields | {"vars": samples.VALUES}))


async def resend(random, client):
    is_batch = random.chance(0.4)
    emails = random.choices(samples.EMAILS, k=2) if is_batch else random.choice(samples.EMAILS)
    body, headers = as_json(random, random.fields(emails))
    headers |= {"X-Batch-Validation": random.choice(["strict", "permissive"])}
    answer = await client.http("POST", b"/emails/batch" if is_batch else b"/emails", body, headers)
    for email in answer.get("data", [answer]) if answer else ():
        path = b"/emails/" + email["id"].encode()
        shown = await client.http("GET", path)
        if shown["scheduled_at"]:
            await client.http("PATCH", path, *as_json(random, random.value({"scheduled_at": "in 1 day"})))
        await client.follow(email["id"])


async def raw_by_http(random, client):
    mail = random.data(random.choice(samples.MAILS))
    fields = {"recipient": "ann@example.com", "read_headers": True, "from": "a@example.com", "from_name": "A"}
    fields = random.value(fields) if random.chance(0.3) else {}
    if random.chance(0.2) and isinstance(fields, dict):
        query, request = b"", as_json(random, fields | {"raw": base64.b64encode(mail).decode()})
    else:
        query, request = b"?" + as_query(random, fields), (mail, {"Content-Type": "message/rfc822"})
    if answer := await client.http("POST", b"/api/msg.send_raw" + query, *request):
        await client.follow(answer["id"], is_raw=True)


async def raw_by_smtp(random, client):
    sender = b"MAIL FROM:<a@example.com> SIZE=100 BODY=8BITMIME" + b" SMTPUTF8" * random.randrange(2)
    commands = [
        random.sometimes(0.2, each) for each in (sender, b"RCPT TO:<ann@example.com>", b"RCPT TO:<root>")
    ]
    if message := await client.smtp(commands, random.data(random.choice(samples.MAILS))):
        await client.follow(message, is_raw=True)


async def _read_back(client, message):
    await client.mqd.items(id=message)
    await client.mqd.get("bounce.unmatched", limit=3)


async def bounce_mails(random, client):
    message, mail = await client.deliver(f"r{random.getrandbits(64)}@example.com")
    notices = [each.format(to=mail.recipient, id=mail.message_id).encode() for each in samples.NOTICES]
    report = random.data(
        random.choice([hooks.bounce(mail), hooks.bounce(mail), hooks.complaint(mail), *notices])
    )
    if random.chance(0.2):
        await client.smtp([b"MAIL FROM:<>", b"RCPT TO:<%b>" % mail.sender.encode()], report)
    else:
        await client.http("POST", b"/api/bounce.report", report, {"Content-Type": "message/rfc822"})
    await _read_back(client, message)


async def provider_events(random, client):
    message, mail = await client.deliver(f"r{random.getrandbits(64)}@example.com")
    provider = random.choice(list(providers.BOUNCES))
    event = json.loads(providers.BOUNCES[provider](mail.recipient, "relay-id", mail.message_id).body)
    if provider == "mailgun":
        del event["signature"]
    if provider == "ses" and random.chance(0.8):
        event["Message"] = to_json(random.fields(json.loads(event["Message"])))
    else:
        event = random.fields(event)
    if provider == "mailgun" and not isinstance(event, dict):
        event = {"event-data": event}
    headers, body = providers.signed(provider, event, dumps=to_json)
    if random.chance(0.1):
        headers, body = (
            {name: random.sometimes(0.5, encode(each)) for name, each in headers.items()},
            random.data(body),
        )
    await client.http("POST", b"/public/events/" + provider.encode(), body, headers)
    await _read_back(client, message)


async def jobs(random, client):
    mqd, fields = client.mqd, random.choice(samples.PUTS)
    fields = random.fields(fields) if random.chance(0.6) else fields
    if random.chance(0.2) and isinstance(fields, dict):
        query = as_query(random, {name: each for name, each in fields.items() if name != "payload"})
        answer = await client.http("POST", b"/api/job.put?" + query, b"\0\xff", {"Content-Type": "a/b"})
    else:
        answer = await client.http("POST", b"/api/job.put", *as_any(random, fields))
    ids = [each["id"] for each in answer.get("jobs", [answer])] if answer else []
    for job in (await mqd.post("job.reserve", queue="q"))["jobs"]:
        verb, more = random.choice(list(samples.JOB_VERBS.items()))
        held = {"id": job["id"], "token": job["token"]}
        asked = random.value(more | (held if random.chance(0.7) else {"jobs": [held, held]}))
        await client.http("POST", b"/api/" + verb.encode(), *as_any(random, asked))
        await mqd.request("POST", "job.delete", json=held)
    for each in ids:
        assert (await mqd.request("GET", "job.peek", params={"id": each}))[0] in (200, 404)
        assert (await mqd.request("POST", "job.delete", json={"id": each}))[0] in (200, 404)


async def filters_and_verbs(random, client):
    verb, method, fields = random.choice(samples.CALLS)
    if "id" in fields and method.startswith("msg."):
        fields = fields | {"id": (await client.deliver("ann@example.com", tags="a"))[0]}
    some = {name: each for name, each in fields.items() if len(fields) < 4 or random.chance(0.4)}
    fields, path = random.fields(some or fields), b"/api/" + method.encode()
    if verb == "GET" or random.chance(0.2):
        await client.http(verb, path + b"?" + as_query(random, fields))
    else:
        await client.http(verb, path, *as_any(random, fields))


async def worker_reports(random, client):
    """The mail goes to the relay named remote, which only a worker can serve."""
    mqd = client.mqd
    message = (await mqd.send(None, to=["a@remote.example", "b@remote.example"]))["id"]
    client.expect(2)
    caller = {"worker": "w", "instance": f"i{random.getrandbits(64)}", "relay": "remote", "connections": 2}
    ask = caller | {"count": 1, "most_recipients": 2, "rate": []}
    mails = (await mqd.post("worker.lease", **ask, wait=5))["mails"]
    token = mails[0]["token"] if mails else "none"
    blames = ["nobody", "recipient", "message", "unconfirmed", "unclear", "connection", "quota", "crowded"]
    results = [{"blame": each, "reply": "550 no", "permanent": True} for each in random.choices(blames, k=2)]
    report = caller | {"attempts": [{"token": token, "results": results, "ago": 0.5}], "holding": [token]}
    report |= {"trouble": results[0]} if random.chance(0.2) else {}
    method, fields = random.choice(
        [("report", report)] * 4 + [("lease", ask), ("fetch", {"token": token, "shared": ["a"]})]
    )
    fields = random.fields(fields)
    if await client.http("POST", b"/api/worker." + method.encode(), *as_json(random, fields)):
        changed = {name: fields[name] for name in ("instance", "relay") if type(fields.get(name)) is str}
        await mqd.request("POST", "worker.report", json=caller | changed | {"leaving": True})
    await mqd.post("worker.report", **caller, leaving=True)
    await mqd.post("msg.cancel", id=message)
    await mqd.items(id=message)


TARGETS = [
    send_json,
    send_form,
    recipient_files,
    templates,
    resend,
    raw_by_http,
    raw_by_smtp,
    bounce_mails,
    provider_events,
    jobs,
    filters_and_verbs,
    worker_reports,
]
