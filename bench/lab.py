"""The Kafka and the PostgreSQL that all of a row's contestants use."""

import shutil
import tempfile
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aiokafka.errors import GroupCoordinatorNotAvailableError

from bench.meter import Meter
from counterfoil_chassis.kafka.clients import open_admin
from counterfoil_chassis.kafka.consumer import group_id
from counterfoil_chassis.runtime.settings import KafkaSettings
from counterfoil_contracts.topics import Topic
from counterfoil_sandbox.client import Client, eventually
from counterfoil_sandbox.kafka import Kafka
from counterfoil_sandbox.postgres import Postgres
from counterfoil_sandbox.process import Server
from counterfoil_sandbox.stack import ONE_OF_EACH, Stack

ROOT = Path(__file__).parent.parent
# The sandbox changes these for quick tests. An empty value restores the product's default.
_DEFAULTS = {
    "STELLAR_ACCOUNTS": "",
    "KAFKA_SESSION_TIMEOUT_S": "",
    "TOPIC_PARTITIONS": "",
    "STRIPE_TIMEOUT_S": "",
}
# What docs/reference/infrastructure.md advises for a long history. The baselines have it too.
_POSTGRES = {"shared_buffers": "2GB", "min_wal_size": "2GB", "max_wal_size": "4GB"}


class WrongResult(Exception):
    """A contestant's output is not what its input called for, so its time counts for nothing."""


def require_equal(what: str, found: Any, expected: Any) -> None:
    if found == expected:
        return
    if isinstance(found, dict):
        wrong = [key for key in found.keys() | expected if found.get(key) != expected.get(key)]
        what = f"{what}, {len(wrong)} differ, such as {wrong[0]}"
        found, expected = found.get(wrong[0]), expected.get(wrong[0])
    raise WrongResult(f"{what}: found {found!r}, expected {expected!r}")


@dataclass(frozen=True)
class Lab:
    directory: Path
    kafka: Kafka
    postgres: Postgres
    runs: int
    scale: float

    def sized(self, count: int) -> int:
        return max(round(count * self.scale), 1)

    def scratch(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.directory))

    def meter(self, **servers: Server) -> Meter:
        return Meter({**servers, "postgres": self.postgres, "kafka": self.kafka})

    def kafka_settings(self, client: Client) -> KafkaSettings:
        bootstrap, prefix = self.kafka.bootstrap, client.endpoints["topic_prefix"]
        return KafkaSettings(_env_file=None, kafka_bootstrap=bootstrap, topic_prefix=prefix)

    async def replicas_share(self, client: Client, service: str, topic: Topic, count: int) -> None:
        settings = self.kafka_settings(client)
        await group_is_stable(settings, group_id(settings, service, topic), count)

    @asynccontextmanager
    async def stack(
        self,
        *services: str,
        replicas: int = 1,
        horizon_url: str | None = None,
        stellar_arguments: Sequence[str] = (),
        **settings: str,
    ) -> AsyncIterator[tuple[Stack, Client]]:
        """The named services, on a new database and new topics."""
        with Stack(
            self.scratch(),
            replicas={service: replicas * (service in services) for service in ONE_OF_EACH},
            settings=_DEFAULTS | settings,
            kafka=self.kafka.bootstrap,
            postgres=self.postgres.url,
            horizon_url=horizon_url,
            ledger_seconds=0,
            stellar_arguments=stellar_arguments,
        ) as stack:
            async with stack.client() as client:
                yield stack, client
        shutil.rmtree(stack.directory)  # After a failure it stays, for its logs.


def replicas_of(stack: Stack, service: str) -> dict[str, Server]:
    """By the names under which their CPU is shown."""
    found = stack.replicas[service]
    names = [service] if len(found) == 1 else [f"{service}-{n + 1}" for n in range(len(found))]
    return dict(zip(names, found, strict=True))


async def group_is_stable(settings: KafkaSettings, group: str, members: int) -> None:
    """Waits until each member has its partitions, so that no rebalance is timed."""

    async def settled() -> bool:
        try:
            [reply] = await admin.describe_consumer_groups([group])
        except GroupCoordinatorNotAvailableError:
            return False  # A new broker has yet to create its offsets topic.
        _, _, state, _, _, joined, *_ = reply.groups[0]
        return state == "Stable" and len(joined) == members

    async with open_admin(settings) as admin:
        await eventually(settled, what=f"the consumer group {group}")


@contextmanager
def open_lab(directory: Path, runs: int, scale: float) -> Iterator[Lab]:
    kafka = Kafka(directory / "kafka")
    try:
        kafka.launch()
        with Postgres(directory / "postgres", settings=_POSTGRES) as postgres:
            kafka.wait_until_ready()
            yield Lab(directory, kafka, postgres, runs, scale)
    finally:
        kafka.kill()  # A clean shutdown would spend seconds saving topics that nobody will read.
