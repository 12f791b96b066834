"""Lookups, and which deployment a command talks to."""

import json
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from counterfoil_operator import queues
from tests.cli.operator.shell import Shell
from tests.console import troubles


@pytest.fixture(scope="module")
async def sale(shop):
    sold = await shop.sell("42")
    await shop.receipt("42", "recipient_accepted")
    return sold


@pytest.fixture
def deaf_url():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{deaf.getsockname()[1]}"


async def test_an_order_is_found_by_whatever_was_pasted(shop, shell, sale):
    message_id = (await shop.client.receipts("pay-42"))[0]["attempts"][0]["provider_message_id"]
    for term in ("order-42", " pay-42\n", "cus-42", sale.envelope.hash.upper(), message_id):
        found = await shell.one("show", term)
        assert (found["order_id"], found["paid"]) == ("order-42", True)
    page = (await shell.run("show order-42")).stdout
    assert [line.split(maxsplit=1) for line in page.splitlines()[2:4]] == [
        ["Payment", "Paid"],
        ["Receipt", "Reached their server"],
    ]
    assert "12.50 USDC" in page
    assert "buyer.42@buyer.example" in page
    assert "Nothing matches" in (await shell.run("show order-43", exits=1)).stderr


async def test_a_customer_with_several_orders_gets_a_list(shop, shell):
    for name in ("one", "two"):
        await shop.sell(name, lands=False, customer_id="cus-loyal")
    lines = (await shell.run("show cus-loyal")).stdout.splitlines()
    assert [line.split()[0] for line in lines] == ["Order", "order-two", "order-one"]
    assert len(await shell.objects("show cus-loyal")) == 2


async def test_the_timeline_names_each_payment_once_there_are_several(shop, shell):
    await shop.sell("first", lands=False, order_id="order-retried")
    assert "pay-first: " not in (await shell.run("show order-retried")).stdout
    await shop.sell("second", lands=False, order_id="order-retried")
    page = (await shell.run("show order-retried")).stdout
    for name in ("first", "second"):
        assert f"pay-{name}: The checkout reported the payment." in page


async def test_an_order_whose_id_is_also_a_customers_is_shown_in_full(shop, shell):
    await shop.sell("numbered", lands=False, order_id="1007")
    await shop.sell("theirs", lands=False, customer_id="1007")
    whole, others = (await shell.run("show 1007")).stdout.split("Other orders that match")
    assert "Payment pay-numbered" in whole
    assert "order-theirs" in others


async def test_an_asset_of_another_issuer_does_not_pass_for_the_one_ordered(shop, shell):
    await troubles.mismatch(shop, "alike")
    assert "12.50 USDC (not the asset ordered)" in (await shell.run("show order-alike")).stdout


async def test_a_wrong_address_or_role_is_not_taken_for_no_such_order(shop, shell, sale):
    endpoints = shop.stack.endpoints
    for url in (f"{endpoints['verifier']}/v1", endpoints["receipts"]):
        result = await shell.run("show order-42 --json", exits=3, VERIFIER_URL=url)
        assert "Check COUNTERFOIL_VERIFIER_URL" in result.stderr
        assert json.loads(result.stdout)["unavailable"] == ["verifier"]
    await shell.run("show order-42", exits=2, TOKEN=endpoints["tokens"]["checkout"])


@pytest.mark.parametrize("line", ["release ..", "suppressions lift /", "receipts resume a/b"])
async def test_what_cannot_be_an_id_is_not_taken_for_an_outage(shell, line):
    assert "COUNTERFOIL_" not in (await shell.run(line, exits=1)).stderr


async def test_support_reads_with_addresses_masked(shop, shell, sale):
    page = await shell.run("show order-42", TOKEN=shop.stack.endpoints["tokens"]["support"])
    assert "Paid" in page.stdout
    assert "buyer.42@" not in page.stdout


