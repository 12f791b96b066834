import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from counterfoil_sandbox.simulators.mail import samples
from counterfoil_sandbox.simulators.mail.samples import ADDRESS, ATTEMPT
from event_ingest.domain.stored_event import to_storable
from event_ingest.providers import mailgun, postmark, resend, sendgrid, ses, stripe
from tests.ingest.config import ADDRESS_KEY

READERS = {
    module.__name__.rpartition(".")[2]: module.parse
    for module in (resend, sendgrid, postmark, mailgun, ses, stripe)
}


def read_one(provider, event):
    (event,) = READERS[provider](json.dumps(event).encode())
    return event


def from_resend(kind, **data):
    return "resend", {"type": f"email.{kind}", "data": data}


def resend_bounce(kind, subtype, **fields):
    return from_resend("bounced", bounce={"type": kind, "subType": subtype, **fields})


def from_sendgrid(kind, **fields):
    return "sendgrid", {"event": kind, **fields}


def from_postmark(kind, words=""):
    return "postmark", {"RecordType": "Bounce", "Type": kind, "Details": words}


def from_mailgun(severity, reason, **status):
    event = {"event": "failed", "severity": severity, "reason": reason}
    return "mailgun", event | {"delivery-status": status}


def from_ses(kind, subtype, **recipient):
    bounce = {"bounceType": kind, "bounceSubType": subtype}
    recipients = [{"emailAddress": ADDRESS, **recipient}]
    return "ses", {"eventType": "Bounce", "bounce": bounce | {"bouncedRecipients": recipients}}


def through_sns(provider, record):
    return provider, {"TopicArn": "arn:aws:sns:eu-west-1:1:mail", "Message": json.dumps(record)}


@pytest.mark.parametrize(
    ("sample", "state", "cause"),
    [
        (from_resend("sent"), "api_accepted", None),
        (from_resend("delivered"), "recipient_accepted", None),
        (from_resend("opened"), None, None),
        (from_resend("failed", failed={"reason": "reached_daily_quota"}), "failed", "quota"),
        (
            from_resend("bounced", bounce={"subType": "Suppressed"}),
            "suppressed",
            "suppression_list",
        ),
        (resend_bounce("Transient", "General", message="A general bounce."), None, None),
        (resend_bounce("Transient", "General", diagnosticCode=[None]), None, None),
        (resend_bounce("Transient", "General", diagnosticCode=["4.4.7"]), "bounced", "expired"),
        (resend_bounce("Transient", "General", message="554 4.4.7"), "bounced", "expired"),
        (resend_bounce("Transient", "General", diagnosticCode=["5.1.1"]), "bounced", "other"),
        (resend_bounce("Transient", "MailboxFull"), "bounced", "mailbox_full"),
        (resend_bounce("Undetermined", "Undetermined"), "bounced", "other"),
        (resend_bounce("Permanent", "General"), "bounced", "hard_bounce"),
        (from_sendgrid("delivered"), "recipient_accepted", None),
        (from_sendgrid("deferred", response="421 timed out"), "delayed", "network"),
        (from_sendgrid("bounce", type="blocked", reason="no such user"), "bounced", "other"),
        (from_sendgrid("bounce", type="bounce", status="5.2.2"), "bounced", "mailbox_full"),
        (from_sendgrid("dropped", reason="Bounced Address"), "suppressed", "suppression_list"),
        (from_sendgrid("dropped", reason="Invalid"), "failed", "other"),
        (from_postmark("HardBounce"), "bounced", "hard_bounce"),
        (from_postmark("SoftBounce", "mailbox full"), "bounced", "mailbox_full"),
        (from_postmark("SpamNotification"), "bounced", "policy"),
        (from_sendgrid("bounce", bounce_classification="Reputation"), "bounced", "policy"),
        (
            from_sendgrid("bounce", bounce_classification="Invalid Address"),
            "bounced",
            "hard_bounce",
        ),
        (from_mailgun("permanent", "bounce"), "bounced", "hard_bounce"),
        (from_mailgun("permanent", "bounce", **{"bounce-type": "soft"}), "bounced", "other"),
        (from_mailgun("permanent", "blacklisted", message="no such user"), "bounced", "policy"),
        (from_ses("Permanent", "EmailValidationSuppressed"), "suppressed", "suppression_list"),
        (from_ses("Permanent", "UnsubscribedRecipient"), "suppressed", "suppression_list"),
        (from_ses("Permanent", "NoEmail"), "bounced", "no_such_mailbox"),
        (from_ses("Transient", "CustomTimeoutExceeded"), "bounced", "expired"),
        (from_postmark("Transient"), "delayed", "other"),
        (("postmark", {"RecordType": "Delivery"}), "recipient_accepted", None),
        (("mailgun", {"event": "rejected"}), "failed", "other"),
        (from_resend("suppressed"), "suppressed", "suppression_list"),
        (("ses", {"eventType": "DeliveryDelay"}), "delayed", "other"),
        (through_sns(*from_ses("Permanent", "General")), "bounced", "hard_bounce"),
        (from_postmark("AutoResponder"), None, None),
        (from_mailgun("temporary", "generic"), "delayed", "other"),
        (from_mailgun("permanent", "old"), "bounced", "expired"),
        (from_mailgun("permanent", "suppress-bounce"), "suppressed", "suppression_list"),
        (from_ses("Permanent", "General"), "bounced", "hard_bounce"),
        (from_ses("Transient", "MailboxFull"), "bounced", "mailbox_full"),
        (from_ses("Transient", "General", status="4.4.7"), "bounced", "expired"),
        pytest.param(from_ses("Transient", "General"), None, None, id="out of office"),
    ],
)
def test_each_providers_words_become_one_state_and_cause(sample, state, cause):
    event = read_one(*sample)
    assert (event.problem, event.state, event.cause) == (None, state, cause)
    assert not event.complaint


