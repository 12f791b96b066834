CREATE FUNCTION hour_of(at timestamptz) RETURNS timestamptz LANGUAGE sql IMMUTABLE AS $$
    SELECT date_bin('1 hour', at, timestamptz '2000-01-01 00:00Z')
$$;

-- Each hour's credits and account entries, added up by a worker. The books are read from these
-- totals, and a filtered list uses them to skip the hours in which nothing matches.
CREATE TABLE hourly_totals (
    hour     timestamptz NOT NULL,
    network  text COLLATE "C" NOT NULL,
    -- Null for credits that are in no watched account's history.
    account  text COLLATE "C",
    asset    text COLLATE "C" NOT NULL,
    figure   text NOT NULL,
    amount   numeric NOT NULL,
    first_at timestamptz NOT NULL,
    last_at  timestamptz NOT NULL,
    -- The last characters of each destination of these credits. Null for account entries.
    destination_endings text[]
);
CREATE INDEX hourly_totals_by_hour ON hourly_totals (hour);
CREATE INDEX account_entries_by_time ON account_entries (closed_at);

-- While an hour is listed here, its totals are out of date and readers use its rows instead. Writers
-- only add rows, so none waits for another.
CREATE TABLE changed_hours (hour timestamptz NOT NULL)
    WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000, vacuum_truncate = off);

-- A credit that a refund takes also makes a refund of the outgoing payment with the same id. That
-- can be in an earlier hour, if the refund was completed by the claim of a claimable balance.
-- PostgreSQL inlines this function, and OFFSET 0 keeps it to one lookup for each such credit.
CREATE FUNCTION hour_of_refund(credit_id text, payment_id text) RETURNS SETOF timestamptz LANGUAGE sql STABLE AS $$
    SELECT hour_of(closed_at) FROM account_entries WHERE entry_id = $1 AND starts_with($2, 'refund@') OFFSET 0
$$;

CREATE FUNCTION note_hours_of_credits() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    INSERT INTO changed_hours SELECT hour_of(coalesce(closed_at, recorded_at)) FROM changed
    UNION SELECT hour FROM changed, hour_of_refund(credit_id, payment_id) AS hour;
    RETURN NULL;
END $$;

-- Most updates only say when a credit is next looked at, which changes no total.
CREATE FUNCTION note_hours_of_updated_credits() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    INSERT INTO changed_hours SELECT hour_of(at) FROM (
        SELECT credit_id, coalesce(closed_at, recorded_at) AS at, network, account, destination,
               asset, amount, payment_id, standing
        FROM (TABLE old_rows UNION ALL TABLE new_rows) AS either
        GROUP BY 1, 2, 3, 4, 5, 6, 7, 8, 9 HAVING count(*) = 1) AS differing
    UNION SELECT hour FROM new_rows, hour_of_refund(credit_id, payment_id) AS hour;
    RETURN NULL;
END $$;

CREATE FUNCTION note_hours_of_entries() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    INSERT INTO changed_hours SELECT DISTINCT hour_of(closed_at) FROM changed;
    RETURN NULL;
END $$;

-- Each runs once for a statement, however many rows it writes. The service only inserts entries and
-- never deletes a credit. The other triggers keep the totals right after a repair by hand.
CREATE TRIGGER inserted AFTER INSERT ON credits REFERENCING NEW TABLE AS changed
    EXECUTE FUNCTION note_hours_of_credits();
CREATE TRIGGER updated AFTER UPDATE ON credits REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows
    EXECUTE FUNCTION note_hours_of_updated_credits();
CREATE TRIGGER deleted AFTER DELETE ON credits REFERENCING OLD TABLE AS changed
    EXECUTE FUNCTION note_hours_of_credits();
CREATE TRIGGER inserted AFTER INSERT ON account_entries REFERENCING NEW TABLE AS changed
    EXECUTE FUNCTION note_hours_of_entries();
CREATE TRIGGER updated_from AFTER UPDATE ON account_entries REFERENCING OLD TABLE AS changed
    EXECUTE FUNCTION note_hours_of_entries();
CREATE TRIGGER updated_to AFTER UPDATE ON account_entries REFERENCING NEW TABLE AS changed
    EXECUTE FUNCTION note_hours_of_entries();
CREATE TRIGGER deleted AFTER DELETE ON account_entries REFERENCING OLD TABLE AS changed
    EXECUTE FUNCTION note_hours_of_entries();

-- A bulk load often turns ordinary triggers off.
ALTER TABLE credits ENABLE ALWAYS TRIGGER inserted, ENABLE ALWAYS TRIGGER deleted;
ALTER TABLE account_entries ENABLE ALWAYS TRIGGER inserted, ENABLE ALWAYS TRIGGER deleted;

-- For searching the money that no order has. A credit is due until the credits worker has placed
-- it, so one that pays an order never enters these.
CREATE INDEX credits_for_no_order_by_payer ON credits (payer, closed_at)
    WHERE payment_id IS NULL AND sent_for IS NULL AND due_at IS NULL AND account IS NOT NULL;
CREATE INDEX credits_for_no_order_by_memo ON credits (memo, closed_at)
    WHERE payment_id IS NULL AND sent_for IS NULL AND due_at IS NULL AND account IS NOT NULL
      AND memo IS NOT NULL;
