"""Each module measures one row: `async def measure(lab, sheet)`."""

from typing import NamedTuple


class Row(NamedTuple):
    about: str
    minutes: float
    """What it takes at full size on two quiet cores."""
    repeated: bool = False
    """A ratio of throughputs needs several runs. A count, a size or a long steady run needs one."""

    @property
    def limit_s(self) -> float:
        """After this long it is taken to have hung."""
        return 2 * 60 * self.minutes + 180


ROWS = {
    "verify": Row("Kafka in to Kafka out, beside DBOS", 3.2, repeated=True),
    "batched": Row("With Horizon 50 ms away, beside two baselines that batch", 2.2, repeated=True),
    "receipts": Row("Event to mailbox, beside bare SMTP and a task queue", 2.4, repeated=True),
    "ingest": Row("Webhooks stored, beside django-anymail", 1.8, repeated=True),
    "million": Row("Verifying, pages and export with a million payments", 4.2, repeated=True),
    "paced": Row("Requests, quota and latency under a steady load", 2.4),
    "watching": Row("10,000 open payment requests on a busy network", 4.9),
    "quota": Row("A small shop on 3,600 requests an hour", 3),
    "pruning": Row("Pruning a million rows of routine evidence", 1.4),
    "slow_clients": Row("Ingest while 800 clients with no token never finish", 1.2),
    "idle": Row("Idle CPU and queries, and the command's start-up", 0.7),
    "memory": Row("Peak memory under a backlog of 200,000", 6),
    "expiry": Row("Proving that 20,000 payments never landed", 2.5),
    "storage": Row("What PostgreSQL and Kafka hold for each payment", 0.6),
    "sweep": Row("Sweeping a Stripe account of 50,000 objects", 2),
    "catch_up": Row("Catching up on a watched account's 100,000 credits", 1.5),
    "pdf": Row("Itemised receipts, with the PDF and without", 0.5),
    "reconcile": Row("Reconciling a month of a million credits", 0.5),
    "routes": Row("The verifier's other ways in: HTTP, RPC, Stripe, large transactions", 1.1),
    "requests": Row("Taking in payment requests, by Kafka and by HTTP", 0.4),
    "refunds": Row("Verifying refunds, by Kafka and by HTTP", 0.7),
    "bulk": Row("Closing many cases, in the console and with the command", 1),
    "events": Row("Webhook batches and bounces", 0.3),
    "erasure": Row("Erasing a customer with 50,000 payments", 1),
}

# Each group is a set of queues, which run at the same time. Every other row runs by itself.
SIDE_BY_SIDE = (
    # These mostly wait, for ledgers, timeouts or the pause between batches.
    (("watching",), ("quota", "pruning"), ("slow_clients", "idle")),
    # These keep the cores busy, but their figures are sizes and counts.
    (("memory",), ("expiry", "storage", "sweep")),
)

Stage = list[list[str]]


def stages(chosen: list[str]) -> list[Stage]:
    """The chosen rows in the order of `ROWS`. One stage ends before the next begins."""
    found: list[Stage] = []
    for row in filter(chosen.__contains__, ROWS):
        group = next((each for each in SIDE_BY_SIDE if any(row in q for q in each)), ((row,),))
        queues = ([name for name in queue if name in chosen] for queue in group)
        if (stage := list(filter(None, queues))) not in found:
            found.append(stage)
    return found


def expected_minutes(chosen: list[str]) -> float:
    return sum(
        max(sum(ROWS[row].minutes for row in queue) for queue in stage) for stage in stages(chosen)
    )
