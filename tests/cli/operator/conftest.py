import pytest

from tests.cli.operator.shell import Shell
from tests.console.shop import open_shop


@pytest.fixture(scope="package")
async def shop(tmp_path_factory, kafka, postgres):
    directory = tmp_path_factory.mktemp("commands")
    async with open_shop(directory, kafka, postgres, replicas={"console": 0}) as opened:
        yield opened


@pytest.fixture
def shell(shop, tmp_path, monkeypatch):
    """It runs in an empty directory."""
    monkeypatch.chdir(tmp_path)
    return Shell.at(shop.stack.endpoints)