@pytest.mark.parametrize(
    ("provider", "event"),
    [
        from_resend("complained"),
        from_sendgrid("spamreport"),
        from_postmark("SpamComplaint"),
        ("postmark", {"RecordType": "SpamComplaint"}),
        ("mailgun", {"event": "complained"}),
        ("ses", {"eventType": "Complaint"}),
    ],
)
def test_a_complaint_is_a_flag_and_not_a_state(provider, event):
    event = read_one(provider, event)
    assert (event.complaint, event.state) == (True, None)


@pytest.mark.parametrize("kind", ["not-spam", "auth-failure", "virus"])
def test_ses_feedback_that_no_recipient_gave_is_not_a_complaint(kind):
    record = {"eventType": "Complaint", "complaint": {"complaintFeedbackType": kind}}
    assert not read_one("ses", record).complaint


@pytest.mark.parametrize(("to", "cause"), [(ADDRESS, "hard_bounce"), ("team@x.org", "other")])
def test_an_ses_bounce_of_a_forwarded_copy_does_not_condemn_our_recipient(to, cause):
    provider, record = from_ses("Permanent", "General")
    assert read_one(provider, record | {"mail": {"destination": [to]}}).cause == cause


def test_a_late_bounce_without_our_tag_is_tied_by_our_message_id():
    event = read_one(*from_sendgrid("bounce", **{"smtp-id": f"<cf-{ATTEMPT}@shop.example>"}))
    assert event.attempt_id == ATTEMPT


def test_sendgrids_id_is_published_as_the_reply_to_the_send_gave_it():
    event = read_one(*from_sendgrid("delivered", sg_message_id="a.b-c.filterdrecv-1-2.0"))
    assert to_storable("sendgrid", event, "key").message.provider_message_id == "a.b-c"


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.just(ADDRESS),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=3,
)


def slots(node):
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in keys:
        yield node, key
        yield from slots(node[key])


@pytest.mark.parametrize("provider", READERS)
@settings(max_examples=60)
@given(st.integers(0, 99), VALUES)
def test_any_value_in_any_field_spoils_no_neighbour_and_leaks_no_address(provider, place, value):
    good, odd = (
        samples.stripe_event() if provider == "stripe" else samples.bounce(provider) for _ in "12"
    )
    if provider == "sendgrid":
        (good,), (odd,) = good, odd
    odd = copy.deepcopy(odd)
    places = list(slots(odd))
    node, key = places[place % len(places)]
    node[key] = value

    first, second = READERS[provider](json.dumps([odd, good]).encode())

    alone = read_one(provider, good)
    assert (second.problem, second.state, second.stripe) == (None, alone.state, alone.stripe)
    assert "raised" not in (first.problem or "")
    row, message = to_storable(provider, first, ADDRESS_KEY)
    assert ADDRESS not in f"{row._replace(raw=None)} {message!r}"
