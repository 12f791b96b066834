-- A payment's receipt and credit notes share one snapshot, so it is now kept by payment id.
ALTER TABLE snapshots RENAME TO snapshots_by_receipt;
ALTER INDEX snapshots_pkey RENAME TO snapshots_by_receipt_pkey;

CREATE TABLE snapshots (
    payment_id text COLLATE "C" PRIMARY KEY,
    -- Of the receipt's number. They are here because this row is written once, and a receipt's
    -- row, with all of its indexes, at every step.
    digits     text COLLATE "C" NOT NULL,
    -- The payment.confirmed message. Those stored from now on are compressed.
    confirmed  bytea NOT NULL,
    -- The fields that an operator replaced, as JSON.
    amended    text
);
INSERT INTO snapshots
SELECT payment_id, receipt_digits(receipt_key), convert_to(confirmed, 'UTF8')
FROM snapshots_by_receipt JOIN receipts USING (receipt_key) WHERE kind = 'receipt';
DROP TABLE snapshots_by_receipt;

CREATE INDEX snapshots_by_number ON snapshots (digits);

-- Room left on a page helps only updates that change no indexed column, and nearly all change one.
ALTER TABLE receipts RESET (fillfactor);
