"""`troubled_sink PORT COUNT`: a relay without 8BITMIME that has trouble with four domains.

It prints a line with the time when it takes a mail for `reset...`, and when it has taken COUNT mails.
"""

import asyncio
import sys
import time

import uvloop

port, wanted = map(int, sys.argv[1:3])
taken = 0

_END = b"\r\n.\r\n"
_SLOW_FOR = 30
_REPLIES = {b"EHLO": b"250-sink\r\n250 PIPELINING\r\n", b"QUIT": b"221 bye\r\n"}
_REFUSALS = {
    b"throttled.example": b"450 4.7.1 rate limit exceeded for this domain\r\n",
    b"crowded.example": b"421 4.7.0 too many concurrent connections to destination\r\n",
}


class Session(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.unread, self.recipient = transport, b"", None
        self.in_data = self.is_stalled = False
        transport.write(b"220 sink\r\n")

    def data_received(self, data):
        data, start, replies = self.unread + data, 0, []
        while not self.is_stalled and (end := data.find(_END if self.in_data else b"\r\n", start)) >= 0:
            line, start = data[start:end], end + (len(_END) if self.in_data else 2)
            replies.append(reply := self.take() if self.in_data else self.command(line))
            if reply is None or reply.startswith(b"421"):
                self.transport.write(b"".join(filter(None, replies)))
                self.transport.close()
                return
        self.unread = data[max(start, len(data) - 4) if self.in_data else start :]
        self.transport.write(b"".join(replies))

    def command(self, line):
        verb = line[:4].upper()
        if verb == b"MAIL":
            self.recipient = None
        elif verb == b"RCPT":
            address = line.partition(b"<")[2].partition(b">")[0]
            if refusal := _REFUSALS.get(address.partition(b"@")[2]):
                return refusal
            self.recipient = address
            if address.endswith(b"@slow.example"):
                self.is_stalled = True
                asyncio.get_running_loop().call_later(_SLOW_FOR, self.go_on)
                return b""
        elif verb == b"DATA":
            self.in_data = self.recipient is not None
            return b"354 go on\r\n" if self.in_data else b"554 5.5.1 no valid recipients\r\n"
        return _REPLIES.get(verb, b"250 ok\r\n")

    def go_on(self):
        self.is_stalled = False
        if not self.transport.is_closing():
            self.transport.write(b"250 ok\r\n")
            self.data_received(b"")

    def take(self):
        global taken
        self.in_data = False
        if self.recipient.endswith(b"@dropping.example"):
            return None
        taken += 1
        if taken == wanted or self.recipient.startswith(b"reset"):
            print(time.monotonic(), flush=True)
        return b"250 taken\r\n"


async def main():
    server = await asyncio.get_running_loop().create_server(Session, "127.0.0.1", port)
    await server.serve_forever()


uvloop.run(main())
