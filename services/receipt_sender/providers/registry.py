"""The providers by name."""

from collections.abc import Callable
from contextlib import aclosing

from counterfoil_chassis.db.database import Database
from receipt_sender.providers.emailjs import EmailJs
from receipt_sender.providers.interface import Diagnosis, Provider
from receipt_sender.providers.mailgun import Mailgun
from receipt_sender.providers.postmark import Postmark
from receipt_sender.providers.resend import Resend
from receipt_sender.providers.sendgrid import SendGrid
from receipt_sender.providers.ses import Ses
from receipt_sender.providers.settings import MailSettings, ProviderName
from receipt_sender.providers.smtp import Smtp
from receipt_sender.rendering.renderer import Renderer

_HTTP_APIS: dict[ProviderName, Callable[[MailSettings], Provider]] = {
    "emailjs": EmailJs,
    "resend": Resend,
    "sendgrid": SendGrid,
    "postmark": Postmark,
    "mailgun": Mailgun,
    "ses": Ses,
}


def build_provider(settings: MailSettings, db: Database) -> Provider:
    """Needs a running event loop. SMTP keeps its OAuth refresh token, if it has one, in `db`."""
    if settings.email_provider == "smtp":
        return Smtp(settings, db)
    return _HTTP_APIS[settings.email_provider](settings)


async def check_provider(settings: MailSettings, db: Database) -> Diagnosis:
    """Tries the templates, the connection and the credentials, and sends nothing."""
    try:
        Renderer(settings)
        provider = build_provider(settings, db)
    except ValueError as error:
        return Diagnosis(False, str(error))
    async with aclosing(provider):
        return await provider.check()
