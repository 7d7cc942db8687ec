"""The API works out what clients display, so that the command line and the page need no rules."""

import time


async def _states(mqd):
    return [(item["state"], item["display_state"]) for item in (await mqd.get("msg.list"))["items"]]


async def test_a_queued_recipient_is_shown_by_why_it_waits(holding):
    await holding.send()
    later = await holding.send(send_at=time.time() + 3600)
    assert await _states(holding) == [("queued", "scheduled"), ("queued", "queued")]
    await holding.post("msg.pause", id=later["id"])
    assert (await _states(holding))[0] == ("queued", "paused")
    await holding.post("msg.cancel", id=later["id"])
    assert (await _states(holding))[0] == ("cancelled", "cancelled")


async def test_suppressions_are_guarded_for_a_spreadsheet_only_on_request(holding):
    await holding.post("suppression.add", recipient="ann@example.com", reason="=1+1")
    assert (await holding.get("suppression.list"))["items"][0]["reason"] == "=1+1"
    assert (await holding.get("suppression.list", for_spreadsheet="true"))["items"][0]["reason"] == "'=1+1"
