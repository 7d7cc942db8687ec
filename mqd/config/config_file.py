"""Finds and reads mqd.toml.

Callers get either a checked `Config` whose paths are absolute, or a `Fault` that names the file and the
setting at fault. A relative path in the file is relative to the file's folder.
"""

import difflib
import os
import re
import tomllib
from pathlib import Path
from typing import Any, get_args

import msgspec

from mqd.config.settings import Config, Section
from mqd.model.errors import Fault
from mqd.text import read_file

SEARCH_PATH = (Path("mqd.toml"), Path("/etc/mqd/mqd.toml"))
_EXAMPLES = {
    "relay": "write [[relay]], with two brackets",
    "dkim": "write [[dkim]], with two brackets",
    "webhook": "write [[webhook]], with two brackets",
    "provider": "write [[provider]], with two brackets",
    "provider.kind": "must be ses, postmark, mailgun or sendgrid",
    "dkim.unsigned": 'may list only "Date" and "Message-ID"',
    "relay.rate": 'must be a list, such as ["14/s", "50000/24h"]',
    "relay.lane": "must be transactional or bulk",
    "log.format": "must be text or json",
    "log.level": "must be info, warning or error",
    "relay.tls": "must be one of starttls, implicit, none",
    "relay.command": 'must be a list of a program and its arguments, such as ["/usr/sbin/sendmail"]',
}


def find(explicit: Path | None) -> Path | None:
    if named := explicit or os.environ.get("MQD_CONFIG"):
        return Path(named)
    return next((path for path in SEARCH_PATH if os.path.lexists(path)), None)


def require(explicit: Path | None) -> Path:
    if path := find(explicit):
        return path
    raise Fault("found no mqd.toml here or in /etc/mqd; run `mqd init`, give --config FILE, or try --dev")


def load(path: Path, *, only: tuple[str, ...] | None = None) -> Config:
    """Read the config.

    A client that must not read secrets names the top-level settings that it needs in `only`.
    """
    try:
        return parse(read_file(path), path, only)
    except ValueError as error:
        raise Fault(str(error)) from None


def parse(text: str, path: Path, only: tuple[str, ...] | None = None) -> Config:
    folder = path.absolute().parent

    def convert(kind: Any, value: object) -> object:
        if kind is not Path:
            return kind.parse(value)
        if not isinstance(value, str) or not value or "\0" in value:
            raise ValueError("expected a path in quotes")
        return folder / os.path.expanduser(value)  # noqa: PTH111 - Path's raises for an unknown user

    try:
        table = {"data_dir": "data"} | tomllib.loads(text)
        wanted = {name: value for name, value in table.items() if only is None or name in only}
        config = msgspec.convert(wanted, Config, dec_hook=convert)
    except msgspec.ValidationError as error:
        raise Fault(f"{path}: {_explain(str(error))}") from None
    except tomllib.TOMLDecodeError as error:
        raise Fault(f"{path} is not valid TOML: {error}") from None
    if config.beanstalk and config.beanstalk.listen.path:
        config.beanstalk.listen.path = folder / config.beanstalk.listen.path
    for relay in config.relays:
        if relay.command and "/" in relay.command[0]:
            relay.command[0] = str(folder / relay.command[0])
    return config


def _explain(error: str) -> str:
    problem, _, place = error.partition(" - at `$.")
    place = place.rstrip("`")
    section, settings = re.sub(r"\[\d+\]", "", place), _settings(Config)
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
        name = f"{place}.{unknown[1]}".lstrip(".")
        if misplaced := [known for known in settings if known.rpartition(".")[2] == unknown[1]]:
            home = misplaced[0].rpartition(".")[0]
            where = f"under a [[{home}]] line" if home in _EXAMPLES else f"under [{home}]"
            where = where if home else "above every [section]"
            return f"unknown setting {name}; the nearest is {misplaced[0]}, {where}"
        others = [known for known in settings if known != section]
        nearest = difflib.get_close_matches(f"{section}.{unknown[1]}".lstrip("."), others, 1, 0)
        return f"unknown setting {name}; the nearest is {nearest[0]}"
    problem = _EXAMPLES.get(section, problem) if not place.endswith("]") else problem
    return f"{place}: {problem.replace(' | null', '')}" if place else problem


def _settings(section: type[Section], prefix: str = "") -> list[str]:
    """List the dotted name of every setting."""
    found = []
    for setting in msgspec.structs.fields(section):
        found.append(name := prefix + setting.encode_name)
        for kind in get_args(setting.type) or (setting.type,):
            if isinstance(kind, type) and issubclass(kind, Section):
                found += _settings(kind, name + ".")
    return found
