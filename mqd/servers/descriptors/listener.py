"""Accepts a server's connections, one at a time and only when the budget allows it.

uvloop's own server accepts every waiting connection before Python hears of the first, which can use up all
descriptors in one burst. Here a client that does not fit yet waits in the kernel's backlog, where it costs
mqd nothing. If no place comes free in about two seconds, it is told to try again later.
"""

import asyncio
import errno
import logging
import select
import socket
import ssl
from collections.abc import Callable
from contextlib import ExitStack, suppress

from mqd.config.units import Listen
from mqd.servers.descriptors.budget import IDLE_AFTER, DescriptorBudget, Share, Slot
from mqd.shortage import is_shortage

log = logging.getLogger(__name__)

TLS_SIZE = 64 << 10  # bytes of memory for each connection

_BACKLOG = 1024
_CROWD = 64  # connections
_RECEIVE_BUFFER = 64 << 10  # Linux doubles this, which gives the size that a socket starts with
_AT_ONCE = 16  # connections, before other work has a turn
_RETRY_AFTER = 0.02  # seconds
_LONGEST_WAIT = 2 * IDLE_AFTER  # by then, every connection has either been active or become idle


def bind(address: Listen) -> list[socket.socket]:
    """Bind to each of the host's addresses, as `localhost` has one for IPv4 and one for IPv6."""
    found = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
    bound, missing = [], OSError(errno.EADDRNOTAVAIL, "no address")
    with ExitStack() as on_failure:
        for family, _, _, _, where in dict.fromkeys(found):
            try:
                bound.append(on_failure.enter_context(socket.create_server(where, family=family)))
            except OSError as error:
                if error.errno not in (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL):
                    raise
                missing = error  # IPv6 may be switched off
        if not bound:
            raise missing
        on_failure.pop_all()
    return bound


class Listener:
    def __init__(
        self,
        sockets: list[socket.socket],
        budget: DescriptorBudget,
        share: Share,
        make_protocol: Callable[[Slot], asyncio.Protocol],
        refusal: bytes,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        """`refusal` says "try again later" in the server's protocol. Over TLS, the client is only closed."""
        self._sockets = sockets
        self._budget = budget
        self._share = share
        self._make_protocol = make_protocol
        self._refusal = b"" if tls else refusal
        self._tls = tls
        self._loop = asyncio.get_running_loop()
        self._opening: set[asyncio.Task[None]] = set()
        self._retry: asyncio.TimerHandle | None = None
        self._full_since: int | None = None
        for listening in sockets:
            listening.setblocking(False)
            listening.listen(_BACKLOG)
        self._resume()

    def close(self) -> None:
        """Stop listening, and end unfinished handshakes. The server closes its own connections."""
        if self._retry:
            self._retry.cancel()
        while self._sockets:
            self._loop.remove_reader((listening := self._sockets.pop()).fileno())
            listening.close()
        for task in self._opening:
            task.cancel()

    def _resume(self) -> None:
        for listening in self._sockets:
            waiting = select.poll()
            waiting.register(listening, select.POLLIN)
            self._loop.add_reader(listening.fileno(), self._accept_some, listening, waiting)

    def _pause(self) -> None:
        for listening in self._sockets:
            self._loop.remove_reader(listening.fileno())
        self._retry = self._loop.call_later(_RETRY_AFTER, self._resume)

    def _accept_some(self, listening: socket.socket, waiting: "select.poll") -> None:
        for _ in range(_AT_ONCE):
            try:
                if not self._accept(listening):
                    self._pause()
                    return
            except (BlockingIOError, ConnectionError):
                return  # the client has gone again
            except (OSError, MemoryError) as error:
                # The whole system can run short, whatever the budget says. Without a pause this would spin.
                if is_shortage(error):
                    log.warning("cannot accept a connection: %s", error)
                self._pause()
                return
            # Asking first matters: no idle connection may be closed for a client that is not there.
            if not waiting.poll(0):
                return

    def _accept(self, listening: socket.socket) -> bool:
        """Take or refuse the next client. Return False if it must wait."""
        now = self._budget.clock.now()
        has_waited = self._full_since is not None and now - self._full_since >= _LONGEST_WAIT
        if self._budget.admit(self._share, has_waited=has_waited):
            self._full_since = None
            self._start(_ClientSocket(listening))
        elif has_waited:
            self._refuse(listening.accept()[0])
        else:
            self._full_since = self._full_since or now
            return False
        return True

    def _refuse(self, client: socket.socket) -> None:
        self._budget.note_turned_away(self._share)
        with client, suppress(OSError):
            client.send(self._refusal, socket.MSG_DONTWAIT)
            client.shutdown(socket.SHUT_WR)
            client.recv(1 << 16, socket.MSG_DONTWAIT)  # closing with unread data would reset the connection

    def _start(self, client: "_ClientSocket") -> None:
        async def open_transport() -> None:
            with suppress(OSError):  # a failed handshake is the client's business
                client.transport, _ = await self._loop.connect_accepted_socket(
                    lambda: self._make_protocol(slot), client, ssl=self._tls
                )

        def opened(task: asyncio.Task[None]) -> None:
            self._opening.discard(task)
            client.opening = None
            if client.transport is None:
                client.abort()
                client.close()  # this waits for the transport, if one has taken the socket

        slot = client.slot = Slot(self._share, client.abort)
        if self._tls:
            slot.add_fixed(TLS_SIZE)
        if len(self._share) > _CROWD:
            # The kernel would let each buffer grow to megabytes, and the loop reads all of them in one turn.
            with suppress(OSError):
                client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _RECEIVE_BUFFER)
        task = client.opening = self._loop.create_task(open_transport())
        task.add_done_callback(opened)
        self._opening.add(task)


class _ClientSocket(socket.socket):
    """A socket that frees its slot at the moment that its descriptor is given up.

    A protocol's `connection_lost` would not do: it is never called after a failed handshake.
    """

    slot: Slot | None = None
    opening: asyncio.Task[None] | None = None
    transport: asyncio.Transport | None = None

    def __init__(self, listening: socket.socket) -> None:
        plain, _ = listening.accept()
        super().__init__(plain.family, socket.SOCK_STREAM, 0, plain.detach())
        self.setblocking(False)

    def abort(self) -> None:
        # A transport that is closing ignores `abort`, and would wait for a client that does not read.
        with suppress(OSError):
            self.shutdown(socket.SHUT_RDWR)
        if self.transport:
            self.transport.abort()
        elif self.opening:
            self.opening.cancel()

    def close(self) -> None:
        super().close()
        if self.fileno() < 0:
            self._release()

    def detach(self) -> int:
        """uvloop calls this when it closes the descriptor itself."""
        self._release()
        return super().detach()

    def _release(self) -> None:
        if self.slot:
            self.slot.release()
        self.slot = self.transport = None
