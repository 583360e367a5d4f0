-- $1 id, $2 fingerprint, $3 token, $4 lease, $5 ttl, $6 transactional, $7 room for a new record.
-- A key is free once its record has expired, or once a transactional request has outlived its
-- lease: that one rolls back when it finds the token changed. A repeat only reads.
WITH existing AS (
    SELECT fingerprint, response, running_until,
        expires_at <= now() OR (transactional AND response IS NULL AND running_until <= now())
            AS is_free
    FROM curfew_idempotency WHERE id = $1
), granted AS (
    INSERT INTO curfew_idempotency AS held
        (id, fingerprint, token, transactional, running_until, expires_at)
    SELECT $1, $2, $3, $6, now() + make_interval(secs => $4), now() + make_interval(secs => $4 + $5)
    WHERE coalesce((SELECT is_free FROM existing), $7)
    ON CONFLICT (id) DO UPDATE SET
        fingerprint = excluded.fingerprint, token = excluded.token,
        transactional = excluded.transactional, running_until = excluded.running_until,
        expires_at = excluded.expires_at, response = NULL
    WHERE held.expires_at <= now()
        OR (held.transactional AND held.response IS NULL AND held.running_until <= now())
    RETURNING 1
)
SELECT CASE
        WHEN EXISTS (SELECT FROM granted) THEN 1 -- granted
        WHEN coalesce(is_free, $7) THEN 0        -- another claim came first, too late to be seen
        WHEN is_free IS NULL THEN 2              -- full
        WHEN fingerprint <> $2 THEN 3            -- other payload
        WHEN response IS NOT NULL THEN 4         -- completed
        WHEN running_until > now() THEN 5        -- running
        ELSE 6                                   -- abandoned
    END::bigint,
    CASE WHEN NOT is_free AND fingerprint = $2 THEN response END
FROM (SELECT) AS one_row LEFT JOIN existing ON true
