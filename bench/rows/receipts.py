"""The receipt sender, beside a task queue and a loop that only sends messages built beforehand."""

import asyncio
from collections import Counter
from functools import partial
from random import Random
from typing import NamedTuple

import aiosmtplib

from bench import mail, traffic
from bench.baselines.process import consumers
from bench.lab import Lab, replicas_of, require_equal
from bench.meter import Run
from bench.results import Sheet
from counterfoil_contracts.payments import PaymentConfirmed
from counterfoil_contracts.topics import Topic
from counterfoil_sandbox.client import Client
from counterfoil_sandbox.process import Server
from receipt_sender.rendering.renderer import Renderer
from receipt_sender.rendering.settings import RenderingSettings

RECEIPTS = 3_000
TUNING_RECEIPTS = 600
WARM_UP = 20
SENDER = "Receipt sender"


class Bare(NamedTuple):
    connections: int

    def __str__(self) -> str:
        return f"Bare aiosmtplib, {self.connections} connections"


class Queue(NamedTuple):
    processes: int
    concurrency: int

    def __str__(self) -> str:
        return f"procrastinate, {self.processes} x {self.concurrency} jobs"


BARE_TUNINGS = (Bare(4), Bare(16), Bare(64))
QUEUE_TUNINGS = (Queue(1, 16), Queue(2, 16), Queue(2, 64), Queue(4, 16))


async def measure(lab: Lab, sheet: Sheet) -> None:
    payments = mail.confirmed_payments(WARM_UP + lab.sized(RECEIPTS), Random(1))
    few = payments[: WARM_UP + lab.sized(TUNING_RECEIPTS)]
    best_bare = await sheet.fastest(BARE_TUNINGS, partial(bare, lab, few))
    best_queue = await sheet.fastest(QUEUE_TUNINGS, partial(task_queue, lab, few))
    for _ in range(lab.runs):
        sheet.add(SENDER, await sender(lab, payments))
        sheet.add(str(best_bare), await bare(lab, payments, best_bare))
        sheet.add(str(best_queue), await task_queue(lab, payments, best_queue))
        with sheet.noting_failure():
            sheet.add(f"{SENDER}, 2 replicas", await sender(lab, payments, replicas=2))
    sheet.add(f"{SENDER}, 64 connections", await sender(lab, payments, EMAIL_CONCURRENCY="64"))
    sheet.figures = {
        "receipts_vs_bare_smtp": sheet.median(SENDER) / sheet.median(str(best_bare)),
        "receipts_vs_task_queue": sheet.median(SENDER) / sheet.median(str(best_queue)),
    }


async def sender(
    lab: Lab, payments: list[PaymentConfirmed], *, replicas: int = 1, **settings: str
) -> Run:
    async with lab.stack("receipts", replicas=replicas, **settings) as (stack, client):
        await mail.add_customers(client)
        await lab.replicas_share(client, "receipts", Topic.PAYMENTS_CONFIRMED, replicas)
        servers = replicas_of(stack, "receipts") | {"mailpit": stack.servers["mailbox"]}
        run = await _from_kafka(lab, client, payments, servers)
        attached = Counter(email["Attachments"] for email in await client.emails())
        expected = Counter({int(bool(settings.get("SELLER_NAME"))): len(payments)})
        require_equal("attachments to each email", attached, expected)
    return run


async def task_queue(lab: Lab, payments: list[PaymentConfirmed], tuning: Queue) -> Run:
    async with lab.stack() as (stack, client):
        env = {
            "SMTP": client.endpoints["smtp"],
            "EMAIL_FROM": stack.settings["EMAIL_FROM"],
            "CONCURRENCY": tuning.concurrency,
        }
        async with consumers(
            lab, client, "receipt_tasks", tuning.processes, Topic.PAYMENTS_CONFIRMED, **env
        ) as workers:
            servers = workers | {"mailpit": stack.servers["mailbox"]}
            return await _from_kafka(lab, client, payments, servers)


async def _from_kafka(
    lab: Lab, client: Client, payments: list[PaymentConfirmed], servers: dict[str, Server]
) -> Run:
    records = [(each.key.encode(), each.model_dump_json().encode()) for each in payments]
    await traffic.publish(client, Topic.PAYMENTS_CONFIRMED, records[:WARM_UP])
    await mail.mailbox_holds(client, WARM_UP)
    meter = lab.meter(**servers)
    await traffic.publish(client, Topic.PAYMENTS_CONFIRMED, records[WARM_UP:])
    await mail.mailbox_holds(client, len(records))
    run = meter.read(len(records) - WARM_UP)
    await _require_one_each(client, payments)
    return run


async def bare(lab: Lab, payments: list[PaymentConfirmed], tuning: Bare) -> Run:
    async with lab.stack() as (stack, client):
        settings = RenderingSettings(_env_file=None, email_from=stack.settings["EMAIL_FROM"])
        renderer = Renderer(settings)
        messages = [mail.rendered(renderer, payment) for payment in payments]
        await _send(client, messages[:WARM_UP], tuning.connections)
        meter = lab.meter(mailpit=stack.servers["mailbox"])
        await _send(client, messages[WARM_UP:], tuning.connections)
        run = meter.read(len(messages) - WARM_UP)
        await _require_one_each(client, payments)
    return run


async def _send(client: Client, messages: list[tuple[str, bytes]], connections: int) -> None:
    host, port = client.endpoints["smtp"].split(":")
    waiting = iter(messages)

    async def connection() -> None:
        async with aiosmtplib.SMTP(hostname=host, port=int(port), local_hostname="bench") as smtp:
            for to, message in waiting:
                await smtp.sendmail("receipts@shop.example", [to], message)

    await asyncio.gather(*(connection() for _ in range(connections)))


async def _require_one_each(client: Client, payments: list[PaymentConfirmed]) -> None:
    found = Counter(email["To"][0]["Address"] for email in await client.emails())
    expected = Counter(mail.address(str(payment.customer_id)) for payment in payments)
    require_equal("emails to each customer", found, expected)
