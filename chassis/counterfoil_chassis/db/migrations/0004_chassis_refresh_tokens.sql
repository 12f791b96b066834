-- The newest OAuth refresh token that descends from each configured one.
CREATE TABLE refresh_tokens (
    -- A digest of the configured token.
    grant_id text COLLATE "C" PRIMARY KEY,
    -- Encrypted with a key that comes from the configured token. Null until that is first replaced.
    encrypted bytea
);
