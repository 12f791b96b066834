-- A credit note and its correction are rows of `receipts`, so they are sent and followed as a
-- receipt is. A payment still has one receipt, and each of its refunds has one of the other two.
ALTER TABLE receipts
    ADD COLUMN kind text NOT NULL DEFAULT 'receipt'
        CHECK (kind IN ('receipt', 'credit_note', 'credit_note_correction')),
    ADD COLUMN refund_id text COLLATE "C" NOT NULL DEFAULT '',
    DROP CONSTRAINT receipts_payment_id_key,
    ADD UNIQUE (payment_id, kind, refund_id);

-- What payment.adjusted has said of each refund. It may come before the payment's confirmation.
CREATE TABLE refunds (
    payment_id        text COLLATE "C",
    refund_id         text COLLATE "C",
    asset             text NOT NULL,
    amount            numeric NOT NULL,
    created_at        timestamptz NOT NULL,
    -- From the first message that said it succeeded, and the last that said it failed.
    succeeded_version integer,
    succeeded_at      timestamptz,
    failed_version    integer,
    failed_at         timestamptz,
    PRIMARY KEY (payment_id, refund_id)
);

-- The topic still holds refunds from before this upgrade. Their buyers expect no email now.
CREATE TABLE credit_notes_start (at timestamptz NOT NULL);
INSERT INTO credit_notes_start
SELECT date_trunc('second', clock()) WHERE EXISTS (SELECT FROM receipts);

-- What the last PDF said that can change later, so that a download gives the same file.
CREATE TABLE pdf_parties (
    receipt_key    text COLLATE "C" PRIMARY KEY REFERENCES receipts,
    merchant       text NOT NULL,
    support_email  text,
    seller_name    text NOT NULL,
    seller_address text NOT NULL,
    seller_tax_id  text NOT NULL,
    recipient_name text,
    locale         text
);
