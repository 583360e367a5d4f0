DO $$ BEGIN
    -- The number is "curfew" in ASCII.
    PERFORM pg_advisory_xact_lock(109356081636727);

    CREATE TABLE IF NOT EXISTS curfew_idempotency (
        id bytea PRIMARY KEY,
        fingerprint bytea NOT NULL,
        token bytea NOT NULL,
        transactional boolean NOT NULL,
        running_until timestamptz NOT NULL,
        expires_at timestamptz NOT NULL,
        response bytea
    );
    CREATE INDEX IF NOT EXISTS curfew_idempotency_expiry ON curfew_idempotency (expires_at);

    CREATE TABLE IF NOT EXISTS curfew_idempotency_version (version integer PRIMARY KEY);
    INSERT INTO curfew_idempotency_version VALUES (1) ON CONFLICT DO NOTHING;
END $$
