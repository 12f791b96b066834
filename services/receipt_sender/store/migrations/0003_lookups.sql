-- For a search by address, and for the receipts that a suppression held back.
DROP INDEX sendgrid_attempts_by_address;
CREATE INDEX attempts_by_address ON attempts (address_hash, started_at);

-- The twelve digits of the number printed on a receipt, as `document_number` in Python gives them.
CREATE FUNCTION receipt_digits(receipt_key text) RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    digest bytea := sha256(convert_to(receipt_key, 'UTF8'));
    digits text := '';
BEGIN
    FOR i IN 0..11 LOOP
        digits := digits || substr('0123456789ABCDEFGHJKMNPQRSTVWXYZ', get_byte(digest, i) % 32 + 1, 1);
    END LOOP;
    RETURN digits;
END $$;

-- A receipt's own digits are kept with its snapshot.
CREATE INDEX credit_notes_by_number ON receipts ((receipt_digits(receipt_key) COLLATE "C"))
    WHERE receipt_key LIKE 'credit%';
