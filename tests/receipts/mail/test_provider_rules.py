"""Where one provider differs from the rest, and the settings that choose it."""

import time
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from email.message import EmailMessage

import pytest
from pydantic import ValidationError

from counterfoil_sandbox.simulators import faults
from counterfoil_sandbox.simulators.mail import SIMULATORS
from counterfoil_sandbox.simulators.mail.oauth import TokenIssuer
from counterfoil_sandbox.simulators.server import serve
from event_ingest.providers import dsn
from receipt_sender.domain.outcomes import Accepted, Fault, Refused, Retry, Unknown
from receipt_sender.providers.registry import check_provider
from tests.receipts.mail.emails import PDF, an_email, go_ahead, mail_settings, provider_for

ACCOUNT, RECIPIENT = Fault.ACCOUNT, Fault.RECIPIENT
OAUTH = TokenIssuer("shop").settings("smtp", "https://login.example")
SES = {"email_provider": "ses", "ses_region": "eu-west-1", "ses_configuration_set": "receipts"}


@asynccontextmanager
async def simulated(name):
    sim = SIMULATORS[name](keep_bodies=True)
    async with serve(sim.app) as url, provider_for(sim.settings(url)) as provider:
        yield sim, provider


@pytest.mark.parametrize(
    ("name", "status", "body", "outcome"),
    [
        ("emailjs", 422, "The recipients address is empty", Refused("http_422", ACCOUNT)),
        ("emailjs", 412, "Gmail_API: Invalid To header", Refused("invalid_address", RECIPIENT)),
        ("emailjs", 412, "SMTP: Connection closed", Unknown("mailbox_connection_lost")),
        ("emailjs", 412, "Gmail_API: Invalid grant", Refused("mailbox_refused", ACCOUNT)),
        ("emailjs", 412, "Gmail_API: Internal error encountered", Unknown("http_412")),
        ("emailjs", 412, "", Unknown("http_412")),
        ("resend", 409, {"name": "concurrent_idempotent_requests"}, Unknown("repeat_in_progress")),
        ("resend", 429, {"name": "monthly_quota_exceeded"}, Refused("over_quota", ACCOUNT)),
        ("resend", 422, {"message": "Invalid `from` field."}, Refused("http_422", ACCOUNT)),
        ("resend", 200, {}, Unknown("http_200")),
        ("sendgrid", 202, "", Accepted()),
        ("sendgrid", 400, {"errors": [{"field": "from.email"}]}, Refused("http_400", ACCOUNT)),
        ("postmark", 200, {"MessageID": "m-1", "Message": "may be delayed"}, Accepted("m-1")),
        ("postmark", 422, {"ErrorCode": 100}, Retry("maintenance")),
        ("postmark", 422, {"ErrorCode": 412}, Refused("postmark_412", ACCOUNT)),
        (
            "postmark",
            422,
            {"ErrorCode": 300, "Message": "Invalid 'From' address"},
            Refused("postmark_300", ACCOUNT),
        ),
        ("mailgun", 200, {"id": "<2027.1@shop.example>"}, Accepted("2027.1@shop.example")),
        ("mailgun", 200, {"id": "a\0b"}, Accepted()),
    ],
)
async def test_a_reply_is_classed_by_its_providers_rules(name, status, body, outcome):
    async with simulated(name) as (sim, provider):
        sim.faults.add(faults.Fault(status=status, body=body))
        assert await provider.send(an_email(), go_ahead) == outcome


async def test_postmarks_own_suppression_is_reported_as_such():
    async with simulated("postmark") as (sim, provider):
        sim.suppressed.add("ada@example.org")
        outcome = await provider.send(an_email(), go_ahead)
    assert outcome == Refused("suppression_list", RECIPIENT, suppressed=True)


async def test_resend_repeats_are_safe_only_unchanged_and_within_the_window():
    email, now = an_email(), [0]
    async with simulated("resend") as (sim, provider):
        sim.now = lambda: now[0]
        first = await provider.send(email, go_ahead)
        changed = await provider.send(replace(email, subject="New"), go_ahead)
        now[0] = provider.limits.idempotency_window_seconds
        assert await provider.send(email, go_ahead) == first
        assert (changed, len(sim.journal)) == (Unknown("repeat_differs"), 1)
        now[0] = 24 * 3600
        assert await provider.send(email, go_ahead) != first


async def test_emailjs_history_is_paged_and_a_failed_row_is_no_hit():
    email = an_email()
    async with simulated("emailjs") as (sim, provider):
        await provider.send(email, go_ahead)
        for number in range(250):
            sim.accept(f"email_{number}", None, "bo@example.org", "Other", {})
        assert await provider.lookup(email.attempt_id, email.date) == Accepted()
        assert sim.faults.requests["GET /api/v1.1/history"] == 3
        row = {"result": 2, "template_params": f'{{"counterfoil_attempt":"{email.attempt_id}"}}'}
        sim.faults.add(faults.Fault(status=200, body={"is_last_page": True, "rows": [row]}))
        assert await provider.lookup(email.attempt_id, email.date) is None


