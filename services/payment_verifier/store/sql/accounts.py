"""Watched accounts and their history."""

_COLUMNS = """
network, account, own, wanted_from, last_pay_by, cursor, read_from, read_to, (SELECT clock()),
balance_wanted_at
"""

# An account that is new just after a restore may have been watched at any time since the backup.
SET_OWN = """
WITH dropped AS (
    UPDATE watched_accounts SET own = false WHERE network = $1 AND own AND account <> ALL($2)
)
INSERT INTO watched_accounts (network, account, own, wanted_from)
SELECT $1, account, true, least(clock(), (
    SELECT min(backed_up_at) FROM restores WHERE restored_at > clock() - interval '1 day'))
FROM unnest($2::text[]) AS account
ON CONFLICT (network, account) DO UPDATE SET own = true
"""

WATCH = f"""
INSERT INTO watched_accounts AS old (network, account, wanted_from, last_pay_by, own)
SELECT *, false FROM unnest($1::text[], $2::text[], $3::timestamptz[], $4::timestamptz[])
ON CONFLICT (network, account) DO UPDATE SET
    wanted_from = least(old.wanted_from, excluded.wanted_from),
    last_pay_by = greatest(old.last_pay_by, excluded.last_pay_by)
RETURNING {_COLUMNS}
"""

# The clock does not end the watch, so that downtime cannot cut it short.
_STILL_WANTED = """
(own OR (last_pay_by IS NOT NULL
         AND (read_to IS NULL OR read_to < last_pay_by + $1::interval OR wanted_from < read_from)))
"""

WATCHED = f"SELECT {_COLUMNS} FROM watched_accounts WHERE {_STILL_WANTED} AND network = $2"

# An account whose watch has ended starts afresh, and does not read the months in between.
FORGET_ENDED = f"""
DELETE FROM watched_accounts
WHERE (network, account) IN (SELECT * FROM unnest($2::text[], $3::text[])) AND NOT {_STILL_WANTED}
"""

ADVANCE = f"""
UPDATE watched_accounts
SET cursor = $4, read_from = least(read_from, $5), read_to = greatest(read_to, $6)
WHERE network = $1 AND account = $2 AND cursor IS NOT DISTINCT FROM $3
RETURNING {_COLUMNS}
"""

# A payment may have stored and taken a credit before the account's history shows it.
ADD_CREDITS = """
INSERT INTO credits (network, account, credit_id, tx_hash, destination, asset, amount, payer,
                     ledger, closed_at, memo_type, memo, reference, balance_id, sent_at, due_at)
SELECT $1, $2, *, clock() FROM unnest(
    $3::text[], $4::text[], $5::text[], $6::text[], $7::text[]::numeric[], $8::text[],
    $9::bigint[], $10::timestamptz[], $11::text[], $12::text[], $13::text[], $14::text[],
    $15::timestamptz[])
ON CONFLICT (credit_id) DO UPDATE SET
    (account, ledger, closed_at, memo_type, memo, reference, balance_id, sent_at, due_at) = (
        excluded.account, excluded.ledger, excluded.closed_at, excluded.memo_type, excluded.memo,
        excluded.reference, excluded.balance_id, excluded.sent_at, excluded.due_at),
    payer = coalesce(credits.payer, excluded.payer)
WHERE credits.account IS NULL
   -- A claim may have been read before the transaction that made its claimable balance.
   OR credits.sent_at IS NULL AND excluded.sent_at IS NOT NULL AND credits.payment_id IS NULL
"""

ADD_ENTRIES = """
INSERT INTO account_entries
SELECT $1, $2, * FROM unnest(
    $3::text[], $4::text[], $5::text[], $6::text[], $7::text[]::numeric[], $8::text[],
    $9::bigint[], $10::timestamptz[])
ON CONFLICT DO NOTHING
"""

ADD_CLAIMABLE_BALANCES = """
INSERT INTO claimable_balances
SELECT $1, $2, * FROM unnest(
    $3::text[], $4::text[], $5::text[], $6::text[]::numeric[], $7::text[], $8::bigint[],
    $9::timestamptz[], $10::text[], $11::text[], $12::text[])
ON CONFLICT DO NOTHING
"""

MARK_CLAIMED = """
UPDATE claimable_balances AS made SET claimed_at = claim.at
FROM unnest($3::text[], $4::timestamptz[]) AS claim (balance_id, at)
WHERE network = $1 AND account = $2 AND made.balance_id = claim.balance_id
RETURNING made.balance_id, payer, memo_type, memo, reference, closed_at AS sent_at
"""

_CLAIMABLE_BALANCES = """
SELECT balance_id, tx_hash, asset, amount::text, payer, ledger, closed_at, memo_type, memo,
       reference
FROM claimable_balances WHERE network = $1 AND account = $2
"""

BALANCES_WITH_IDS = f"{_CLAIMABLE_BALANCES} AND balance_id = ANY($3::text[])"

AWAITED_BALANCES = f"""
{_CLAIMABLE_BALANCES} AND claimed_at IS NULL AND reference IN (
    SELECT reference FROM payments WHERE state = 'awaiting_provider')
"""

ADD_BALANCES = """
WITH new AS (
    SELECT * FROM unnest($3::text[], $4::text[]::numeric[], $5::bigint[], $6::timestamptz[])
        AS new (asset, amount, ledger, closed_at)
), replaced AS (
    DELETE FROM account_balances AS old USING new
    WHERE (old.network, old.account, old.asset) = ($1, $2, new.asset)
        AND old.closed_at >= date_trunc('hour', new.closed_at, 'UTC')
        AND old.closed_at < new.closed_at
        AND old.closed_at > (SELECT min(closed_at) FROM account_balances
                             WHERE (network, account, asset) = ($1, $2, new.asset))
)
INSERT INTO account_balances SELECT $1, $2, * FROM new ON CONFLICT DO NOTHING
"""

ADD_GAP = (
    "INSERT INTO account_gaps VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING RETURNING true"
)

GAPS = "SELECT since, until, summary FROM account_gaps WHERE network = $1 AND account = $2"

_IN_PERIOD = "network = $1 AND account = $2 AND closed_at > $3 AND closed_at <= $4"

MOVED = f"""
SELECT asset, sum(amount) FROM (
    SELECT asset, amount FROM credits WHERE {_IN_PERIOD}
    UNION ALL SELECT asset, amount FROM account_entries WHERE {_IN_PERIOD}) AS changes
GROUP BY asset
"""
