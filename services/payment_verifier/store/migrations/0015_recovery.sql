-- What we published after the backup from which this database was restored. Each row is deleted
-- once the database has caught up with it, so the table is empty at all other times.
CREATE TABLE forgotten (
    subject  text COLLATE "C" NOT NULL,
    kind     text NOT NULL,
    order_id text COLLATE "C" NOT NULL,
    version  integer NOT NULL,
    event    json NOT NULL,
    -- When the order is next locked for its sake. Null once that has been done.
    due_at   timestamptz DEFAULT clock(),
    PRIMARY KEY (subject, kind)
);
CREATE INDEX forgotten_by_order ON forgotten (order_id);
CREATE INDEX forgotten_due ON forgotten (due_at) WHERE due_at IS NOT NULL;

-- Each restore, with the last time at which the backup shows the verifier at work.
CREATE TABLE restores (
    restored_at  timestamptz NOT NULL DEFAULT clock(),
    backed_up_at timestamptz
);
