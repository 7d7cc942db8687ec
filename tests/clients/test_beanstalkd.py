"""mqd beside Debian's beanstalkd: the same commands get the same replies."""

import asyncio
import random

import pytest

from tests.support.beanstalk import Beanstalk, as_mapping, with_beanstalk
from tests.support.daemon import free_port, until
from tests.support.postfix import wait_for_port

pytestmark = pytest.mark.clients

TUBES = ["default", "a", "b", "x/y;$(z)"]
PRIORITIES = [0, 1, 1, 1, 1023, 1024, 2**32 - 1]
MALFORMED = [
    *("", "put", "put 1 2 3", "put 1 2 3 x", "put -1 0 1 1", "put 4294967296 0 1 1", "PUT 1 1 1 1"),
    *("peek", "peek x", "peek 1 ", "peek  1", "peek 99999999999999999999999", "peek-readyx", "delete"),
    *("delete 1 x", "reserve x", "reserve-with-timeout", "reserve-job", "release 1 1", "bury 1 1 1"),
    *("kick", "kick x", "kick-job x", "touch x", "stats x", "stats-job", "stats-tube  a", "stats-tube -a"),
    *("use", "use a b", "use " + "a" * 201, "watch  a", "ignore -", "list-tubes x", "pause-tube a"),
    *("a\0b", "use a\nb", "x" * 222, "x" * 300),
]
# These depend on the process or on the moment. The keys must be there all the same.
VARYING = {"age", "time-left", "pause-time-left", "pid", "version", "rusage-utime", "rusage-stime", "uptime"}
VARYING |= {"binlog-max-size", "os"}


def comparable(command, reply):
    if isinstance(reply, str) or not reply[0].startswith("OK"):
        return reply
    if command == "list-tubes":
        return sorted(reply[1].splitlines())
    if command == "list-tubes-watched":
        return reply
    varying = VARYING | {"id"} if command == "stats" else VARYING
    return [(name, name in varying or value) for name, value in as_mapping(reply[1]).items()]


def commands(rng, step, last_id, held):
    """Delays are far apart and none ends, so that time decides nothing."""
    job = rng.choice(held) if held and rng.random() < 0.7 else rng.randint(max(0, last_id - 40), last_id + 1)
    tube, priority = rng.choice(TUBES), rng.choice(PRIORITIES)
    delay = rng.choice([0, 0, 0, 1000 * (1 + step * 7919 % 10007)])
    body = rng.randbytes(rng.choice([0, 1, 50, 1000, 1000, 1001]))
    weighted = {
        (f"put {priority} {delay} {rng.choice([600, 2**32 - 1])} {len(body)}", body): 14,
        "reserve-with-timeout 0": 10,
        f"delete {job}": 7,
        f"release {job} {priority} {delay}": 4,
        f"bury {job} {priority}": 4,
        f"pause-tube {tube} {rng.choice([0, 0, 0, 5000])}": 1,
        f"kick {rng.choice([0, 1, 3, 100])}": 2,
        rng.choice(MALFORMED): 2,
        "reconnect": 0.5,
    }
    weighted |= {f"{verb} {job}": 2 for verb in ("touch", "peek", "reserve-job", "kick-job", "stats-job")}
    weighted |= {f"{verb} {tube}": 2 for verb in ("use", "watch", "ignore", "stats-tube")}
    weighted |= dict.fromkeys(("peek-ready", "peek-delayed", "peek-buried", "stats"), 1)
    weighted |= dict.fromkeys(("list-tubes", "list-tube-used", "list-tubes-watched"), 1)
    (chosen,) = rng.choices(list(weighted), list(weighted.values()))
    return chosen if isinstance(chosen, tuple) else (chosen, None)


@pytest.fixture
async def beanstalkd():
    port = free_port()
    process = await asyncio.create_subprocess_exec(
        "beanstalkd", "-l", "127.0.0.1", "-p", str(port), "-z", "1000"
    )
    wait_for_port(port)
    yield port
    process.kill()
    await process.wait()


@pytest.mark.parametrize("seed", range(4))
async def test_a_random_script_gets_the_same_replies(start, beanstalkd, monkeypatch, seed):
    if seed % 2:
        monkeypatch.setattr("mqd.jobs.ledger.REFILL", 2)
        monkeypatch.setattr("mqd.jobs.operations._STEP", 2)
    mqd = await with_beanstalk(start, jobs={"max_size": "1000B"})
    (await Beanstalk.connect(mqd.beanstalk_port)).close()  # as `wait_for_port` did to the other
    rng, ports, last_id, words = random.Random(seed), (beanstalkd, mqd.beanstalk_port), 0, set()
    pairs = [[await Beanstalk.connect(port) for port in ports] for _ in range(3)]
    held = [[] for _ in pairs]
    for step in range(2500):
        who = rng.randrange(len(pairs))
        line, body = commands(rng, step, last_id, held[who][-5:])
        if line == "reconnect":
            for client in pairs[who]:
                client.send("quit")
                await client.reader.read()
                client.close()
            await until(
                lambda: (
                    not any(tube.returning for tube in mqd.daemon._parts.backend.jobs.ledger.tubes.values())
                )
            )
            pairs[who], held[who] = [await Beanstalk.connect(port) for port in ports], []
            for client in pairs[who]:
                await client.ask("list-tube-used")
            continue
        theirs, ours = [comparable(line, await client.ask(line, body)) for client in pairs[who]]
        assert ours == theirs, (step, line)
        if isinstance(ours, str | tuple):
            word, *numbers = (ours if isinstance(ours, str) else ours[0]).split()
            words.add(word)
            last_id = int(numbers[0]) if word == "INSERTED" else last_id
            held[who] += [int(numbers[0])] if word == "RESERVED" else []
    assert words >= {
        "RESERVED",
        "DELETED",
        "RELEASED",
        "BURIED",
        "KICKED",
        "TOUCHED",
        "JOB_TOO_BIG",
        "PAUSED",
    }
