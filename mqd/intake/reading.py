"""One pass over a submission's recipients, which checks them, tries its template and stores a list."""

from collections.abc import Awaitable, Callable

from mqd.intake import submission as submissions
from mqd.intake.merge import Merge
from mqd.intake.recipient_reader import RecipientReader
from mqd.intake.submission import Draft, Submission
from mqd.mail import address, templates
from mqd.model.errors import Invalid
from mqd.model.records import LIST_ABOVE, Recipient

# Takes the recipients kept so far, and gives those that it leaves for the message's own commit.
Store = Callable[[list[Recipient]], Awaitable[list[Recipient]]]


def lone_address(submission: Submission, draft: Draft) -> str | None:
    """If it is plain text for one bare address, with nothing more asked, there is nothing else to read."""
    pieces = submission.recipients
    if submission.features or submission.idempotency_key or submission.expires_at is not None:
        return None
    if (
        type(pieces) is tuple
        and len(pieces) == 1
        and type(only := pieces[0]) is str
        and address.is_plain(only)
    ):
        return None if templates.may_be_template(draft.content) else only
    return None


async def read(
    submission: Submission, draft: Draft, limit: int, store: Store, make_way: Callable[[], Awaitable[None]]
) -> tuple[RecipientReader, list[Recipient]]:
    """Check the recipients, and with their values, finish the draft's content."""
    content, features = draft.content, submission.features
    is_raw = bool(content.extras and content.extras.raw)
    people = RecipientReader(submission, limit)
    recipient_filter = people.recipient_filter
    merge = (
        Merge(content, features.values if features else {})
        if not is_raw and templates.may_be_template(content)
        else None
    )
    kept: list[Recipient] = []
    for number, (batch, fresh) in enumerate(people.read(content.extras)):
        if number:
            await make_way()
        if merge and not people.together:
            kept += await merge.take(
                batch, fresh, recipient_filter.dropped, alone=recipient_filter.offered == 1
            )
        else:
            kept += fresh
        if recipient_filter.accepted > LIST_ABOVE:
            kept = await store(kept)
    for _ in recipient_filter.seen.forget():
        await make_way()
    if merge and people.together and content.extras:
        to = content.extras.to
        await merge.render_for_all(to[0] if len(to) == 1 else None, people.own_values)
    elif merge:
        merge.finish(recipient_filter.accepted)
    if content.extras:
        await submissions.derive_body(content)
    if merge or content.html:
        draft.warnings = (merge.warnings() if merge else []) + submissions.unmatched_images(content)
    if draft.message_id and recipient_filter.accepted > 1 and not (people.together or is_raw):
        problem = "each private copy needs a Message-ID of its own, so a list cannot be given one"
        raise Invalid(problem, "headers.Message-ID")
    return people, kept
