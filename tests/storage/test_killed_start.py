"""mqd starts after a kill at any point of a first start, a start on a restored backup, or a migration."""

import asyncio
import gzip
import itertools
import json
import os
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.daemon import MQD, Process, people, run, until

HERE = Path(__file__).parents[1]
KEPT_LONG = {"min_free": "1MB", "retention": "36500d"}


def leave_hot_journal(path):
    """Leave the files as a kill does just before a commit removes its rollback journal."""
    journal = path.with_name(path.name + "-journal")
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        (version,) = db.execute("PRAGMA user_version").fetchone()
        # Without syncs, SQLite makes the journal valid from its first write.
        db.executescript(f"PRAGMA synchronous = OFF; BEGIN; PRAGMA user_version = {version}")
        unfinished = journal.read_bytes()
        db.execute("COMMIT")
    journal.write_bytes(unfinished)
    with (
        closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as db,
        pytest.raises(sqlite3.OperationalError, match="readonly"),
    ):
        db.execute("PRAGMA user_version")


def write_format_1(path):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(gzip.decompress((HERE / "journals" / "format-1.sql.gz").read_bytes()).decode())


@pytest.fixture
def stopped(tmp_path):
    mqd = Process(tmp_path, storage=KEPT_LONG)
    mqd.data.mkdir()
    return mqd


async def test_a_restored_journal_with_an_unfinished_change_is_counted_copied_and_opened(stopped, tmp_path):
    write_format_1(path := stopped.data / "mqd.db")
    leave_hot_journal(path)
    assert json.loads((await stopped.ctl("--json", "stats"))[1])["mail"]["queued"] == 622
    assert json.loads((await stopped.ctl("--json", "backup", tmp_path / "copy.db"))[1])["recipients"] == 624
    leave_hot_journal(path)
    await stopped.start()
    try:
        assert (await stopped.counts())["queued"] == 622
    finally:
        await stopped.stop()


async def test_an_unfinished_first_start_has_no_mail_and_no_backup(stopped, tmp_path):
    leave_hot_journal(stopped.data / "mqd.db")
    assert json.loads((await stopped.ctl("--json", "stats"))[1])["mail"]["queued"] == 0
    status, _, error = await stopped.ctl("backup", tmp_path / "copy.db")
    assert status == 1
    assert "first start" in error
    assert not (tmp_path / "copy.db").exists()


@pytest.mark.parametrize(
    ("offset", "harm", "report"),
    [
        (68, b"else", "not an mqd journal"),
        pytest.param(60, (99).to_bytes(4), "newer release", marks=pytest.mark.slow),
        pytest.param(3 * 4096, b"\xff" * 8 * 4096, "is damaged", marks=pytest.mark.slow, id="damaged"),
    ],
)
async def test_an_unfinished_change_in_an_untrusted_file_is_left_alone(stopped, offset, harm, report):
    write_format_1(path := stopped.data / "mqd.db")
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(harm)
    leave_hot_journal(path)
    before = {each: each.read_bytes() for each in stopped.data.iterdir()}
    status, _, error = await run(*MQD, "--config", stopped.path)
    assert status == 1
    assert report in error
    assert {each: each.read_bytes() for each in before} == before


async def is_killed_while_starting(mqd, shim, number):
    env = os.environ | {"LD_PRELOAD": str(shim), "KILL_UNDER": str(mqd.folder), "KILL_AT": str(number)}
    env.setdefault("KILL_LOG_STEP", "25")  # set it to 1 for a kill at every single write
    with (mqd.folder / "mqd.log").open("wb") as log:
        process = await asyncio.create_subprocess_exec(*MQD, "--config", mqd.path, stderr=log, env=env)
    await until(lambda: process.returncode is not None or "listening on" in mqd.log)
    if process.returncode is None:
        process.kill()
    assert await process.wait() == -signal.SIGKILL, mqd.log
    return "listening on" not in mqd.log


@pytest.mark.slow
@pytest.mark.parametrize("start_kind", ["first", "restore", "migration"])
async def test_a_kill_at_each_change_to_the_disk(tmp_path, spawn, start_kind):
    shim, original, queued = tmp_path / "kill_at.so", tmp_path / "original.db", 0
    subprocess.run(["cc", "-shared", "-fPIC", "-o", shim, HERE / "support" / "kill_at.c", "-ldl"], check=True)
    if start_kind == "restore":
        source = await spawn()
        await source.send(people(queued := 700))
        assert (await source.ctl("backup", original))[0] == 0
    elif start_kind == "migration":
        write_format_1(original)
        queued = 622
        with closing(sqlite3.connect(original)) as db:
            db.execute("PRAGMA journal_mode = WAL")  # as the older release left it

    for number in itertools.count(1):
        (folder := tmp_path / f"kill{number}").mkdir()
        mqd = Process(folder, storage=KEPT_LONG)
        if original.exists():
            mqd.data.mkdir()
            shutil.copy(original, mqd.data / "mqd.db")
        was_killed = await is_killed_while_starting(mqd, shim, number)
        await mqd.start()
        try:
            await mqd.send()
            assert (await mqd.counts())["queued"] == queued + 1
        finally:
            assert await mqd.stop() == 0
        shutil.rmtree(folder)
        if not was_killed:
            break
    print(f"{number - 1} kills")
    assert number > 10, "the library did not see the daemon's writes"
