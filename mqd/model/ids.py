""""""

# A delivery's id is its message's id followed by its position, so a message is a range of ids.
POSITION_BITS = 24

POSITION_MASK = (1 << POSITION_BITS) - 1

# The flow of queued recipients whose message is halted. No scheduler reads it.
PARKED = 0

# A siding is a flow for those deliveries of another that take one route. Its number is in the high bits of its id.
ROUTE_NUMBERS = (1 << 20) - 1

_ROUTE_BITS = 42

Flows = dict[int, int]  # flow ids, each with the key whose mail it holds


def list_flow(message: int, lane: int) -> int:
    """List flows are positive and shared flows negative. In both, the lowest bit is the lane."""
    return 2 * message + lane


def main_flow(flow: int) -> int:
    size = abs(flow) & ((1 << _ROUTE_BITS) - 1)
    return size if flow > 0 else -size


def route_flow(flow: int, number: int) -> int:
    return main_flow(flow) + (number << _ROUTE_BITS) * (1 if flow > 0 else -1)


def message_number(public_id: str) -> int:
    return int(public_id[:10], 16)


def as_uuid(public_id: str) -> str:
    """For programs that keep ids in a column of that type. The id's own digits are all there."""
    digits = f"{public_id[:12]}4{public_id[12:15]}8{public_id[15:]}000000"
    return "-".join(digits[start:end] for start, end in ((0, 8), (8, 12), (12, 16), (16, 20), (20, 32)))


def from_uuid(text: str) -> str:
    digits = text.replace("-", "")
    public_id = digits[:12] + digits[13:16] + digits[17:26]
    return public_id if as_uuid(public_id) == text else text


def message_id_header(token: str, delivery_id: int, domain: str) -> str:
    return f"<{token}.{delivery_id:x}@{domain}>"
