import asyncio
import secrets
from contextlib import aclosing
from datetime import UTC, datetime
from email import message_from_string, policy
from unittest.mock import patch

from receipt_sender.domain.email import Attachment, Email, Mailbox
from receipt_sender.providers.registry import build_provider
from receipt_sender.providers.settings import MailSettings
from tests.support.waiting import eventually

SENDER = "Harbour Books <receipts@shop.example>"
# Every byte and both line ends, and more than EmailJS allows in its variables.
PDF = Attachment("receipt-1.pdf", "application/pdf", (bytes(range(256)) + b"\r\n.\n--") * 250)


def an_email(address="ada@example.org", name="Ada", **changes):
    attempt_id = secrets.token_hex(16)
    fields = {
        "attempt_id": attempt_id,
        "message_id": f"<cf-{attempt_id}@shop.example>",
        "date": datetime.now(UTC),
        "sender": Mailbox("receipts@shop.example", "Harbour Books"),
        "recipient": Mailbox(address, name),
        "reply_to": Mailbox("help@shop.example", "Help"),
        "subject": "Your receipt",
        "text": "Total: 12.50 €\n",
        "html": "<p>Total: 12.50 €</p>\n",
    }
    return Email(**fields | changes)


def mail_settings(fields, **changes):
    return MailSettings(**{"email_from": SENDER} | fields | changes)


def provider_for(fields, db=None, **changes):
    return aclosing(build_provider(mail_settings(fields, **changes), db))


async def go_ahead():
    return True


async def timed_out(send, has_arrived):
    """The outcome of `send` if its time runs out once the server has the email."""
    sending, loop = asyncio.create_task(send), asyncio.get_running_loop()
    await eventually(has_arrived)
    with patch.object(loop, "time", return_value=loop.time() + 32):
        return await sending


def parsed(mime):
    return message_from_string(mime.decode().replace("\r\n", "\n"), policy=policy.default)
