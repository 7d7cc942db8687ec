"""Liquid templates: what the rest of mqd needs to know of them without parsing one."""

from collections.abc import Mapping
from typing import Any

from mqd.model.errors import Invalid
from mqd.model.records import Content

UNSUBSCRIBE_URL = "unsubscribe_url"


class TemplateError(Invalid):
    def __init__(self, message: str, field: str | None = None, missing: str | None = None) -> None:
        super().__init__(message, field)
        self.missing = missing  # the name of the value, if that is the trouble


def has_syntax(text: str | None) -> bool:
    return text is not None and "{" in text and ("{{" in text or "{%" in text)


def may_be_template(content: Content) -> bool:
    if content.extras is None and "{" not in content.body and "{" not in content.subject:
        return False
    return has_syntax(content.subject) or has_syntax(content.body) or has_syntax(content.html)


def values_for(
    shared: Mapping[str, Any], address: str, name: str | None, own: Mapping[str, Any]
) -> dict[str, Any]:
    """A recipient's own values outrank the shared ones, and those its address and name."""
    return {"email": address, "name": name, **shared, **own}
