//! A record that commits in the handler's own transaction.

use std::time::Duration;

use http::StatusCode;
use tower_curfew::{BoxError, Deadline, IdempotencyClaim, IdempotencyLayer};

use crate::support::*;

on_each_driver!(
    a_request_that_was_dropped_runs_again,
    a_request_past_its_lease_cannot_commit_once_a_repeat_has_its_key,
    a_request_past_its_lease_commits_if_no_repeat_came,
    a_caller_that_leaves_during_the_commit_gets_one_order,
    a_failure_after_the_commit_does_not_free_the_key,
    a_failed_commit_keeps_neither_the_write_nor_the_record,
    a_response_that_cannot_be_stored_rolls_back,
    a_claim_from_another_store_rolls_back,
    a_request_without_a_key_only_commits,
    an_unsent_query_says_nothing_about_the_writes_before_it,
);

async fn transactional(pool: &Pool) -> IdempotencyLayer {
    layer(pool.store().await.transactional()).lease(Duration::from_secs(3600))
}

async fn a_request_that_was_dropped_runs_again(database: &Database) {
    let (gate, pool) = (Gate::new(), database.pool());
    let layer = transactional(&pool).await;
    let first = tokio::spawn(send(&gate.shop(layer.clone(), &pool), order("k")));
    gate.meet().await;
    first.abort();
    database.wait_for(0, "curfew_idempotency").await;
    assert_eq!(send(&shop(layer, &pool), order("k")).await, "201 order 2");
    assert_eq!(database.count("orders").await, 1);
}

async fn a_request_past_its_lease_cannot_commit_once_a_repeat_has_its_key(database: &Database) {
    let (slow, repeat, pool) = (Gate::new(), Gate::new(), database.pool());
    let layer = transactional(&pool).await;
    let hasty = layer.clone().lease(Duration::from_millis(1));
    let first = tokio::spawn(send(&slow.shop(hasty, &pool), order("k")));
    slow.meet().await;
    database.wait_for(1, "curfew_idempotency WHERE running_until <= now()").await;
    let second = tokio::spawn(send(&repeat.shop(layer.clone(), &pool), order("k")));
    repeat.meet().await;

    slow.meet().await;
    assert_eq!(first.await.unwrap(), "500");
    repeat.meet().await;
    assert_eq!(second.await.unwrap(), "201 order 2");
    assert_eq!(send(&shop(layer, &pool), order("k")).await, "201 replayed order 2");
    assert_eq!(database.count("orders").await, 1);
}

async fn a_request_past_its_lease_commits_if_no_repeat_came(database: &Database) {
    let (gate, pool) = (Gate::new(), database.pool());
    let hasty = transactional(&pool).await.lease(Duration::from_millis(1));
    let first = tokio::spawn(send(&gate.shop(hasty.clone(), &pool), order("k")));
    gate.meet().await;
    database.wait_for(1, "curfew_idempotency WHERE running_until <= now()").await;
    gate.meet().await;
    assert_eq!(first.await.unwrap(), "201 order 1");
    assert_eq!(send(&shop(hasty, &pool), order("k")).await, "201 replayed order 1");
}

/// A trigger holds up the commit, which goes through in spite of the cancel.
async fn a_caller_that_leaves_during_the_commit_gets_one_order(database: &Database) {
    database
        .run(
            "CREATE SEQUENCE commits; \
             CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN \
                 PERFORM nextval('commits'), pg_sleep(30); RETURN NULL; \
             EXCEPTION WHEN query_canceled THEN PERFORM pg_sleep(0.3); RETURN NULL; END $$; \
             CREATE CONSTRAINT TRIGGER stall AFTER INSERT ON orders INITIALLY DEFERRED \
                 FOR EACH ROW WHEN (NEW.id = 1) EXECUTE FUNCTION stall()",
        )
        .await;
    let pool = database.pool();
    let app = shop(transactional(&pool).await, &pool);
    let first = tokio::spawn(send(&app, order("k")));
    database.wait_for(1, "commits WHERE is_called").await;
    first.abort();
    eventually("an answer", async || send(&app, order("k")).await.starts_with("201")).await;
    assert_eq!(database.count("orders").await, 1);
}

async fn a_failure_after_the_commit_does_not_free_the_key(database: &Database) {
    let pool = database.pool();
    let app = serve(transactional(&pool).await, async move |claim| {
        pool.place(claim, async {}).await.unwrap();
        StatusCode::INTERNAL_SERVER_ERROR
    });
    assert_eq!(send(&app, order("k")).await, "500");
    assert_eq!(send(&app, order("k")).await, "201 replayed order 1");
}

async fn a_failed_commit_keeps_neither_the_write_nor_the_record(database: &Database) {
    let taken =
        "ALTER TABLE orders ADD UNIQUE (id) INITIALLY DEFERRED; INSERT INTO orders VALUES (1)";
    database.run(taken).await;
    let pool = database.pool();
    let app = shop(transactional(&pool).await, &pool);
    assert_eq!(send(&app, order("k")).await, "500");
    assert_eq!(send(&app, order("k")).await, "201 order 2");
}

async fn a_response_that_cannot_be_stored_rolls_back(database: &Database) {
    let pool = database.pool();
    let app = shop(transactional(&pool).await.max_response_body(3), &pool);
    assert_eq!(send(&app, order("k")).await, "500");
    assert_eq!(database.count("orders").await, 0);
}

async fn a_claim_from_another_store_rolls_back(database: &Database) {
    let pool = database.pool();
    pool.store().await;
    let in_memory = IdempotencyLayer::new(|_| Some("ada"));
    assert_eq!(send(&shop(in_memory, &pool), order("k")).await, "500");
    assert_eq!(database.count("orders").await, 0);
}

async fn a_request_without_a_key_only_commits(database: &Database) {
    let pool = database.pool();
    let mut keyless = order("");
    keyless.headers_mut().clear();
    assert_eq!(send(&shop(transactional(&pool).await, &pool), keyless).await, "201 order 1");
    assert_eq!(
        (database.count("orders").await, database.count("curfew_idempotency").await),
        (1, 0)
    );
}

async fn an_unsent_query_says_nothing_about_the_writes_before_it(database: &Database) {
    use tower::Layer;

    let pool = database.pool();
    let layer = layer(pool.store().await);
    let handler = tower::service_fn(move |_| {
        let pool = pool.clone();
        async move {
            pool.place(None::<IdempotencyClaim>, async {}).await?;
            let expired = Deadline::after(Duration::ZERO);
            Ok::<_, BoxError>(expired.scope(pool.place(None, async {})).await?)
        }
    });
    let app = axum::Router::new().route_service("/orders", layer.layer(handler));
    assert_eq!(send(&app, order("k")).await, "504");
    assert_eq!(send(&app, order("k")).await, "500 outcome-unknown");
    assert_eq!(database.count("orders").await, 1);
}
