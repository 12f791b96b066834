-- Evidence is only ever looked up by subject. An index on that alone stores each subject once for
-- all of its entries, where the primary key stored it for each. `id` comes from a sequence, so it
-- needs no index to be unique.
ALTER TABLE evidence DROP CONSTRAINT evidence_pkey;
CREATE INDEX evidence_by_subject ON evidence (subject);

-- Without this or a primary key, a table in a logical publication could not be erased or pruned.
ALTER TABLE evidence REPLICA IDENTITY FULL;
