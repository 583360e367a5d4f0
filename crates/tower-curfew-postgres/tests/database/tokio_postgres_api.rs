//! What only tokio-postgres has.

use std::pin::pin;

use bytes::Bytes;
use futures_util::{SinkExt, TryStreamExt};
use tokio_postgres::types::Type;
use tower_curfew::{Delivery, ErrorView};
use tower_curfew_postgres::tokio_postgres_0_7::Pool;

use crate::support::db::{Db, Driver};
use crate::support::server::{SLEEP, Server};
use crate::{drop_when_asleep, in_a_hurry};

async fn open() -> (Server, Pool) {
    let server = Server::new(Driver::TokioPostgres).await;
    let Db::TokioPostgres(pool) = server.setup.open() else { unreachable!() };
    (server, pool)
}

#[tokio::test]
#[cfg_attr(not(has_database), ignore = "needs CURFEW_TEST_DATABASE_URL")]
async fn the_drivers_methods_work_in_a_spawned_task() {
    let (_server, pool) = open().await;
    let work = tokio::spawn(async move {
        let client = pool.get().await?;
        let insert = client.prepare_cached("INSERT INTO notes VALUES ($1)").await?;
        assert_eq!(client.execute(&insert, &[&1]).await?, 1);
        let typed = client.execute_typed("INSERT INTO notes VALUES ($1)", &[(&2, Type::INT4)]);
        assert_eq!(typed.await?, 1);
        client.batch_execute("INSERT INTO notes VALUES (3); INSERT INTO notes VALUES (4)").await?;
        let copied = client.with_driver(async |client| {
            let mut sink = pin!(client.copy_in("COPY notes FROM STDIN").await?);
            sink.send(Bytes::from("5\n")).await?;
            sink.finish().await
        });
        assert_eq!(copied.await?, 1);

        let all = String::from("SELECT id FROM notes ORDER BY id");
        let ids: Vec<i32> = client.query_scalar(&all, &[]).await?;
        assert_eq!(ids, [1, 2, 3, 4, 5]);
        let (rows, none) = tokio::try_join!(
            client.query(&all, &[]),
            client.query_opt("SELECT FROM notes WHERE id = $1", &[&9]),
        )?;
        assert_eq!((rows.len(), none.is_none()), (5, true));
        let error = client.query_one(&all, &[]).await.unwrap_err();
        assert!(matches!(error.view::<tokio_postgres::Error>(), ErrorView::Inner(_)));
        Ok::<_, tower_curfew::Error>(())
    });
    work.await.unwrap().unwrap();
}

#[tokio::test]
#[cfg_attr(not(has_database), ignore = "needs CURFEW_TEST_DATABASE_URL")]
async fn a_statement_that_expires_waiting_its_turn_cancels_no_other() {
    let (server, pool) = open().await;
    let client = pool.get().await.unwrap();
    let lock = format!("SELECT pg_advisory_lock(hashtext('{}'))", server.schema.name());
    server.onlooker.batch_execute(&lock).await.unwrap();
    let (first, ()) = tokio::join!(client.batch_execute(&lock), async {
        server.until_sessions("wait_event = 'advisory'", 1).await;
        assert_eq!(in_a_hurry(client.batch_execute("SELECT")).await.delivery(), Delivery::NotSent);
        server.onlooker.batch_execute("SELECT pg_advisory_unlock_all()").await.unwrap();
    });
    first.unwrap();
}

#[tokio::test]
#[cfg_attr(not(has_database), ignore = "needs CURFEW_TEST_DATABASE_URL")]
async fn pipelined_statements_are_all_stopped() {
    let (server, pool) = open().await;
    let client = pool.get().await.unwrap();
    let pipeline = client.with_driver(async |client| {
        tokio::try_join!(client.batch_execute(SLEEP), client.batch_execute(SLEEP))
    });
    drop_when_asleep(&server, 1, pipeline).await;
    server.until_sleep_is_gone().await;
}

/// The driver gives up at the second row, while the server goes on.
#[tokio::test]
#[cfg_attr(not(has_database), ignore = "needs CURFEW_TEST_DATABASE_URL")]
async fn a_statement_whose_rows_are_left_unread_is_stopped() {
    const ROWS_THEN_SLEEP: &str =
        "SELECT repeat('x', 20000) FROM generate_series(1, 3) UNION ALL SELECT pg_sleep(60)::text";
    let (server, pool) = open().await;
    pool.get().await.unwrap().query_one(ROWS_THEN_SLEEP, &[]).await.unwrap_err();
    server.until_sleep_is_gone().await;

    let client = pool.get().await.unwrap();
    let first_row = client.with_driver(async |client| {
        pin!(client.query_raw(ROWS_THEN_SLEEP, [0; 0]).await?).try_next().await
    });
    assert!(first_row.await.unwrap().is_some());
    drop(client);
    server.until_sleep_is_gone().await;
    pool.get().await.unwrap().batch_execute("SELECT").await.unwrap();
}
