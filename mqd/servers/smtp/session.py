"""One SMTP client's connection. aiosmtpd runs the dialogue, STARTTLS and AUTH.

mqd replaces aiosmtpd's MAIL, RCPT and DATA, because they refuse the long lines and bare LFs that real clients
send. A mail gets its 250 only after it has been committed.

This is the only module that uses private members of aiosmtpd, and tests/test_libraries.py checks each:

- `__dir__` spares aiosmtpd a search of every attribute for each connection. Without it, a client that
  reconnects for each mail costs 13% more CPU time. It also hides VRFY and EXPN.
- `push` looks into `_reader._buffer`, to answer a pipelined envelope in one write. Without that, a mail costs
  6% more CPU time with one recipient, and 21% more with ten.
- `_reset_timeout`, `_timeout_cb`, `_timeout_handle` and `_timeout_duration` are the idle timer. aiosmtpd has
  no public way to report activity, to allow more time after a login, or to say 421 before it closes.
- `_set_rset_state` is the one place that RSET, HELO and STARTTLS all pass, and each must forget the envelope.
- `_auth_require_tls` is set for each connection, because a client on this machine may log in without TLS.
- `_reader`, `_writer` and `_original_transport` are the streams, which DATA and hanging up need.
"""

import asyncio
import ipaddress
import logging
import socket
import ssl
from contextlib import closing
from typing import cast

from aiosmtpd.smtp import SMTP, AuthResult, LoginPassword, TLSSetupException

from mqd.intake.loops import Loop
from mqd.intake.raw import RawMail
from mqd.model.errors import Invalid, Refusal, TooLarge, Unavailable
from mqd.model.records import LIST_ABOVE
from mqd.model.times import SECOND
from mqd.servers.backend import Backend
from mqd.servers.descriptors.budget import Slot
from mqd.servers.descriptors.listener import TLS_SIZE
from mqd.servers.smtp import data
from mqd.servers.smtp.envelope import Envelope
from mqd.servers.spool import Spool, SpoolSpace
from mqd.services.memory_budget import RAW_MAIL_COPIES, SMALL
from mqd.shortage import is_shortage
from mqd.text import readable

log = logging.getLogger(__name__)
logging.getLogger("mail.log").setLevel(logging.CRITICAL)  # it quotes clients, a line for each command

_IDLE_TIMEOUT = 300  # RFC 5321 section 4.5.3.2.7
_LINGER = 30  # seconds for an idle client to read its 421, before the connection is aborted
_MOST_LOGINS = 3
_MOST_HELD_REPLIES = 100
_RECIPIENT_SIZE = 100  # bytes of memory, for each one in an envelope
_HOSTNAME = socket.gethostname()


