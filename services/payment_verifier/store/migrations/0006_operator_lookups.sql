-- It is part of the order's version, so an action chosen before a dismissal is refused after it.
ALTER TABLE orders ADD COLUMN dismissals integer NOT NULL DEFAULT 0;

-- Words that a person may search by and that many payments may share, such as a memo or a payer.
-- Only a word's hash is stored, which is a seventh of the size of a Stellar address.
CREATE FUNCTION term_hash(term text) RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
    SELECT hashtextextended(term COLLATE "C", 0)
$$;

CREATE TABLE search_terms (
    term_hash  bigint NOT NULL,
    stored_at  timestamptz NOT NULL,
    payment_id text COLLATE "C" NOT NULL,
    PRIMARY KEY (term_hash, stored_at, payment_id)
);

-- The stored JSON is read with patterns, because PostgreSQL cannot parse JSON that holds a NUL.
INSERT INTO search_terms
SELECT DISTINCT term_hash(btrim(term)), stored_at, payment_id FROM payments, LATERAL (VALUES
    (substring(facts FROM '"source":"(\w+)"')),
    (substring(verdict FROM '"payer":"(\w+)"')),
    (substring(request FROM '"memo":\{"type":"\w+","value":"([^"\\@]+)"'))
) AS found (term)
WHERE btrim(term) <> '';

CREATE INDEX adjustments_by_status ON adjustments (kind, status, created_at, adjustment_id);

-- For saying whether an order's confirmation has left, however full the outbox is.
CREATE INDEX outbox_confirmations ON outbox (key) WHERE topic = 'payments.confirmed.v1';
