-- Version 1 of the tables, with a record in each state. Never edit this file: every release must
-- open it. The caller is "ada", and each request is POST /orders with the body "an order".
CREATE TABLE curfew_idempotency (
    id bytea PRIMARY KEY,
    fingerprint bytea NOT NULL,
    token bytea NOT NULL,
    transactional boolean NOT NULL,
    running_until timestamptz NOT NULL,
    expires_at timestamptz NOT NULL,
    response bytea
);
CREATE INDEX curfew_idempotency_expiry ON curfew_idempotency (expires_at);
CREATE TABLE curfew_idempotency_version (version integer PRIMARY KEY);
INSERT INTO curfew_idempotency_version VALUES (1);

-- The key "completed".
INSERT INTO curfew_idempotency VALUES (
    '\x1d4cc04b11e7f216beae1a1d86bbb4d5ffceb93dafa98d2f582f5b167f0d9c56',
    '\xe3fd63de4c16728a91041935117c605c21a1ee9d11b75ace406fb59ed72f8c76',
    '\x00000000000000000000000000000001', true, '2020-01-01Z', '2999-01-01Z',
    '\x0100c9000000000000000100000000000000086c6f636174696f6e00000000000000092f6f72646572732f3700000000000000006f726465722037'
);

-- The key "running".
INSERT INTO curfew_idempotency VALUES (
    '\xc3052a0021abea4a0f2faba30a094e776f885d863c49a3d78191c3ef7e9d9e5e',
    '\xe3fd63de4c16728a91041935117c605c21a1ee9d11b75ace406fb59ed72f8c76',
    '\x00000000000000000000000000000002', false, '2999-01-01Z', '2999-01-01Z', NULL
);

-- The key "abandoned".
INSERT INTO curfew_idempotency VALUES (
    '\xe66cb04b63366c596cee2b0a1cc39d5a68cba74ef22f74e75ddc9ca31aeaa00d',
    '\xe3fd63de4c16728a91041935117c605c21a1ee9d11b75ace406fb59ed72f8c76',
    '\x00000000000000000000000000000003', false, '2020-01-01Z', '2999-01-01Z', NULL
);

-- The key "not kept".
INSERT INTO curfew_idempotency VALUES (
    '\xe5fd76c5b066aacf9a965f916b96eb6eb9c39ba271fcbcf9c881e12560b67016',
    '\xe3fd63de4c16728a91041935117c605c21a1ee9d11b75ace406fb59ed72f8c76',
    '\x00000000000000000000000000000004', false, '2020-01-01Z', '2999-01-01Z', '\x00'
);

-- The key "rolled back".
INSERT INTO curfew_idempotency VALUES (
    '\x2ba1de5ad15b50d5a9b5b00e8577b81034f65b7f5c48635fb04f884dbc9a11a2',
    '\xe3fd63de4c16728a91041935117c605c21a1ee9d11b75ace406fb59ed72f8c76',
    '\x00000000000000000000000000000005', true, '2020-01-01Z', '2999-01-01Z', NULL
);
