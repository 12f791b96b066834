import pytest

from tests.console.browser import open_console
from tests.console.shop import open_shop
from tests.support.chromium import chromium


def pytest_itemcollected(item):
    """Together, the tests that drive a browser take longer than all of `make test` may."""
    if "browser" in item.fixturenames:
        item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="package")
async def shop(tmp_path_factory, kafka, postgres):
    async with open_shop(tmp_path_factory.mktemp("console"), kafka, postgres) as opened:
        yield opened


@pytest.fixture(scope="package")
async def browser():
    async with chromium() as launched:
        yield launched


@pytest.fixture(scope="package")
async def operator(browser, shop):
    async with open_console(browser, shop, "operator") as user:
        yield user


@pytest.fixture(scope="package")
async def colleague(browser, shop):
    """A second operator, in another browser."""
    async with open_console(browser, shop, "operator") as user:
        yield user


@pytest.fixture(scope="package")
async def support(browser, shop):
    async with open_console(browser, shop, "support") as user:
        yield user
