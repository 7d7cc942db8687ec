"""`beanstalk_load PORT put|take COUNT CLIENTS SIZE`: prints the puts, or reserves and deletes, a second.

Each client has one command in flight. Bare sockets and epoll keep this cheaper than any server it loads.
"""

import select
import socket
import sys
import time

_PATIENCE = 60


def _expect(holds, reply):
    if not holds:
        sys.exit(f"unexpected reply: {reply[:80]!r}")


def _puts(turns, job):
    """Yields what to send, or nothing to hear more, and is given what arrives."""
    command = b"put 1024 0 120 %d\r\n%b\r\n" % (len(job), job)
    for _ in turns:
        reply = yield command
        while not reply.endswith(b"\r\n"):
            reply += yield b""
        _expect(reply.startswith(b"INSERTED ") and reply[9:-2].isdigit(), reply)


def _takes(turns, job):
    size, ending = b"%d" % len(job), job + b"\r\n"
    for _ in turns:
        reply = yield b"reserve\r\n"
        while (end := reply.find(b"\r\n")) < 0:
            reply += yield b""
        words = reply[:end].split()
        _expect(words[::2] == [b"RESERVED", size], reply)
        while len(reply) < end + 2 + len(ending):
            reply += yield b""
        _expect(reply[end + 2 :] == ending, reply)
        reply = yield b"delete %b\r\n" % words[1]
        while not reply.endswith(b"\r\n"):
            reply += yield b""
        _expect(reply == b"DELETED\r\n", reply)


def _send(link, data):
    while data:
        try:
            data = data[link.send(data) :]
        except BlockingIOError:  # only a job larger than the socket's buffer
            writable = select.poll()
            writable.register(link, select.POLLOUT)
            _expect(writable.poll(1000 * _PATIENCE), b"")


def _rate(port, script, count, clients, size):
    turns, job, poller, talks = iter(range(count)), b"x" * size, select.epoll(), {}
    for _ in range(min(clients, count)):
        link = socket.create_connection(("127.0.0.1", port))
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        link.setblocking(False)
        poller.register(link, select.EPOLLIN)
        talks[link.fileno()] = link, script(turns, job)
    began = time.monotonic()
    for link, talk in talks.values():
        _send(link, next(talk))
    while talks:
        for number, _ in poller.poll(_PATIENCE) or sys.exit("the server fell silent"):
            link, talk = talks[number]
            try:
                _send(link, talk.send(link.recv(1 << 16) or sys.exit("the server hung up")))
            except StopIteration:
                del talks[number]
                link.close()
    return count / (time.monotonic() - began)


port, kind, *numbers = sys.argv[1:]
print(_rate(int(port), {"put": _puts, "take": _takes}[kind], *map(int, numbers)))
