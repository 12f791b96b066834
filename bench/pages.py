"""Times the console's pages over stored history, as a signed-in operator."""

import re
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager
from random import Random

import httpx

from bench import mail
from bench.history import CUSTOMER, FLAWED_ONE, ODD_ONE, SUPPRESSED, copy_of
from bench.lab import WrongResult
from bench.meter import Run, percentile
from counterfoil_contracts.refunds import REFUND_SUBJECT
from counterfoil_sandbox.client import Client

VISITS = 20
_SERVICE_MISSING = "This page leaves out"


# A name, a path or else the text to search for, and something that the page must show. For a form
# that shows nothing until it is filled in, the path is paired with what is typed.
Visit = tuple[str, str | tuple[str, dict[str, str]], str]


async def time_pages(
    client: Client, settled: int, overdue: int, unreported: str, rng: Random
) -> dict[str, Run]:
    """Each visit is to another payment. A search's time includes the page that it leads to."""
    overdue_cases = await client.get("verifier", "/v1/cases", kind="overdue", limit=1)
    first_case = overdue_cases["items"][0]["id"]
    rounds = [
        await _all_visits(client, settled, overdue, first_case, unreported, rng)
        for _ in range(VISITS)
    ]
    return await time_visits(client, (visit for each in rounds for visit in each))


async def time_visits(client: Client, visits: Iterable[Visit]) -> dict[str, Run]:
    timings: dict[str, list[float]] = {}
    async with signed_in(client) as (browser, csrf):
        for name, path, shows in visits:
            started = time.monotonic()
            if isinstance(path, tuple):
                reply = await browser.post(
                    path[0], data={"csrf": csrf, "preview": "true"} | path[1]
                )
            elif path.startswith("/"):
                reply = await browser.get(path)
            else:
                reply = await browser.post("/search", data={"csrf": csrf, "q": path})
            page = reply.text
            if reply.is_error:
                said = re.findall(r'role="alert">([^<]*)', page)
                raise WrongResult(f"{path} answered {reply.status_code}: {said}")
            timings.setdefault(name, []).append(1000 * (time.monotonic() - started))
            if shows not in page or _SERVICE_MISSING in page:
                raise WrongResult(f"{path} lacks {shows!r}, or a service's part of it")
    return {
        name: {"p50_ms": percentile(each, 0.5), "slowest_ms": max(each)}
        for name, each in timings.items()
    }


async def _all_visits(
    client: Client, settled: int, overdue: int, first_case: int, unreported: str, rng: Random
) -> list[Visit]:
    paid, late = copy_of("paid", rng.randint(1, settled)), copy_of("late", rng.randint(1, overdue))
    [receipt] = await client.receipts(paid.payment_id)
    [attempt] = receipt["attempts"]
    payer = (await client.payment(paid.payment_id))["payer"]
    resend = f"/actions/resend?target={receipt['receipt_key']}&version={receipt['version']}"
    version = (await client.payment(late.payment_id))["state_version"]
    [spare] = (await client.get("verifier", "/v1/credits", status="surplus"))["items"]
    [letter] = (await client.get("verifier", "/v1/dead-letters"))["items"]
    of_late = f"target={late.payment_id}&version={version}"
    of_spare = f"target={spare['credit_id']}&version={spare['version']}"
    accept = f"/actions/accept?{of_late}", {"tx_hash": unreported}
    give = f"/actions/give?{of_spare}", {"payment_id": late.payment_id}
    [flawed] = await client.receipts(FLAWED_ONE)
    amend = f"/actions/amend?target={flawed['receipt_key']}&version={flawed['version']}"
    refund = await client.get("verifier", f"/v1/refunds/{FLAWED_ONE}")
    of_refund = f"target={REFUND_SUBJECT}{FLAWED_ONE}&version={refund['state_version']}"
    return [
        *_visits(settled, overdue, first_case, rng),
        ("Search by receipt number", receipt["number"], paid.payment_id),
        ("Search by Message-ID", attempt["message_id"], paid.payment_id),
        # Every copy has the pattern's payer and the hash of its address.
        ("Search by payer", payer, "Only the latest 50"),
        ("Search by email address", mail.address(CUSTOMER), "Only the latest 50"),
        ("Resend form", resend, "What this will do"),
        ("Close form", f"/actions/close?{of_late}", "Reason"),
        ("Accept form", accept, "What this will do"),
        ("Give form", give, "What this will do"),
        ("Set aside form", f"/actions/set-aside?{of_spare}", "What this will do"),
        ("Amend form", amend, "What this will do"),
        ("Abandon form", f"/actions/abandon?{of_refund}", "What this will do"),
        ("Record form", f"/actions/record?{of_refund}", "What this will do"),
        ("PDF download", f"/receipts/pdf?key={receipt['receipt_key']}", "%PDF-"),
        ("Credit page", f"/credits/{spare['credit_id']}", ODD_ONE),
        ("Dead letter page", f"/dead-letters/verifier/{letter['id']}", "Discard"),
    ]