@pytest.mark.parametrize("encoding", ["quoted-printable", "base64"])
async def test_a_bounce_that_quotes_an_emailjs_body_names_the_attempt(encoding):
    email, original = an_email(), EmailMessage()
    async with simulated("emailjs") as (sim, provider):
        await provider.send(email, go_ahead)
    original.set_content(sim.bodies[0]["template_params"]["html"], subtype="html", cte=encoding)
    bounce = (
        "Content-Type: multipart/report; report-type=delivery-status; boundary=b\n\n"
        "--b\nContent-Type: message/delivery-status\n\nReporting-MTA: dns; mx.example\n\n"
        "Final-Recipient: rfc822; ada@example.org\nAction: failed\nStatus: 5.1.1\n\n"
        f"--b\nContent-Type: message/rfc822\n\n{original}\n--b--\n"
    )
    (event,) = dsn.parse(bounce.encode())
    assert (event.state, event.attempt_id) == ("bounced", email.attempt_id)


async def test_emailjs_leaves_the_attachment_out_until_the_template_is_said_to_take_it():
    sim = SIMULATORS["emailjs"]()
    async with (
        serve(sim.app) as url,
        provider_for(sim.settings(url), emailjs_attachments=False) as provider,
    ):
        assert await provider.send(an_email(attachments=(PDF,)), go_ahead) == Accepted()
    assert (provider.limits.carries_attachments, sim.journal[0].attachments) == (False, ())


async def test_sendgrids_seventh_search_in_a_minute_waits_for_the_next():
    email, now = an_email(), time.time()
    async with simulated("sendgrid") as (sim, provider):
        sim.now = lambda: now
        hit = await provider.send(email, go_ahead)
        *first, last = [await provider.lookup(email.attempt_id, email.date) for _ in range(7)]
    assert first == [hit] * 6
    assert (last.cause, 1 <= last.after_seconds <= 60) == ("rate_limited", True)


async def test_mailguns_logs_are_searched_back_to_the_send_whichever_brand_sent_it():
    sent_at = datetime.now(UTC) - timedelta(days=2)
    email = an_email(message_id="<1@brand.example>")
    async with simulated("mailgun") as (sim, provider):
        sim.now = sent_at.timestamp
        hit = await provider.send(email, go_ahead)
        sim.now = time.time
        assert await provider.lookup(email.attempt_id, sent_at) == hit


async def test_emailjs_is_not_asked_to_carry_more_than_it_can():
    async with simulated("emailjs") as (sim, provider):
        outcome = await provider.send(an_email(html="é" * 26_000), go_ahead)
    assert (outcome, sim.faults.total_requests) == (Refused("too_large", Fault.MESSAGE), 0)


@pytest.mark.parametrize(
    ("name", "body"), [("resend", {"name": "restricted_api_key"}), ("mailgun", "Forbidden")]
)
async def test_a_key_that_may_only_send_passes_the_check(name, body):
    async with simulated(name) as (sim, provider):
        sim.faults.add(faults.Fault(method="GET", status=401, body=body))
        assert ((await provider.check()).ok, sim.journal) == (True, [])


@pytest.mark.parametrize("name", ["resend", "mailgun", "ses"])
async def test_the_check_finds_an_account_that_cannot_mail_customers(name):
    async with simulated(name) as (sim, provider):
        sim.account = "unverified"
        assert (await provider.check()).ok is False


async def test_the_doctors_check_covers_the_templates_too(tmp_path):
    sim = SIMULATORS["resend"]()
    async with serve(sim.app) as url:
        settings = mail_settings(sim.settings(url), templates_dir=tmp_path)
        assert (await check_provider(settings, db=None)).ok
        (tmp_path / "gift").mkdir()
        check = await check_provider(settings, db=None)
    assert check.ok is False
    assert "gift/ has no subject.txt" in check.detail


async def test_by_default_each_provider_is_reached_over_https_at_its_own_rate():
    rates = {}
    for name, kind in SIMULATORS.items():
        async with provider_for(kind.credentials, email_provider=f" {name.title()}") as provider:
            assert provider.url.startswith("https://")
            rates[name] = provider.limits.sends_per_second
    assert (rates["emailjs"], rates["resend"]) == (1, 2)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"email_provider": "mailgun"}, "COUNTERFOIL_MAILGUN_API_KEY, COUNTERFOIL_MAILGUN_DOMAIN"),
        ({"email_api_url": "http://api.mail.example"}, "must be https"),
        ({"resend_api_key": "hunter\n2"}, "line break"),
        ({"smtp_username": "shop"}, "set both"),
        ({"smtp_username": "a", "smtp_password": "hunter", "smtp_security": "none"}, "the clear"),
        ({"smtp_username": "a", "smtp_oauth_client_secret": "hunter"}, "SMTP_OAUTH_TOKEN_URL"),
        (OAUTH | {"smtp_password": "hunter"}, "not both"),
        (OAUTH | {"smtp_security": "none"}, "the clear"),
        (OAUTH | {"smtp_oauth_token_url": "http://login.example/token"}, "must be https"),
        (SES | {"ses_secret_access_key": "hunter"}, "credential chain"),
        ({"smtp_port": 465}, "SMTP_SECURITY=tls"),
        ({"smtp_host": "mail.example:587"}, "smtp_host"),
        ({"smtp_bounce_address": "b" * 29 + "@shop.example"}, "at most 28"),
        ({"email_from": "Shop"}, "not an email address"),
    ],
)
def test_a_wrong_setting_is_named_and_no_secret_is_shown(fields, cause):
    with pytest.raises(ValidationError, match=cause) as refusal:
        mail_settings({"smtp_host": "mail.example"} | fields)
    assert "hunter" not in str(refusal.value)
