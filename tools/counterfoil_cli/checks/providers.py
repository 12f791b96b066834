"""Do Stellar, Stripe and the mail provider answer, and can they answer back?"""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta

from counterfoil_chassis.db.database import Database, open_database
from counterfoil_chassis.http.client import open_client
from counterfoil_chassis.runtime.settings import ServiceSettings, SetupError
from counterfoil_cli.checks.finding import Finding
from event_ingest.providers import imap
from event_ingest.settings import Settings as IngestSettings
from payment_verifier.rails.stellar.probe import check_endpoints
from payment_verifier.rails.stripe.probe import probe
from payment_verifier.settings import VerifierSettings
from receipt_sender.providers.registry import check_provider
from receipt_sender.providers.settings import MailSettings
from receipt_sender.settings import Settings as ReceiptSettings

_STALE_AFTER = timedelta(minutes=2)

# The setting that lets ingest hear from each mail provider.
_REPORTS = {
    "smtp": "dsn_webhook_secrets",
    "emailjs": "dsn_webhook_secrets",
    "resend": "resend_webhook_secrets",
    "sendgrid": "sendgrid_webhook_keys",
    "postmark": "postmark_webhook_credentials",
    "mailgun": "mailgun_webhook_keys",
    "ses": "ses_topic_arns",
}


async def check_stellar(settings: VerifierSettings) -> AsyncIterator[Finding]:
    fix = "Check COUNTERFOIL_LIVE, COUNTERFOIL_STELLAR_NETWORK and the Horizon and RPC URLs."
    try:
        sources = await check_endpoints(settings, live=settings.live)
    except SetupError as error:
        yield Finding("failed", "stellar", str(error), fix)
        return
    for source in sources:
        if not source.healthy:
            yield Finding("failed", "stellar", f"{source.source}: {source.problem}", fix)
            continue
        detail = f"{source.source} serves {source.network}, at ledger {source.latest_ledger}"
        closed_at = source.latest_closed_at
        if closed_at and datetime.now(UTC) - closed_at > _STALE_AFTER:
            detail += f", which closed at {closed_at:%Y-%m-%d %H:%M} UTC"
            yield Finding("warning", "stellar", detail, "Let it catch up, or list another first.")
        else:
            yield Finding("ok", "stellar", detail)


async def check_stripe(settings: VerifierSettings) -> AsyncIterator[Finding]:
    problems = await probe(settings, live=settings.live)
    for problem in problems:
        yield Finding("failed", "stripe", problem, "See docs/reference/stripe.md#permissions.")
    if not problems:
        has_key = settings.stripe_secret_key
        yield Finding(
            "ok", "stripe", "the key can read" if has_key else "no key; cards are refused"
        )


@asynccontextmanager
async def _database(settings: ServiceSettings, schema: str) -> AsyncIterator[Database | None]:
    """Logging in may replace an OAuth refresh token, and the service must find the new one here.

    Gives None if the URL is unusable, which the check of the database reports.
    """
    async with AsyncExitStack() as stack:
        db = None
        with suppress(OSError, ValueError):
            url = settings.database_url.get_secret_value()
            db = await stack.enter_async_context(open_database(url, schema, 1))
        yield db


async def check_mail(settings: ReceiptSettings) -> AsyncIterator[Finding]:
    async with _database(settings, "receipts") as db:
        if db is None:
            return
        result, name = await check_provider(settings, db), settings.email_provider
    detail = f"{name}: {result.detail}"
    if result.ok is None:
        yield Finding("warning", "mail", detail, "Send yourself one receipt.")
    elif result.ok:
        yield Finding("ok", "mail", detail)
    else:
        fix = f"Check the COUNTERFOIL_{name.upper()}_* settings and any COUNTERFOIL_TEMPLATES_DIR."
        yield Finding("failed", "mail", detail, fix)


async def check_reports(
    ingest: IngestSettings, mail: MailSettings | None, verifier: VerifierSettings | None
) -> AsyncIterator[Finding]:
    if mail:
        setting = _REPORTS[mail.email_provider]
        by_mail = setting == "dsn_webhook_secrets"
        if not (getattr(ingest, setting) or (by_mail and ingest.imap_host)):
            fix = f"Set COUNTERFOIL_{setting.upper()}{' or COUNTERFOIL_IMAP_HOST' * by_mail}."
            yield Finding("warning", "ingest", "a receipt's bounce would go unnoticed", fix)
    if verifier and verifier.stripe_secret_key and not ingest.stripe_webhook_secrets:
        fix = "Set COUNTERFOIL_STRIPE_WEBHOOK_SECRETS."
        yield Finding("warning", "ingest", "a refund or dispute would wait for the sweep", fix)
    if account := ingest.mailbox():
        # No message has arrived since next week, so none is fetched.
        never = datetime.now(UTC) + timedelta(days=7)
        try:
            async with open_client() as http, _database(ingest, "ingest") as db:
                if db is None:
                    return
                await imap.Folder(account, http, db).fetch(imap.Position(0, 0), never)
        except imap.MailboxError as error:
            yield Finding("failed", "mailbox", str(error), "Check the COUNTERFOIL_IMAP_* settings.")
        else:
            yield Finding("ok", "mailbox", f"{account.folder} opens")
