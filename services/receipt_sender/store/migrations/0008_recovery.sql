-- After a restore: the customer gave an address after the backup, and we no longer have it.
ALTER TABLE recipients ADD COLUMN lost boolean NOT NULL DEFAULT false CHECK (NOT lost OR email IS NULL);

-- The last erasure of this customer that was carried out here. It stays when they give a new address.
ALTER TABLE recipients ADD COLUMN erased_at timestamptz;

-- When each erasure of a known customer was made. The event about their address has the same time.
CREATE TABLE erasure_times (at timestamptz PRIMARY KEY);

-- A resent receipt has several attempts, so the history keeps the last status of each. A status
-- that names no attempt has an empty id.
ALTER TABLE history ADD COLUMN attempt_id text COLLATE "C" NOT NULL DEFAULT '',
    DROP CONSTRAINT history_pkey, ADD PRIMARY KEY (receipt_key, attempt_id);

-- After a restore: bounces and complaints whose suppression an operator had lifted. When they are
-- read again they suppress nothing.
CREATE TABLE lifted (
    attempt_id text COLLATE "C",
    complaint  boolean,
    PRIMARY KEY (attempt_id, complaint)
);
