-- After a restore, the operators' decisions that wait for their subject to be read again. The
-- table is empty at all other times.
CREATE TABLE pending_decisions (
    event_id    text PRIMARY KEY,
    -- The order, or else the dead letter's digest, whose erasure removes this decision's text.
    erased_with text COLLATE "C",
    event       json NOT NULL,
    tries       integer NOT NULL DEFAULT 0,
    due_at      timestamptz NOT NULL DEFAULT clock()
);
CREATE INDEX pending_decisions_due ON pending_decisions (due_at);

-- Requests to publish a topic's events again. A row stays, so that a rewind does not repeat it.
CREATE TABLE republications (
    event_id text PRIMARY KEY,
    topic    text NOT NULL,
    since    timestamptz,
    until    timestamptz NOT NULL DEFAULT clock(),
    cursor   text,
    done     boolean NOT NULL DEFAULT false
);
