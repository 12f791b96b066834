-- Only for events whose body has gone, since `bodies_by_age` holds the others.
CREATE INDEX events_by_age ON events (received_at) WHERE raw IS NULL;
