"""Logging in with OAuth to real servers, which ask the token's issuer whether it is valid."""

import pytest

from receipt_sender.domain.outcomes import Accepted, Fault, Refused, Retry
from tests.receipts.mail.emails import an_email, go_ahead, provider_for
from tests.support.waiting import eventually


@pytest.fixture
def imap_account(dovecot, issuer):
    return (
        dovecot.settings(issuer.user)
        | issuer.settings("imap", issuer.url)
        | {"imap_password": None}
    )


async def case_summaries(ingest):
    await ingest.step("mailbox")
    return [case["summary"] for case in await ingest.items("/v1/cases")]


@pytest.mark.parametrize("grant", ["client_credentials", "refresh_token"])
async def test_the_mailbox_is_read_with_one_token_until_that_is_revoked(
    start, dovecot, issuer, imap_account, grant
):
    if grant == "refresh_token":
        imap_account["imap_oauth_refresh_token"] = issuer.refresh_token
    before, logins = issuer.issued, dovecot.log().count("method=XOAUTH2, rip")
    async with start(**imap_account) as ingest:
        assert [await case_summaries(ingest) for _ in range(2)] == [[], []]
        assert issuer.issued == before + 1
        issuer.valid.clear()
        await ingest.age(days=1)
        (summary,) = await case_summaries(ingest)
        assert "logging in failed" in summary
        assert await case_summaries(ingest) == []
        assert issuer.issued == before + 2
    assert dovecot.log().count("method=XOAUTH2, rip") >= logins + 3


async def test_a_rotated_refresh_token_outlasts_a_restart(start, issuer, imap_account):
    imap_account["imap_oauth_refresh_token"] = issuer.refresh_token
    before = issuer.issued
    for _ in range(2):
        async with start(**imap_account) as ingest:
            await case_summaries(ingest)
    assert issuer.issued == before + 2


async def test_a_wrong_client_secret_is_a_case_that_names_it(start, imap_account):
    async with start(**imap_account | {"imap_oauth_client_secret": "wrong"}) as ingest:
        (summary,) = await case_summaries(ingest)
    assert "oauth_invalid_client" in summary


@pytest.fixture
def smtp_account(postfix, dovecot, issuer):
    server = {"smtp_host": "127.0.0.1", "smtp_port": postfix.submission_port}
    return server | {"smtp_ca_file": dovecot.ca_file} | issuer.settings("smtp", issuer.url)


async def test_postfix_relays_for_a_token_and_a_revoked_one_is_replaced_unnoticed(
    issuer, postfix, far_server, smtp_account
):
    before = issuer.issued
    async with provider_for(smtp_account) as smtp:
        assert (await smtp.check()).ok, postfix.log()
        issuer.valid.clear()
        assert isinstance(await smtp.send(an_email("oauth@faraway.test"), go_ahead), Accepted)
    assert issuer.issued == before + 2
    await eventually(lambda: ["oauth@faraway.test"] in (m.rcpt_tos for m in far_server.messages))


async def test_a_second_sender_logs_in_with_the_first_ones_rotated_token(
    start, issuer, smtp_account
):
    smtp_account["smtp_oauth_refresh_token"] = issuer.refresh_token
    async with start() as service:  # Every service's schema has the table of refresh tokens.
        for _ in range(2):
            async with provider_for(smtp_account, service.db) as smtp:
                assert (await smtp.check()).ok


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ({"smtp_oauth_client_secret": "wrong"}, "oauth_invalid_client"),
        ({"smtp_username": "someone-else@shop.test"}, "smtp_auth_535_5.7.8"),
    ],
)
async def test_a_refused_client_or_token_is_the_accounts_fault(smtp_account, mistake, cause):
    async with provider_for(smtp_account | mistake) as smtp:
        assert await smtp.send(an_email(), go_ahead) == Refused(cause, Fault.ACCOUNT)


async def test_a_token_endpoint_that_is_down_is_tried_again(smtp_account, closed_port):
    url = f"http://127.0.0.1:{closed_port}/token"
    async with provider_for(smtp_account, smtp_oauth_token_url=url) as smtp:
        assert await smtp.send(an_email(), go_ahead) == Retry("oauth_connect_failed")
