"""Handles the methods that remote workers call. docs/workers.md describes their protocol."""

from mqd.model import protocol
from mqd.model.keys import Key, Scope
from mqd.sending.workers import Workers
from mqd.servers.http import requests
from mqd.servers.http.body import Upload
from mqd.servers.http.routes import Reply, Route
from mqd.services.keyring import Keyring


class WorkerMethods:
    def __init__(self, workers: Workers, keys: Keyring) -> None:
        self._workers = workers
        self._keys = keys
        worker = Scope.WORKER
        self.methods = {
            "worker.lease": Route("POST", worker, self._lease, "Lease mail", protocol.Ask, protocol.Granted),
            "worker.report": Route("POST", worker, self._report, "Report", protocol.Report, protocol.Noted),
            "worker.fetch": Route(
                "POST", worker, self._fetch, "Get pieces", protocol.Fetch, protocol.Fetched
            ),
        }

    async def _lease(self, key: Key, upload: Upload) -> Reply:
        asked = requests.from_json_field(await upload.read(), "request", protocol.Ask)

        def is_there() -> bool:
            return upload.is_connected and self._keys.is_active(key)

        return 200, await self._workers.lease(key, asked, is_there)

    async def _report(self, key: Key, upload: Upload) -> Reply:
        report = requests.from_json_field(await upload.read(), "request", protocol.Report)
        return 200, await self._workers.report(key, report)

    async def _fetch(self, key: Key, upload: Upload) -> Reply:
        asked = requests.from_json_field(await upload.read(), "request", protocol.Fetch)
        return 200, self._workers.fetch(key, asked)
