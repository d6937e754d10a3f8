"""The controller's process: campaigns for the Lease, and runs the loop for each term that it wins."""

from functools import partial
from typing import NoReturn

from haulout.api import names
from haulout.controller.loop import Loop
from haulout.controller.metrics import Metrics
from haulout.integrations import INTEGRATIONS
from haulout.kube.client import Client
from haulout.kube.contact import Contact
from haulout.kube.election import Election
from haulout.plan.core.snapshot import Settings
from haulout.plan.model.member import Memo
from haulout.plan.reconcile import plan
from haulout.runtime.applier import Applier
from haulout.runtime.clock import utc_now
from haulout.runtime.fetches import Resolves


class Controller:
    def __init__(self, client: Client, settings: Settings, resolver: Resolves) -> None:
        self._settings = settings
        self._resolver = resolver
        self._contact = Contact(utc_now)
        self.election = Election(client, names.LEADER_LEASE, settings.namespace, self._contact)
        self.metrics = Metrics(client.calls, utc_now)
        self._api = client.fenced(self.election.fence)

    async def run(self) -> NoReturn:
        """Until cancelled, when it hands the Lease over."""
        await self.election.run(self._lead)

    async def _lead(self) -> NoReturn:
        """Only the memory of an outage outlives a term: another leader may have written since the last."""
        applier = Applier(self._api, self._settings, resolver=self._resolver, contact=self._contact)
        self.metrics.lead(True)
        try:
            await Loop(
                self._api, applier, partial(plan, memo=Memo(), integrations=INTEGRATIONS), self.metrics
            ).run()
        finally:
            self.metrics.lead(False)
