import pytest

from tests.conftest import fresh_database
from tests.support.clock import set_clock
from tests.verifier.core.rig import open_rig
from tests.verifier.core.scripted import SCRIPTED
from tests.verifier.core.shop import Shop

_TABLES = "orders payments claims credits checks refusals deliveries source_health search_terms"
_ACCOUNT_TABLES = (
    "watched_accounts account_entries claimable_balances account_balances account_gaps"
)
_REQUEST_TABLES = "requests request_queue shop_assets"
_TOTAL_TABLES = "hourly_totals changed_hours"
_REFUND_TABLES = "refunds refund_parts refund_warnings"
_CHASSIS_TABLES = "outbox evidence cases dead_letters tombstones"


@pytest.fixture(scope="session")
def shared_database_url(postgres):
    with fresh_database(postgres) as url:
        yield url


@pytest.fixture(scope="session")
async def shared_rig(shared_database_url):
    async with open_rig(shared_database_url, SCRIPTED, fulfilment_acknowledges=True) as rig:
        yield rig


@pytest.fixture
async def rig(shared_rig):
    """An empty verifier whose clock stands at the epoch. Emptying is quicker than migrating."""
    await empty(shared_rig)
    return shared_rig


@pytest.fixture
def shop(rig):
    return Shop(rig)


async def empty(rig):
    async with rig.db.transaction() as tx:
        await tx.execute("SET LOCAL session_replication_role = replica")
        groups = _TABLES, _ACCOUNT_TABLES, _REQUEST_TABLES, _REFUND_TABLES, _CHASSIS_TABLES
        tables = " ".join([*groups, _TOTAL_TABLES]).split()
        await tx.execute("; ".join(f"DELETE FROM {table}" for table in tables))
    await set_clock(rig.db, 0)
