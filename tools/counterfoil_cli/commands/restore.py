"""`counterfoil restore`."""

import asyncio
import sys
from typing import Annotated

import typer
from aiokafka.errors import UnknownTopicOrPartitionError

from counterfoil_chassis.db.database import open_database
from counterfoil_chassis.kafka.clients import require_topic
from counterfoil_chassis.runtime.settings import KafkaSettings, SetupError, load
from counterfoil_cli import recovery
from counterfoil_cli.commands.migrate import migrate
from counterfoil_cli.services import database_url, explaining_setup_errors
from counterfoil_contracts.redaction import scrub
from counterfoil_contracts.topics import Topic
from payment_verifier.service import SERVICE as VERIFIER
from payment_verifier.store.restore import note_restore
from receipt_sender.service import SERVICE as RECEIPTS
from receipt_sender.store import restores

_QUESTION = """\
This treats the database as one that has lost commits. A receipt that it shows as waiting may have
been sent since, so it becomes a case unless Kafka says what happened to it.
Has the database been restored, or failed over to a standby that was behind?"""

_WHAT_IS_LEFT = """
The database is ready. What is left for you:
  1. Start the services, with their usual settings. They catch up by themselves.
  2. Have the checkout repeat, in their first order, the requests that it made in the last minutes
     before the loss, or while Kafka was unreachable.
  3. Work through counterfoil cases list. The cases name any address or payment to send again."""

app = typer.Typer()


@app.command()
def restore(
    reason: Annotated[str, typer.Option(help="Kept as evidence.")] = "Restored from a backup",
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
) -> None:
    """Bring a database that came from a backup up to date with what Kafka remembers.

    Stop every replica and put the backup in place first. It is safe to run again.
    See docs/how-to/backup.md.
    """
    with explaining_setup_errors():
        if not (yes or sys.stdin.isatty()):
            raise SetupError("Nothing was changed. There is no terminal to ask on, so pass --yes.")
        if not yes:
            typer.confirm(_QUESTION, abort=True)
        recovery.run("restore", _restore(load(KafkaSettings), scrub(reason)))
    typer.echo(_WHAT_IS_LEFT)


async def _restore(settings: KafkaSettings, reason: str) -> None:
    typer.echo("1/4 Checking that no replica is running")
    try:
        await require_topic(settings, Topic.PAYMENTS_CONFIRMED)
    except UnknownTopicOrPartitionError as error:
        raise SetupError(
            f"Nothing was changed, because {error.args[0]} does not exist. Check"
            " COUNTERFOIL_KAFKA_BOOTSTRAP and COUNTERFOIL_TOPIC_PREFIX. If Kafka was lost too, run"
            " counterfoil migrate first."
        ) from None
    groups = await recovery.idle_groups(settings)
    typer.echo("2/4 Migrating")
    await asyncio.to_thread(migrate)
    typer.echo("3/4 Making sure that no receipt is sent twice")
    async with open_database(database_url(RECEIPTS), RECEIPTS.name) as db, db.transaction() as tx:
        await restores.declare(tx, None, restores.SUBJECT, reason)
    typer.echo("4/4 Reading back what was published, and rewinding")
    async with open_database(database_url(VERIFIER), VERIFIER.name) as db:
        await note_restore(db)
    await recovery.relearn_and_rewind(settings, groups)
