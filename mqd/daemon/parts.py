"""The queue as one object: its verbs, wired to one journal and one scheduler."""

from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Self

from mqd.clock import Clock
from mqd.config.settings import Config
from mqd.daemon.housekeeper import Housekeeper
from mqd.daemon.memory_trimmer import MemoryTrimmer
from mqd.feedback.bounce_guard import BounceGuard
from mqd.feedback.reports import Reports, check_providers
from mqd.feedback.suppression import Suppression
from mqd.feedback.webhooks import Webhooks
from mqd.intake.accept import Intake
from mqd.jobs.verbs import Jobs
from mqd.mail.senders import default_sender
from mqd.mail.signed_tokens import SignedTokens
from mqd.model.errors import Trouble
from mqd.scheduler.retry import Judge
from mqd.sending.actions import Actions
from mqd.sending.dispatch import Dispatcher
from mqd.sending.mail_cache import MailCache
from mqd.sending.relays import Relays, make_router
from mqd.sending.signer import Signer
from mqd.sending.stops import Stops
from mqd.sending.workers import Workers
from mqd.services.disk_guard import DiskGuard
from mqd.services.incidents import Incidents
from mqd.services.keyring import Keyring
from mqd.services.uploads import Uploads
from mqd.status.alerts import Alerts
from mqd.status.estimates import Estimates
from mqd.status.history import History
from mqd.status.progress import Progress
from mqd.status.records import Records
from mqd.status.stats import Stats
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
        tokens: SignedTokens,
    ) -> None:
        self.config = config
        self.clock = clock
        self.incidents = incidents
        mail_cache, signer = MailCache(default_sender(config), tokens), Signer(config.dkim, clock)
        self.disk_guard = DiskGuard(journal, config.storage, clock)
        self.suppression = Suppression(journal, self.disk_guard, clock)
        self.dispatcher = dispatcher = Dispatcher(
            journal,
            clock,
            Judge(config.retry),
            mail_cache,
            signer,
            make_router(config),
            self.suppression,
            incidents,
        )
        self.halts = Stops(journal, dispatcher.window, clock)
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
            self.disk_guard,
            clock,
            last_message,
        )
        self.records = Records(journal, dispatcher, self.estimates, clock)
        self.actions = Actions(
            journal, dispatcher.window, dispatcher.feed, self.halts, self.housekeeper, clock
        )
        self.history = History(journal, dispatcher, clock)
        self.bounce_guard = BounceGuard(journal, self.halts, config.bounces, clock)
        self.reports = Reports(journal, dispatcher, self.bounce_guard, clock)
        self.webhooks = Webhooks(journal, dispatcher.window, self.disk_guard, tokens, clock)
        self.jobs = Jobs(journal, self.disk_guard, config.jobs, clock)
        progress = Progress(journal, dispatcher, self.relays, self.jobs, clock)
        self.alerts = Alerts(self.webhooks, progress, self.disk_guard, journal, clock)
        self._rest = MemoryTrimmer(journal, clock)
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
            self.bounce_guard,
            self.jobs,
            self.disk_guard,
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
        tokens = SignedTokens(*await journal.writer.call(reports.seal_settings), dev=dev)
        queue = cls(config, journal, incidents, clock, last_message, tokens)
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
            "load mail": self.dispatcher.load_mail,
            **self.housekeeper.tasks(),
            **self.halts.tasks(),
            "free disk space": self.disk_guard.run,
            "keep the history of stats": self.history.run,
            "finish cancelling mail": self.actions.run,
            "load the suppressed addresses": self.suppression.load,
            "check a list's bounces": self.bounce_guard.run,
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
        self.dispatcher.mail_cache.default_sender = sender
        self.dispatcher.mail_cache.clear()
        self.config = self.intake.config = config
        self.jobs.holds.settings = config.jobs
        self.dispatcher.judge.policy = config.retry
        self.disk_guard.settings = self.housekeeper.settings = config.storage
        for state in self.relays.states.values():
            for source in state.sources:
                source.health.policy = config.retry
        self.housekeeper.tidy_soon()
        self._follow_outcomes(config)

    def _follow_outcomes(self, config: Config) -> None:
        self.dispatcher.return_path = config.bounces.return_path
        self.bounce_guard.settings = config.bounces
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
