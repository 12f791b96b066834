import base64
import contextlib
import re
from email.message import EmailMessage

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from counterfoil_sandbox.simulators.mail.samples import ADDRESS, ATTEMPT, letter, nested, report
from event_ingest.bounces.status_fields import statuses
from event_ingest.domain.provider_event import TooLarge, Unreadable
from event_ingest.providers import dsn

DAEMON = "MAILER-DAEMON@relay.example"
COPY = "\n\n--- Below this line is a copy of the message.\n\nTo: ada@example.org\n\n"


def read_one(raw):
    (event,) = dsn.parse(raw)
    return event


@pytest.mark.parametrize(
    ("action", "status", "state", "cause"),
    [
        ("failed", "5.1.1", "bounced", "no_such_mailbox"),
        ("Failed (bad mailbox)", "5.2.2", "bounced", "mailbox_full"),
        ("failed", "4.4.7", "bounced", "expired"),
        ("failed", "5.0.0", "bounced", "other"),
        ("delayed", "5.1.1", "delayed", "other"),
        ("delivered", "2.0.0", "delivered", None),
        ("expanded", "2.0.0", "delivered", None),
        ("deliverable", "2.1.5", None, None),
    ],
)
def test_the_action_sets_the_state_and_the_status_only_the_cause(action, status, state, cause):
    event = read_one(report(action, status))
    assert (event.state, event.cause, event.recipient) == (state, cause, ADDRESS)


def test_a_report_on_delivery_to_a_pipe_is_about_the_original_recipient():
    fields = (
        f"Original-Recipient: rfc822; {ADDRESS}\n"
        "Final-Recipient: rfc822; |/usr/bin/forward to@example.net\nAction: failed\nStatus: 5.0.0\n"
    )
    assert [status.recipient for status in statuses(fields)] == [ADDRESS]


@pytest.mark.parametrize(
    ("host", "state"),
    [("mx1.example.org", "recipient_accepted"), ("smtp.our-relay.org", "api_accepted")],
)
def test_relayed_counts_as_accepted_only_by_a_server_named_like_the_recipient(host, state):
    assert read_one(report("relayed", "2.0.0", remote_mta=host)).state == state


@pytest.mark.parametrize(
    ("token", "attempt"),
    [
        ({"to": f"Bounces+CF-{ATTEMPT.upper()}@shop.example"}, ATTEMPT),
        ({"envelope_id": ATTEMPT}, ATTEMPT),
        ({"message_id": f"\n <cf-{ATTEMPT}@shop.example>"}, ATTEMPT),
        ({}, None),
    ],
)
def test_only_a_token_ties_a_report_to_an_attempt(token, attempt):
    assert read_one(report(**{"to": "receipts@shop.example", **token})).attempt_id == attempt


@pytest.mark.parametrize("encoding", ["quoted-printable", "base64"])
@pytest.mark.parametrize(("reply_to", "attempt"), [(None, ATTEMPT), ("<1@shop.example>", None)])
def test_a_token_in_the_returned_html_counts_unless_a_reply_quoted_it(encoding, reply_to, attempt):
    returned = EmailMessage()
    if reply_to:
        returned["In-Reply-To"] = reply_to
    returned.set_content("Thank you")
    page = f"{'<div>' * 12}<!-- cf-{ATTEMPT}@shop.example -->"
    returned.add_alternative(page, subtype="html", cte=encoding)
    head, _, _ = report(to="receipts@shop.example").partition(b"text/rfc822-headers")
    raw = head + b"message/rfc822\n\n" + returned.as_bytes() + b"\n--b--\n"
    assert read_one(raw).attempt_id == attempt


def _encoded_status(raw):
    return re.sub(
        rb"(?s)(delivery-status\n)\n(.*?)(\n--b)",
        lambda m: m[1] + b"Content-Transfer-Encoding: base64\n\n" + base64.encodebytes(m[2]) + m[3],
        raw,
    )


@pytest.mark.parametrize(
    "change",
    [
        lambda raw: raw.replace(b"\n", b"\r\n"),
        lambda raw: raw.replace(b"\n", b"\r"),
        lambda raw: b"\xef\xbb\xbf\n" + raw,
        lambda raw: b"From MAILER-DAEMON Thu Apr 29 23:34:45 2027\n" + raw,
        lambda raw: raw.replace(b'boundary="b"', b'boundary="lost"'),
        lambda raw: raw.replace(b"message/delivery", b"message/global-delivery"),
        lambda raw: raw.replace(b"\n\nFinal", b"\nFinal"),
        lambda raw: b"From: a@shop.example\nContent-Type: message/rfc822\n\n" + raw,
        _encoded_status,
    ],
)
def test_a_report_is_read_however_it_was_saved_or_wrapped(change):
    event = read_one(change(report()))
    assert (event.state, event.recipient, event.status) == ("bounced", ADDRESS, "5.1.1")
    assert (event.attempt_id, event.original_message_id) == (ATTEMPT, "1@elsewhere.example")


@pytest.mark.parametrize("written", ["zoë@bücher.example", r"zo\x{EB}@b\x{FC}cher.example"])
def test_international_addresses_are_read(written):
    assert read_one(report(recipient=written)).recipient == "zoë@bücher.example"


def test_each_recipient_has_its_own_outcome():
    second = b"Original-Recipient: rfc822;b@x.org\nFinal-Recipient: rfc822;c@x.org\nAction: delayed"
    events = dsn.parse(report().replace(b"550 no\n", b"550 no\n\n" + second))
    assert [(r.original_recipient, r.recipient, r.state) for r in events] == [
        (None, ADDRESS, "bounced"),
        ("b@x.org", "c@x.org", "delayed"),
    ]


