"""The queue as one object: its verbs, wired to one journal and one scheduler."""

from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Self

from mqd.clock import Clock
from mqd.config import Config
from mqd.mail.seals import Seals
from mqd.model import Trouble
from mqd.queue.accept import Intake
from mqd.queue.actions import Actions
from mqd.queue.alerts import Alerts
from mqd.queue.brake import Brake
from mqd.queue.dispatch import Dispatcher
from mqd.queue.estimates import Estimates
from mqd.queue.halts import Halts
from mqd.queue.history import History
from mqd.queue.housekeeper import Housekeeper
from mqd.queue.incidents import Incidents
from mqd.queue.jobs.verbs import Jobs
from mqd.queue.keyring import Keyring
from mqd.queue.letters import Letters
from mqd.queue.progress import Progress
from mqd.queue.records import Records
from mqd.queue.relays import Relays, make_router
from mqd.queue.reports import Reports, check_providers
from mqd.queue.rest import Rest
from mqd.queue.room import Room
from mqd.queue.signer import Signer
from mqd.queue.stats import Stats
from mqd.queue.submission import default_sender
from mqd.queue.suppression import Suppression
from mqd.queue.uploads import Uploads
from mqd.queue.webhooks import Webhooks
from mqd.queue.workers import Workers
from mqd.scheduler.retry import Judge
from mqd.storage import reads, reports
from mqd.storage.journal import Journal


class Queue:
    def __init__(
        self,
        config: Config,
        journal: Journal,
        incidents: Incidents,
        clock: Clock,
        last_message: int,
        seals: Seals,
    ) -> None:
        self.config = config
        self.clock = clock
        self.incidents = incidents
        letters, signer = Letters(default_sender(config), seals), Signer(config.dkim, clock)
        self.room = Room(journal, config.storage, clock)
        self.suppression = Suppression(journal, self.room, clock)
        self.dispatcher = dispatcher = Dispatcher(
            journal,
            clock,
            Judge(config.retry),
            letters,
            signer,
            make_router(config),
            self.suppression,
            incidents,
        )
        self.halts = Halts(journal, dispatcher.window, clock)
        self.housekeeper = Housekeeper(journal, dispatcher.window, config.storage, clock)
        self.relays = Relays(journal, dispatcher, clock)
        self.workers = Workers(journal, dispatcher, self.relays, config.workers, clock)
        self.estimates = Estimates(journal, dispatcher, self.relays, clock)
        self.intake = Intake(
            config,
            journal,
            dispatcher,
            self.housekeeper,
            self.halts,
            self.estimates,
            self.room,
            clock,
            last_message,
        )
        self.records = Records(journal, dispatcher, self.estimates, clock)
        self.actions = Actions(
            journal, dispatcher.window, dispatcher.feed, self.halts, self.housekeeper, clock
        )
        self.history = History(journal, dispatcher, clock)
        self.brake = Brake(journal, self.halts, config.bounces, clock)
        self.reports = Reports(journal, dispatcher, self.brake, clock)
        self.webhooks = Webhooks(journal, dispatcher.window, self.room, seals, clock)
        self.jobs = Jobs(journal, self.room, config.jobs, clock)
        progress = Progress(journal, dispatcher, self.relays, self.jobs, clock)
        self.alerts = Alerts(self.webhooks, progress, self.room, journal, clock)
        self._rest = Rest(journal, clock)
        self.uploads = Uploads(config.limits)
        self.reporters: list[Callable[[], list[Trouble]]] = [self.reports.trouble, incidents.trouble]
        self.keys = Keyring(journal, clock)
        self._stats = Stats(
            journal,
            dispatcher,
            self.estimates,
            self.relays,
            progress,
            self.workers,
            self.webhooks,
            self.brake,
            self.jobs,
            self.room,
            self.reporters,
            clock,
        )

    @classmethod
    async def open(
        cls, config: Config, journal: Journal, incidents: Incidents, clock: Clock, *, dev: bool = False
    ) -> Self:
        """The journal's writer must be running."""
        last_message, last_ready_at, flows = await journal.read(reads.starting_point)
        clock.resume_from(last_ready_at)
        check_providers(config)
        seals = Seals(*await journal.writer.call(reports.seal_settings), dev=dev)
        queue = cls(config, journal, incidents, clock, last_message, seals)
        queue._follow_outcomes(config)
        await queue.keys.load(config.admin_key_file)
        await queue.halts.load()
        await queue.workers.load()
        await queue.jobs.load()
        await queue.relays.load(config)
        queue.dispatcher.window.changed(flows)
        queue.dispatcher.window.notify()
        return queue

    def chores(self) -> list[Coroutine[Any, Any, None]]:
        """What must run beside the verbs, until it is cancelled."""
        tasks: dict[str, Callable[[], Awaitable[None]]] = {
            "load mail": self.dispatcher.load_letters,
            **self.housekeeper.tasks(),
            **self.halts.tasks(),
            "free disk space": self.room.run,
            "keep the history of stats": self.history.run,
            "finish cancelling mail": self.actions.run,
            "load the suppressed addresses": self.suppression.load,
            "check a list's bounces": self.brake.run,
            "look for trouble to tell webhooks of": self.alerts.run,
            "give memory back": self._rest.run,
        }
        running = [self.incidents.keep_running(what, run) for what, run in tasks.items()]
        return [*running, self.jobs.run(self.incidents)]

    def reconfigure(self, config: Config) -> None:
        sender, router = default_sender(config), make_router(config)
        check_providers(config)
        self.dispatcher.signer = Signer(config.dkim, self.clock)
        self.relays.configure(config)
        self.dispatcher.reroute(router)
        self.workers.settings, self.uploads.limits = config.workers, config.limits
        self.dispatcher.letters.default_sender = sender
        self.dispatcher.letters.clear()
        self.config = self.intake.config = config
        self.jobs.holds.settings = config.jobs
        self.dispatcher.judge.policy = config.retry
        self.room.settings = self.housekeeper.settings = config.storage
        for channel in self.relays.channels.values():
            for outlet in channel.outlets:
                outlet.health.policy = config.retry
        self.housekeeper.tidy_soon()
        self._follow_outcomes(config)

    def _follow_outcomes(self, config: Config) -> None:
        self.dispatcher.return_path = config.bounces.return_path
        self.brake.settings = config.bounces
        self.reports.configure(config.providers)
        self.webhooks.configure(config.webhooks)
        self.alerts.reconfigured()

    def stop_waiting(self) -> None:
        """End the requests that wait for news, as the daemon is stopping."""
        self.records.stop_waiting()
        self.workers.close()
        self.jobs.stop_waiting()

    async def stats(self) -> dict[str, Any]:
        return await self._stats.gather()