async def test_a_service_that_is_down_is_named_and_the_rest_is_shown(shell, sale, deaf_url):
    result = await shell.run("show order-42", exits=3, RECEIPTS_URL=deaf_url)
    assert "Paid" in result.stdout
    assert "receipts service cannot be reached" in result.stderr
    assert deaf_url in result.stderr
    assert (await shell.one("show order-42", exits=3, VERIFIER_URL=deaf_url))["paid"] is None
    unsure = await shell.run("show order-43", exits=3, VERIFIER_URL=deaf_url)
    assert "Nothing matches" not in unsure.stderr
    await shell.run("cases list", exits=3, INGEST_URL=deaf_url)
    await shell.run("status", exits=3, VERIFIER_URL=deaf_url)


async def test_users_text_is_neither_markup_nor_a_command(shop, shell):
    order_id, description = "-a/b?[bold] $(id) 'x'", "[/red] :smile: [link=x]y[/link] \u202e\nz"
    await shop.sell("odd", lands=False, order_id=order_id, description=description)
    page = (await shell.run("show pay-odd")).stdout
    assert f"Order {order_id}" in page
    assert r"[/red] :smile: [link=x]y[/link] \u202e\nz" in page
    assert (await shell.run("show pay-odd --json")).stdout.isascii()

    (line,) = (each for each in page.splitlines() if each.startswith("counterfoil release"))
    assert shlex.split(line)[-2:] == ["--", order_id]
    await shell.run(line.replace("release", "release --accept-risk --reason x"))


async def test_a_queue_is_followed_across_pages_and_services(shop, shell, sale, monkeypatch):
    await troubles.recipient_missing(shop, "paged")
    await shop.case("unacknowledged", "paged")
    whole = {case["ref"] for case in await shell.objects("cases list --state all")}
    monkeypatch.setattr(queues, "PAGE_SIZE", len(whole) // 3 + 1)
    paged = [case["ref"] for case in await shell.objects("cases list --state ALL")]
    assert len(paged) == len(set(paged))
    assert set(paged) >= whole
    assert len(await shell.objects("cases list --limit 1")) == 1
    assert "Raise --limit" in (await shell.run("cases list --limit 1")).stderr
    assert "must be one of" in (await shell.run("cases list --kind mismach", exits=2)).stderr


async def test_a_local_stack_needs_no_settings(shop, shell, sale):
    assert "COUNTERFOIL_TOKEN is not set" in (await Shell({}).run("status", exits=2)).stderr
    Path(".counterfoil").symlink_to(shop.stack.directory)
    assert (await Shell({}).one("show order-42"))["paid"]


async def test_one_deployments_token_never_goes_to_another(shop, shell, sale, deaf_url):
    Path(".counterfoil").symlink_to(shop.stack.directory)
    elsewhere = Shell({"VERIFIER_URL": deaf_url})
    assert "COUNTERFOIL_TOKEN is not set" in (await elsewhere.run("status", exits=2)).stderr
    shown = await elsewhere.one("show order-42 --stack .counterfoil", TOKEN="of-production")
    assert shown["actions"]
    assert all(each["command"].endswith("--stack .counterfoil") for each in shown["actions"])


@pytest.mark.parametrize(
    "line, settings, cause",
    [
        ("show order-42", {"TOKEN": "mistaken"}, "does not know this token"),
        ("status", {"TOKEN": "mistaken"}, "does not know this token"),
        ("status", {"VERIFIER_URL": "verifier:8101"}, "COUNTERFOIL_VERIFIER_URL"),
        ("status --stack absent", {}, "Is `counterfoil up` running?"),
        ("payments close ' '", {}, "The id is empty"),
    ],
)
async def test_a_mistake_is_one_line_that_names_its_cause(shell, line, settings, cause):
    result = await shell.run(line, "--json", exits=2, **settings)
    assert result.stdout == ""
    assert cause in json.loads(result.stderr)["message"]


def test_the_commands_load_no_server_or_driver():
    names = "show status cases payments release redeliver receipts suppressions dead_letters export"
    imports = "".join(f", counterfoil_cli.commands.{name}" for name in names.split())
    command = [sys.executable, "-c", f"import sys{imports}; print(*sys.modules)"]
    loaded = subprocess.check_output(command, text=True).split()
    assert not {"fastapi", "jinja2", "aiokafka", "asyncpg", "stellar_sdk"} & set(loaded)
