"""Mail of 200 bytes to 10 MB by each interface, accepted and relayed, beside Postfix and the bare disk."""

import os
import time

from bench import rig
from bench.report import Figures
from bench.servers import as_resend, submitted
from bench.shapes import CHINESE
from bench.throughput import mqd_singles, postfix_singles

# Bytes, mails and clients. Requests still in flight at the finish are wasted work, so clients are few.
_SIZES = {
    "200 B": (200, 6000, 20),
    "20 KB": (20 << 10, 2500, 20),
    "500 KB": (500 << 10, 200, 8),
    "10 MB": (10 << 20, 16, 2),
}

_INTERFACES = {
    "JSON": {},
    "a form": {"encode": rig.as_form},
    "multipart": {"encode": rig.as_multipart},
    "Resend": {"encode": as_resend, "path": "/emails"},
}


def _synced_writes(size, count):
    data = os.urandom(size)
    with rig.scratch() as folder, (folder / "probe").open("wb", buffering=0) as file:
        began = time.monotonic()
        for _ in range(count):
            file.write(data)
            os.fdatasync(file.fileno())
        return count / (time.monotonic() - began)


async def _rates(size, count, clients):
    """By interface. The Chinese text has the same size in UTF-8."""
    mail, load = rig.MAIL | {"body": rig.text(size)}, {"by_block": True, "clients": clients}
    line = CHINESE["body"][:22] + "\n"
    chinese = CHINESE | {"body": line * round(size / len(line.encode()))}
    rates = {
        name: await mqd_singles(count, 20, mail=mail, **load, **options)
        for name, options in _INTERFACES.items()
    }
    rates["JSON in Chinese"] = await mqd_singles(count, 20, mail=chinese, encode=rig.as_utf8_json, **load)
    return rates | {"SMTP": await submitted(count, size, **load)}


async def sizes(figures: Figures):
    for name, (size, count, clients) in _SIZES.items():
        postfix = await postfix_singles(min(count, 2000), 20, by_block=True, size=size, clients=clients)
        rates = await _rates(size, count, clients)
        for interface, rate in rates.items():
            figures.ratio(f"{name} by {interface}", rate, postfix, "Postfix")
        ours, disk = (
            rate * size / (1 << 20) for rate in (rates["JSON"], _synced_writes(size, min(count, 2000)))
        )
        figures.ratio(f"{name} by JSON, in bytes", ours, disk, "a synced write for each", "MB/s")