@pytest.mark.parametrize(
    ("text", "state", "cause"),
    [
        (f"<{ADDRESS}>:\nSorry, no such user. (#5.1.1)", "bounced", "no_such_mailbox"),
        (f"Zustellung an {ADDRESS} gescheitert. Hilfe: postmaster@x.org", "bounced", "other"),
        (f"This is a warning only. {ADDRESS}: mailbox full", "delayed", "mailbox_full"),
        ("Your mail could not be delivered.", "bounced", "other"),
    ],
)
def test_free_text_bounces_are_read(text, state, cause):
    event = read_one(letter(DAEMON, "Notice", text + COPY))
    assert (event.state, event.cause, event.recipient) == (state, cause, ADDRESS)


def test_words_in_the_returned_receipt_are_not_taken_for_the_servers():
    order_text = (
        "user unknown 5.1.1 eve@x.org\nFinal-Recipient: rfc822;eve@x.org\nAction: delivered"
    )
    event = read_one(letter(DAEMON, "Notice", f"<{ADDRESS}>: rejected" + COPY + order_text))
    assert (event.state, event.cause, event.recipient) == ("bounced", "other", ADDRESS)


@pytest.mark.parametrize(
    "raw",
    [
        letter(ADDRESS, "Automatic reply: receipt", "I cannot be reached", "Return-Path: <>\n"),
        letter(ADDRESS, "Abwesend", "Mail is not delivered", "Auto-Submitted: auto-replied\n"),
        letter(ADDRESS, "Re: Your receipt", "I can't be reached this week.", "Return-Path: <>\n"),
        letter(ADDRESS, "Away", "My reply is delayed; contact bo@x.org", "Return-Path: <>\n"),
        letter(ADDRESS, "Re: Undeliverable", "550 5.1.1 user unknown: bob@example.org"),
        letter("postmaster@example.org", "Maintenance on Sunday", "Ask bob@example.org"),
        letter(DAEMON, "Return receipt", f"Successfully delivered to {ADDRESS}"),
        report().replace(b"delivery-status", b"disposition-notification"),
    ],
)
def test_other_mail_reports_nothing_even_with_a_token(raw):
    event = read_one(raw)
    assert (event.state, event.complaint, event.attempt_id) == (None, False, None)


@pytest.mark.parametrize(
    ("sender", "text", "outcome"),
    [
        (
            "postmaster@example.org",
            f"Your message to <{ADDRESS}> was automatically rejected:\nQuota exceeded",
            ("bounced", "mailbox_full"),
        ),
        (ADDRESS, "Your message was deleted without being read.", (None, None)),
    ],
)
def test_an_automatic_deletion_is_a_bounce_only_if_the_server_refused(sender, text, outcome):
    parts = (
        f"--b\n\n{text}\n--b\nContent-Type: message/disposition-notification\n\n"
        "Disposition: automatic-action/MDN-sent-automatically; deleted\n--b--"
    )
    headers = "Return-Path: <>\nContent-Type: multipart/report; boundary=b\n"
    event = read_one(letter(sender, "Your receipt", parts, headers))
    assert (event.state, event.cause) == outcome


@pytest.mark.parametrize(("kind", "complaint"), [("abuse", True), ("auth-failure", False)])
def test_a_feedback_report_is_a_complaint_and_not_a_bounce(kind, complaint):
    raw = report().replace(b"delivery-status", b"feedback-report")
    event = read_one(raw.replace(b"Reporting-MTA", f"Feedback-Type: {kind}\nX".encode()))
    assert (event.state, event.complaint) == (None, complaint)


@pytest.mark.parametrize(
    ("subject", "complaint"), [("complaint about message from 192.0.2.1", True), ("Fwd:", False)]
)
def test_microsofts_complaint_without_a_report_is_tied_to_its_attempt(subject, complaint):
    raw = (
        f"From: staff@hotmail.com\nTo: abuse@shop.example\nSubject: {subject}\n"
        "Content-Type: multipart/mixed; boundary=b\n\n--b\nContent-Type: message/rfc822\n\n"
        f"X-HmXmrOriginalRecipient: {ADDRESS}\nMessage-ID: <cf-{ATTEMPT}@shop.example>\n\nHi\n--b--"
    )
    event = read_one(raw.encode())
    assert (event.state, event.complaint) == (None, complaint)
    assert event.attempt_id == (ATTEMPT if complaint else None)


@pytest.mark.parametrize(
    ("raw", "limit"),
    [
        (nested(5_000), "nested"),
        (b"Content-Type: message/rfc822\n\n" * 5_000, "nested"),
        (nested(1) + b"\n--b0\n" * 5_000, "parts"),
        (b"Subject: x\n" + b"\n" * 1_000_000, "lines"),
        (b'Content-Type: multipart/mixed; a="' + b";" * 1_000_000, "Content header"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_mail_past_a_limit_is_refused(raw, limit):
    with pytest.raises(TooLarge, match=limit):
        dsn.parse(raw)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 700), st.binary(max_size=8)), max_size=6))
def test_damaged_mail_is_read_or_refused_and_never_names_another_attempt(damage):
    raw = report()
    for at, junk in damage:
        raw = raw[:at] + junk + raw[at + 3 :]
    with contextlib.suppress(Unreadable):
        assert {event.attempt_id for event in dsn.parse(raw)} <= {ATTEMPT, None}
