"""The Stellar rail, and the workers of each of its networks."""

import asyncio
import re
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial

from counterfoil_chassis.db.database import DATABASE_OUTAGES, Database
from counterfoil_chassis.http.client import open_client
from counterfoil_chassis.runtime.service import Parts
from counterfoil_chassis.runtime.worker import Worker
from counterfoil_contracts.payments import PaymentState, Received
from counterfoil_contracts.submission import PaymentSubmitted
from payment_verifier.domain.verdict import Transfer
from payment_verifier.rails.interface import (
    Admission,
    Deployment,
    PaymentSnapshot,
    Rail,
    Refused,
    checks_worker,
    watcher_worker,
)
from payment_verifier.rails.stellar.lookup import Lookup, terms_of
from payment_verifier.rails.stellar.refunds import StellarRefunds
from payment_verifier.rails.stellar.rules import admission, advice
from payment_verifier.rails.stellar.rules.matching import is_payer
from payment_verifier.rails.stellar.rules.poll_timer import PollTimer
from payment_verifier.rails.stellar.rules.resubmission import SendLimit
from payment_verifier.rails.stellar.settings import StellarSettings
from payment_verifier.rails.stellar.sources.endpoint import Clock
from payment_verifier.rails.stellar.sources.interface import is_hash
from payment_verifier.rails.stellar.sources.network import networks_of
from payment_verifier.rails.stellar.workers.account_reader import AccountReader
from payment_verifier.rails.stellar.workers.checker import Checker
from payment_verifier.rails.stellar.workers.destination_feeds import DestinationFeeds
from payment_verifier.rails.stellar.workers.follower import Follower
from payment_verifier.rails.stellar.workers.health_probe import HealthProbe
from payment_verifier.rails.stellar.workers.leader import Leadership
from payment_verifier.rails.stellar.workers.ledger_reader import LedgerReader
from payment_verifier.rails.stellar.workers.submitter import Submitter
from payment_verifier.rails.stellar.workers.watcher import Watcher

# While one checker waits for a slow server and another checks overdue payments, a third is free.
_CHECKERS = 3


@dataclass(frozen=True)
class StellarRail(StellarRefunds):
    advise = staticmethod(advice.advise)

    @staticmethod
    def references_in(text: str) -> list[str]:
        """Finds a hash in either letter case, even if a line break has split it."""
        joined = "".join(text.split())
        return re.findall(r"(?<![0-9a-f])[0-9a-f]{64}(?![0-9a-f])", f"{text} {joined}".lower())

    @staticmethod
    def may_pay(message: PaymentSubmitted, credit: Received) -> bool:
        return is_payer(terms_of(message).payer, credit.payer or "")

    def admit(self, message: PaymentSubmitted) -> Admission:
        terms = terms_of(message)
        passphrase = self._lookup(terms.network).network.passphrase
        return admission.admit(terms, passphrase, live=terms.network == "public")

    def merge(self, stored: PaymentSubmitted, repeat: PaymentSubmitted) -> PaymentSubmitted:
        terms = terms_of(stored)
        passphrase = self._lookup(terms.network).network.passphrase
        merged = admission.merge(terms, terms_of(repeat), passphrase)
        return stored.model_copy(update={"stellar": merged})

    async def look_up(self, payment: PaymentSnapshot, reference: str) -> Transfer:
        lookup = self._lookup(payment.network)
        if not is_hash(tx_hash := reference.strip().lower()):
            raise Refused("tx_hash", "must be 64 hexadecimal digits")
        source, landed = await lookup.look_up(tx_hash, everywhere=True)
        if landed is None:
            raise Refused("tx_hash", f"is not a transaction that {payment.network} shows")
        verdict = lookup.judge(source, landed, payment.message).verdict
        assert verdict
        if verdict.state is PaymentState.AWAITING_PROVIDER:
            raise Refused("tx_hash", "made a claimable balance, which pays only when it is claimed")
        if verdict.transfer is None or not landed.record.successful:
            code = verdict.result_code or "a code that we cannot read"
            raise Refused("tx_hash", f"failed with {code}, so it paid nothing")
        if landed.credits is None:
            raise Refused(
                "tx_hash", f"shows no money that could be accepted. {verdict.explanation}"
            )
        return verdict.transfer

    def _lookup(self, network: str) -> Lookup:
        if network not in self.lookups:
            served = ", ".join(self.lookups)
            raise Refused("stellar.network", f"is {network}, but this deployment verifies {served}")
        return self.lookups[network]


@asynccontextmanager
async def open_rail(
    settings: StellarSettings, db: Database, deployment: Deployment, clock: Clock = time.monotonic
) -> AsyncIterator[tuple[Rail, Parts]]:
    payments, rng = deployment.payments, deployment.rng
    limit = SendLimit(settings.stellar_submit_attempts, settings.stellar_submit_window_s)
    lookups, workers = {}, []
    async with AsyncExitStack() as stack:
        http = await stack.enter_async_context(open_client())
        for network in networks_of(settings, deployment.live, http, db, clock, rng):
            lookup = lookups[network.name] = Lookup(network, deployment.predates_after_s)
            leadership = Leadership(network, db, payments)
            stack.push_async_callback(_give_up_leadership, leadership)
            ledgers = LedgerReader(lookup, payments)
            following = f"follower:{network.name}"
            wake = partial(db.wake_here, following)
            follower = Follower(network, ledgers, payments, leadership, rng, wake)
            submitter = Submitter(network, payments, limit, deployment.submitting_paused)
            timer, accounts = PollTimer(), deployment.accounts
            new_reader = partial(AccountReader, lookup, accounts, payments, ledgers, timer)
            own = settings.own_accounts(network.name, live=deployment.live)
            watcher = Watcher(network, own, accounts, leadership, timer, new_reader)
            feeding = f"feeds:{network.name}"
            wake_feeds = partial(db.wake_here, feeding)
            feeds = DestinationFeeds(
                network, ledgers, timer, watcher.polled, follower.read_to, wake_feeds
            )
            checker = Checker(
                lookup, ledgers, follower, feeds, submitter, leadership, payments, rng
            )
            workers += [
                Worker(checks_worker(network.name), checker.step, _CHECKERS, interval_s=0.1),
                Worker(following, follower.step),
                Worker(feeding, feeds.step),
                Worker(watcher_worker(network.name), watcher.step),
                Worker(f"health/{network.name}", HealthProbe(network, db, payments).step),
            ]
        yield StellarRail(lookups), Parts(workers=workers)


async def _give_up_leadership(leadership: Leadership) -> None:
    """Saves the next replica a wait. If the database is away, the lease just runs out."""
    with suppress(*DATABASE_OUTAGES):
        await asyncio.wait_for(leadership.release(), 1)