class Session(SMTP):
    line_length_limit = SMALL  # of one read; a command is bounded by `command_size_limit`
    command_size_limit = 2048

    def __init__(
        self,
        backend: Backend,
        spools: SpoolSpace,
        sessions: set["Session"],
        slot: Slot,
        starttls: ssl.SSLContext | None,
        keyless: bool,
    ) -> None:
        super().__init__(
            None,
            enable_SMTPUTF8=True,
            hostname=_HOSTNAME,
            ident="ESMTP mqd",
            tls_context=starttls,
            timeout=backend.config.limits.client_timeout / SECOND,
            authenticator=self._log_in,
            loop=asyncio.get_running_loop(),
        )
        self._accepting = False
        self._last_reply: str | None = None
        self._held_replies: list[bytes] = []
        self._backend = backend
        self._spools = spools
        self._spool: Spool | None = None  # of the mail that is arriving, or is being stored
        self._sessions = sessions
        self._keyless = keyless
        self._envelope = Envelope(backend, keyless)
        self._failed_logins = 0
        self._has_lost_data = False
        self._slot = slot
        slot.is_busy = lambda: self._accepting

    def __dir__(self) -> list[str]:
        # aiosmtpd finds its commands by looking at every attribute, anew for each connection.
        return _HOOKS

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        """Work out who the client is. aiosmtpd calls this again after STARTTLS."""
        self._sessions.add(self)
        peer = ipaddress.ip_address(
            (transport.get_extra_info("peername") or ["0.0.0.0"])[0].partition("%")[0]
        )
        peer = getattr(peer, "ipv4_mapped", None) or peer
        envelope, settings = self._envelope, self._backend.config.smtp
        envelope.secret = None
        envelope.secure = transport.get_extra_info("ssl_object") is not None
        envelope.trusted = self._keyless or bool(
            settings and any(peer in network.addresses for network in settings.trusted)
        )
        self._auth_require_tls = envelope.login_needs_tls = not (envelope.secure or peer.is_loopback)
        if envelope.secure and self.tls_context:  # after STARTTLS; the listener counts implicit TLS
            self._slot.add_fixed(TLS_SIZE)
        super().connection_made(transport)
        self._slot.buffered = self._buffered

    def connection_lost(self, error: Exception | None) -> None:
        self._sessions.discard(self)
        super().connection_lost(error)
        # aiosmtpd's objects are a reference cycle, which the garbage collector frees only much later.
        self._reader._buffer.clear()  # type: ignore[attr-defined]
        self._envelope.mail = None

    def data_received(self, data: bytes) -> None:
        if self._has_lost_data:  # TLS may deliver more while it closes, which would leave a gap in a mail
            return
        self._slot.received(len(data))
        self._slot.share.memory.grew(len(data))
        try:
            super().data_received(data)
        except MemoryError as error:
            self._hang_up_for_memory(error)

    def eof_received(self) -> bool | None:
        """Still answer a client that has only stopped writing.

        Otherwise it would send its queued mail again.
        """
        if self._accepting and not self._envelope.secure:
            self.hang_up("221 2.0.0 Bye")
            return True
        super().eof_received()
        return False  # aiosmtpd leaves closing to the session's task, which may not have started yet

    def hang_up(self, reply: str) -> None:
        """Send a last reply and close. If a mail is being stored, that mail is answered first."""
        if self._accepting:
            self._last_reply = reply
        elif self._original_transport and not self._envelope.secure and self.transport:
            # In mid-handshake, nothing else would tell this session.
            cast("asyncio.Transport", self._original_transport).abort()
            self.connection_lost(None)
        elif self.transport and not self.transport.is_closing():
            self._writer.write(b"".join([*self._held_replies, f"{reply}\r\n".encode()]))
            self.transport.close()

    @property
    def is_busy(self) -> bool:
        return self._accepting

    async def push(self, status: str | bytes) -> None:
        """Send a reply. The replies to a pipelined envelope go out together (RFC 2920 section 3.2)."""
        if self._writer.transport.is_closing():
            raise asyncio.CancelledError  # or each command that is still buffered would be run and logged
        if isinstance(status, str) and status.startswith("500"):
            status = readable(status)[:500]  # aiosmtpd quotes an unknown command, whatever it holds
        self._held_replies.append((status if isinstance(status, bytes) else status.encode()) + b"\r\n")
        if self._envelope_continues() and len(self._held_replies) < _MOST_HELD_REPLIES:
            return
        self._writer.write(b"".join(self._held_replies))
        self._held_replies.clear()
        if self._writer.transport.get_write_buffer_size():
            await self._writer.drain()

    def _buffered(self) -> int:
        size = len(self._reader._buffer)  # type: ignore[attr-defined]
        size += self._writer.transport.get_write_buffer_size()
        size += self._spool.uncounted if self._spool else 0
        return size + (_RECIPIENT_SIZE * len(self._envelope.mail.recipients) if self._envelope.mail else 0)

    def _envelope_continues(self) -> bool:
        """Say whether a whole RCPT or DATA command has already arrived, so that another reply will follow."""
        unread = self._reader._buffer  # type: ignore[attr-defined]
        return bool(self._envelope.mail and unread[:4].upper() in (b"RCPT", b"DATA") and b"\n" in unread)

    async def handle_exception(self, error: Exception) -> str:
        if is_shortage(error):
            self._backend.incidents.note("handle an SMTP command", error)
            return "452 4.3.1 mqd is short of resources; try again shortly"
        if not isinstance(error, TLSSetupException | OSError | asyncio.IncompleteReadError):
            log.error("an SMTP command failed", exc_info=error)
        return "451 4.3.0 mqd failed on this command; its log says why"

    async def smtp_EHLO(self, hostname: str) -> None:
        if not (hostname and self.session):
            await self.push("501 5.5.4 Syntax: EHLO hostname")
            return
        self._set_rset_state()
        self.session.host_name, self.session.extended_smtp = hostname, True
        offers = [
            _HOSTNAME,
            "PIPELINING",
            f"SIZE {self._backend.config.limits.message_size}",
            "8BITMIME",
            "SMTPUTF8",
        ]
        offers += ["STARTTLS"] if self.tls_context and not self._envelope.secure else []
        offers += [] if self._auth_require_tls else ["AUTH PLAIN LOGIN"]
        await self.push("".join(f"250-{offer}\r\n" for offer in offers) + "250 ENHANCEDSTATUSCODES")

    async def smtp_MAIL(self, arg: str | None) -> None:
        greeted = self.session and self.session.host_name
        reply = self._envelope.begin(arg or "") if greeted else "503 5.5.1 Say EHLO first"
        if self._envelope.has_had_key:
            self._allow_long_idling()
        await self.push(reply)

    async def smtp_RCPT(self, arg: str | None) -> None:
        await self.push(self._envelope.add_recipient(arg or ""))

    async def smtp_DATA(self, arg: str) -> None:
        mail, return_paths = self._envelope.mail, self._envelope.return_paths
        if mail is None or not (mail.recipients or return_paths):
            await self.push(
                "503 5.5.1 Name a sender and a recipient first"
                if mail is None
                else "554 5.5.1 No valid recipients"
            )
            return
        self._envelope.mail = None
        await self.push("354 End data with <CR><LF>.<CR><LF>")
        key = self._envelope.key()
        spool = self._spool = Spool(self._spools, key.id if key else "public")
        try:
            await self._receive(spool)
            self._accepting = True
            storing = self._store(spool, mail, return_paths)
            # A client that leaves has its task cancelled. That must not leave a list half stored, or end
            # a claim on memory that a thread is still using.
            is_long = spool.size > SMALL or len(mail.recipients) > LIST_ABOVE
            reply = await (asyncio.shield(storing) if is_long else storing)
        except Refusal as refusal:
            reply = _refuse(refusal)
        finally:
            self._accepting = False
            self._slot.touch()
            self._spool = None
        await self.push(reply)
        if self._last_reply:
            self.hang_up(self._last_reply)

    async def _receive(self, spool: Spool) -> None:
        try:
            # Put back the CRLF that ended the DATA command, which may be the start of CRLF.CRLF.
            self._reader._buffer[:0] = b"\r\n"  # type: ignore[attr-defined]
            limit = self._backend.config.limits.message_size
            await data.receive(self._reader, limit, spool, self._reset_timeout)
        except BaseException as error:
            spool.close()
            if not isinstance(error, MemoryError):
                raise
            self._hang_up_for_memory(error)
            raise asyncio.CancelledError from None

    def _hang_up_for_memory(self, error: MemoryError) -> None:
        """The session cannot go on: part of a mail may be unread, and must not be taken for commands."""
        self._has_lost_data = True
        self._backend.incidents.note("read a mail over SMTP", error)
        self.hang_up("421 4.3.1 mqd is short of memory; try again shortly")

    async def _store(self, spool: Spool, mail: RawMail, return_paths: list[str]) -> str:
        if spool.size <= SMALL:
            return await self._accept(spool, mail, return_paths)
        with closing(spool), await self._backend.memory.claim(spool.owner, RAW_MAIL_COPIES * spool.size):
            if self not in self._sessions:
                raise Unavailable("the client has left, and so will send this mail again")
            return await self._accept(spool, mail, return_paths)

    async def _accept(self, spool: Spool, mail: RawMail, return_paths: list[str]) -> str:
        mail.data = await data.read(spool)
        if return_paths:
            await self._backend.reports.take_mail(mail.data, "smtp", return_paths)
        if not mail.recipients:
            return "250 2.0.0 Ok"
        if (key := self._envelope.key()) is None:
            raise Invalid("this API key has been revoked")
        return f"250 Ok: queued as {(await self._backend.intake.accept_raw(key, mail)).id}"

    async def smtp_POST(self, arg: str) -> None:
        """A web page can make a browser post commands to a port that trusts this machine."""
        self.hang_up("421 4.7.0 This port speaks SMTP, not HTTP")
        raise asyncio.CancelledError

    smtp_GET = smtp_PUT = smtp_OPTIONS = smtp_POST

    def _allow_long_idling(self) -> None:
        """Give a client that has shown a key the time that the RFC asks for, and not `client_timeout`."""
        if self._timeout_duration != _IDLE_TIMEOUT:
            self._timeout_duration = _IDLE_TIMEOUT
            self._reset_timeout()

    def _reset_timeout(self, duration: float | None = None) -> None:
        """aiosmtpd calls this before each command that it knows."""
        self._slot.touch()
        super()._reset_timeout(duration)

    def _timeout_cb(self) -> None:
        # aiosmtpd cancels this handle when the connection is lost.
        self._timeout_handle = self.loop.call_later(_LINGER, self._writer.transport.abort)
        self.hang_up("421 4.4.2 Idle for too long")

    def _set_rset_state(self) -> None:
        super()._set_rset_state()  # type: ignore[no-untyped-call]
        self._envelope.mail = None

    def _log_in(
        self, server: SMTP, session: object, envelope: object, mechanism: str, login: LoginPassword
    ) -> AuthResult:
        self._envelope.secret = login.password.decode(errors="replace").strip()
        if self._keyless or self._envelope.key():
            self._allow_long_idling()
            return AuthResult(success=True)
        self._envelope.secret, self._failed_logins = None, self._failed_logins + 1
        refusal = "535 5.7.8 The password must be an mqd API key that may send"
        if self._failed_logins < _MOST_LOGINS:
            return AuthResult(success=False, handled=False, message=refusal)
        self.hang_up(refusal)
        raise asyncio.CancelledError


_HOOKS = [
    name
    for name in dir(Session)
    if name.startswith(("smtp_", "auth_")) and name not in ("smtp_VRFY", "smtp_EXPN")
]


def _refuse(refusal: Refusal) -> str:
    codes = {Unavailable: "452 4.3.1", TooLarge: "552 5.3.4", Loop: "554 5.4.6"}
    return f"{codes.get(type(refusal), '554 5.6.0')} {readable(str(refusal))}"
