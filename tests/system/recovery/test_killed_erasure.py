"""`counterfoil erase` and the services, killed in the middle of an erasure."""

import asyncio
import subprocess

import pytest

from counterfoil_sandbox.replica import COMMAND, environment
from tests.support.waiting import eventually
from tests.system.erasure import test_erasure
from tests.system.erasure.test_erasure import ADDRESS, books, each_replica, planted, sql, trade

shop, shell = test_erasure.shop, test_erasure.shell


@pytest.mark.slow
@pytest.mark.timeout(300)
async def test_an_erasure_that_is_killed_partway_is_finished_by_running_it_again(shop, shell):
    await trade(shop, shell)
    kept, erase = await books(shop), ["erase", ADDRESS, "--reason", "Ticket 7", "--yes"]

    async with shop.database("verifier") as db, db.transaction():
        # These stop the verifier in the middle of her orders, and the command at its last request.
        await db.execute("LOCK verifier.dead_letters, receipts.tombstones IN EXCLUSIVE MODE")
        command = await asyncio.create_subprocess_exec(
            *COMMAND, *erase, env=environment(shell.settings), stdout=subprocess.DEVNULL
        )
        try:
            await eventually(lambda: sql(shop, "SELECT 1 FROM tombstones WHERE NOT pending"), 30)
            assert command.returncode is None
        finally:
            command.kill()
            await command.wait()
        await each_replica(shop, "kill")
    left = await planted(shop)
    assert {"verifier.payments", "receipts.recipients"} <= left.keys()
    assert "ingest.events" not in left

    await each_replica(shop, "start")
    done = await shell.run(*erase)
    assert "Erased in all three services" in " ".join(done.output.split())
    assert (await planted(shop), await books(shop)) == ({}, kept)