def _visits(settled: int, overdue: int, first_case: int, rng: Random) -> Iterator[Visit]:
    for field, name in (
        ("payment_id", "payment id"),
        ("tx_hash", "hash"),
        ("provider_message_id", "provider's message id"),
    ):
        paid = copy_of("paid", rng.randint(1, settled))
        yield f"Search by {name}", f"/search?q={getattr(paid, field)}", paid.payment_id
    number = rng.randint(1, min(settled, 199_999))
    yield "Search by customer", f"/search?q=customer-{number}", copy_of("paid", number).payment_id
    yield "Search that finds nothing", f"/search?q={rng.randbytes(8).hex()}", "Nothing found"
    paid = copy_of("paid", rng.randint(1, settled))
    yield "Order page", f"/orders/order-{paid.payment_id}", paid.tx_hash
    yield "Overview", "/", f"{overdue + 1:,}"
    yield "Review queue", "/cases", "/cases/verifier/"
    yield "Case page", f"/cases/verifier/{first_case + rng.randrange(overdue)}", "Checks go on"
    yield "Bulk preview", "/bulk/close?kind=overdue", "Cases selected"
    yield "Closed cases", "/cases?state=closed", "Closed cases"
    yield "Unsettled payments", "/payments", "Not known yet"
    yield "Pending payments of one age", "/payments?figure=pending&bucket=1", "under 15 min"
    yield "Latest confirmations", "/payments?figure=confirmed", "Paid"
    yield "Receipts in one state", "/receipts?state=api_accepted&recent=true", "Receipts"
    yield "Disputes", "/adjustments", "Disputes"
    yield "Webhook events", "/webhook-deliveries", "Webhook events"
    yield "Dead letters", "/dead-letters", "Dead letters"
    yield "Suppressions", "/suppressions", "Suppress"
    yield "Suppression page", f"/suppressions/{SUPPRESSED}", "Lift suppression"
    yield "Erase form", f"/actions/erase?target=customer-{number}&version=0", "What this will do"
    yield "Order page with a refund", f"/orders/{ODD_ONE}", "Do not send another"
    yield "Credits", "/credits", "Earlier credits"
    yield "Credits of one status", "/credits?status=surplus", ODD_ONE
    yield "Credits of one payment", f"/credits?payment_id={paid.payment_id}", paid.payment_id


@asynccontextmanager
async def signed_in(client: Client) -> AsyncIterator[tuple[httpx.AsyncClient, str]]:
    """An operator's browser, and its session's CSRF token."""

    def csrf_in(reply: httpx.Response) -> str:
        return re.findall(r'name="csrf" value="([^"]+)"', reply.raise_for_status().text)[0]

    async with httpx.AsyncClient(
        base_url=client.endpoints["console"], follow_redirects=True, timeout=300, trust_env=False
    ) as browser:
        form = {"csrf": csrf_in(await browser.get("/sign-in")), "token": client.endpoints["token"]}
        yield browser, csrf_in(await browser.post("/sign-in", data=form))
