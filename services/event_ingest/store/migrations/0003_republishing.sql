-- The rest of each email.event, so that it can be published again if Kafka loses it. These are null
-- for other events, and for those that version 0.1 stored.
ALTER TABLE events
    ADD COLUMN occurred_at timestamptz,
    ADD COLUMN complaint boolean,
    ADD COLUMN recipient_hash bytea;
