"""`list`, its links, and the addresses that get no mail."""

import json
import re

import pytest

from tests.support.daemon import people, smtp, until
from tests.support.dkim import Keys
from tests.support.relay import STALL

PUBLIC = "https://mail.example.com/q"


@pytest.fixture
def public(start, relay):
    return lambda relay_settings=None, **sections: start(
        smtp(relay.port, **(relay_settings or {})), http={"public_url": f"{PUBLIC}/"}, **sections
    )


def link_of(mail):
    return mail.data.partition(b"List-Unsubscribe: <")[2].partition(b">")[0].decode()


async def visit(mqd, method, link, **arguments):
    async with mqd.http.request(method, link.replace(PUBLIC, mqd.url), **arguments) as response:
        return response.status, await response.text()


async def test_one_click_unsubscribes_from_that_list_alone_and_a_get_does_not(public, relay, tmp_path):
    keys = Keys(tmp_path, "example.com", "ed25519")
    mqd = await public(dkim=keys.settings)
    ann = {"email": "ann@example.com", "vars": {"n": "Ann"}}
    await mqd.send(
        [ann],
        list="<i>News</i>",
        body=None,
        html='{{ n }}, <a href="{{ unsubscribe_url }}">stop</a>',
        wait=20,
    )
    link = link_of(mail := relay.mails[0])
    assert link.startswith(PUBLIC)
    assert link in mail.text
    assert f'Ann, <a href="{link}"' in mail.html
    assert mail.parsed["List-Unsubscribe-Post"] == "List-Unsubscribe=One-Click"
    assert keys.verify(mail.data) == [True]
    status, page = await visit(mqd, "GET", link)
    assert status == 200
    assert "&lt;i&gt;News" in page
    assert "<form" in page
    for wrong in (link[:-4], link[:-9] + "AAAAAAAAA", f"{PUBLIC}/public/unsubscribe/é"):
        assert (await visit(mqd, "POST", wrong))[0] == 404
    assert (await mqd.get("suppression.list"))["items"] == []

    mqd.clock.skip(40 * 86400)  # the link outlives the record
    await mqd.reaches()
    await mqd.stop()
    await mqd.start()
    assert (await visit(mqd, "POST", link, data={"List-Unsubscribe": "One-Click"}))[0] == 200
    sends = [{"list": "<i>News</i>"}, {"list": "Offers"}, {"lane": "bulk"}, {}]
    assert [(await mqd.send(wait=20, **each))["results"][0]["state"] for each in sends] == [
        "suppressed",
        *["sent"] * 3,
    ]


async def test_links_in_dry_runs_and_previews_do_nothing(public, relay):
    mqd = await public()
    link = "{{ unsubscribe_url }}"
    fields = {"list": "news", "subject": link, "body": link, "html": f'<a href="{link}">Stop</a>'}
    dry_run = (await mqd.send(dry_run=True, **fields))["mail"]
    preview = await mqd.get("msg.preview", id=(await mqd.send(wait=20, **fields))["id"])
    for shown in (dry_run, preview):
        links = set(re.findall(rf"{PUBLIC}[\w/-]+", json.dumps(shown)))
        assert shown["body"].strip() in links
        for each in links:
            for method in ("GET", "POST"):
                assert "from a preview" in (await visit(mqd, method, each))[1]
    assert (await mqd.get("suppression.list"))["items"] == []
    assert (await visit(mqd, "POST", link_of(relay.mails[0])))[0] == 200


async def test_a_template_that_fails_only_on_the_real_link_tells_its_sender_nothing_of_it(public):
    mqd = await public()
    body = "{% if unsubscribe_url.size > 70 %}{% if unsubscribe_url > 1 %}x{% endif %}{% endif %}"
    [result] = (await mqd.send(list="news", body=body, wait=20))["results"]
    assert (result["state"], result["reply"]) == (
        "failed",
        "the template fails on this recipient's unsubscribe_url",
    )


async def test_unsubscribing_holds_in_mid_list(public, relay):
    mqd = await public({"rate": ["200/1h"], "reserve": 0})
    await mqd.send("user201@example.com", list="news", wait=20)
    await mqd.send(people(300), list="news")
    await mqd.reaches(sent=200, queued=101)
    assert len({link_of(mail) for mail in relay.mails}) == 200
    await visit(mqd, "POST", link_of(relay.mails[0]))
    mqd.clock.skip(3700)
    await mqd.reaches(sent=300, suppressed=1)
    assert relay.recipients.count("user201@example.com") == 1


async def test_list_is_refused_where_it_could_not_work(public, holding):
    status, error = await holding.refusal(list="news")
    assert (status, error["field"]) == (422, "list")
    assert "public_url" in error["message"]
    mqd = await public()
    for fields in (
        {"cc": "bob@example.com"},
        {"headers": {"List-Unsubscribe": "<mailto:a@example.com>"}},
        {"list": "a\nb"},
    ):
        assert (await mqd.refusal(**{"list": "news"} | fields))[1]["field"] == "list"
    assert (await mqd.upload("email\nann@example.com\n", list="news", body="{{ unsubscribe_url }}"))[0] == 202


async def test_an_export_imports_as_it_was(start, relay, tmp_path):
    first, second = await start(), await start(smtp(relay.port))
    file = tmp_path / "theirs.csv"
    file.write_text("Created,Email\n" + "".join(f"1,{each}\n" for each in people(2500)) + "1,nope\n")
    status, out, error = await first.ctl("suppressions", "import", file)
    assert status == 0
    assert "Added 2,500" in out
    assert "line 2502" in error
    await first.ctl(
        "suppressions",
        "add",
        "+ann@example.com",
        "user1@example.com",
        "--scope",
        "list:a, b",
        "--reason",
        "asked",
    )
    odd = ['"=a b"@example.com', "'-a@example.com", "\uff1da@example.com"]
    assert (await first.post("suppression.add", recipient=odd, scope="list:a;-b", reason="=1"))["added"] == 3
    file.write_text((await first.ctl("suppressions", "export"))[1])
    await second.ctl("suppressions", "import", file)
    exports = [
        (await each.ctl("suppressions", "export", "--json"))[1].splitlines() for each in (first, second)
    ]
    ours, theirs = ([json.loads(line) | {"created_at": None} for line in lines] for lines in exports)
    assert ours == theirs
    assert len(ours) == 2505
    await second.send(people(3000))
    await second.reaches(suppressed=2500, sent=500)
    assert (
        await second.request("POST", "suppression.add", json={"recipient": "a@example.com", "scope": "news"})
    )[0] == 422


async def test_a_mail_that_has_been_begun_is_not_finished_for_a_suppressed_address(mqd, relay):
    relay.refuse("MAIL", STALL)
    await mqd.send()
    await until(lambda: "MAIL" in relay.stages)
    await mqd.post("suppression.add", recipient="ann@example.com", scope="All")
    relay.behave()
    relay.resume()
    await mqd.reaches(suppressed=1)
    assert not relay.mails


async def test_removing_a_suppression_keeps_an_unsubscribe_unless_it_is_named(mqd):
    for scope in ("all", "bulk", "list:news"):
        await mqd.post("suppression.add", recipient="ann@example.com", scope=scope)
    _, out, _ = await mqd.ctl("suppressions", "remove", "ann@example.com")
    assert "Removed 1" in out
    assert "bulk, list:news" in out
    answer = await mqd.post("suppression.remove", recipient="ann@example.com", scope="list:news")
    assert answer == {"removed": 1, "kept": ["bulk"]}
