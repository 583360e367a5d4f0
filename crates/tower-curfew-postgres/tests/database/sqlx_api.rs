//! What only sqlx has.

use std::time::Duration;

use futures_util::TryStreamExt;
use sqlx::{Executor, SqlSafeStr, Statement};
use tower::ServiceBuilder;
use tower_curfew::{Backoff, Deadline, ErrorKind, RetryLayer, TimeoutLayer, execute};
use tower_curfew_postgres::sqlx_0_9::{Pool, into_error};

use crate::BUDGET;
use crate::support::db::{Db, Driver};
use crate::support::server::{SLEEP, Server};

const ENDLESS: &str = "SELECT generate_series(1, 2000000000) /* endless */";

async fn open() -> (Server, Pool) {
    let server = Server::new(Driver::Sqlx).await;
    let Db::Sqlx(pool) = crate::warm(&server).await else { unreachable!() };
    (server, pool)
}

#[tokio::test]
#[cfg_attr(not(has_database), ignore = "needs CURFEW_TEST_DATABASE_URL")]
async fn the_drivers_api_works_in_a_spawned_task() {
    let (_server, pool) = open().await;
    let work = tokio::spawn(async move {
        let insert = |id| sqlx::query("INSERT INTO notes VALUES ($1)").bind(id);
        assert_eq!(insert(1).execute(&pool).await?.rows_affected(), 1);
        let duplicate = insert(1).execute(&pool).await.unwrap_err();
        assert!(duplicate.as_database_error().unwrap().is_unique_violation());
        sqlx::raw_sql("INSERT INTO notes VALUES (2); INSERT INTO notes VALUES (3)")
            .execute(&pool)
            .await?;

        let mut transaction = pool.begin().await?;
        insert(4).execute(&mut *transaction).await?;
        let copied = transaction.with_driver(async |connection| {
            let mut copy = connection.copy_in_raw("COPY notes FROM STDIN").await?;
            copy.send(&b"5\n"[..]).await?;
            copy.finish().await
        });
        assert_eq!(copied.await?, 1);
        transaction.commit().await?;

        let all = pool.prepare("SELECT id FROM notes ORDER BY id".into_sql_str()).await?;
        assert_eq!(all.query_scalar::<i32>().fetch_all(&pool).await?, [1, 2, 3, 4, 5]);
        let none = sqlx::query("SELECT WHERE false").fetch_one(&pool).await;
        assert!(matches!(none, Err(sqlx::Error::RowNotFound)));
        Ok::<_, tower_curfew::BoxError>(())
    });
    work.await.unwrap().unwrap();
}

#[tokio::test]
#[cfg_attr(not(has_database), ignore = "needs CURFEW_TEST_DATABASE_URL")]
async fn a_stream_is_stopped_by_the_deadline_and_by_a_drop() {
    let (server, pool) = open().await;
    let read_all = sqlx::query(ENDLESS).fetch(&pool).try_for_each(async |_| Ok(()));
    let error = Deadline::after(BUDGET).scope(read_all).await.unwrap_err();
    assert_eq!(into_error(error).kind(), ErrorKind::DeadlineExceeded);
    server.until_sessions("query LIKE '%endless%'", 0).await;

    assert!(sqlx::query(ENDLESS).fetch(&pool).try_next().await.unwrap().is_some());
    server.until_sessions("query LIKE '%endless%'", 0).await;
}

#[tokio::test]
#[cfg_attr(not(has_database), ignore = "needs CURFEW_TEST_DATABASE_URL")]
async fn a_cut_write_is_not_repeated_even_if_its_error_is_not_converted() {
    let (_server, pool) = open().await;
    let stack = ServiceBuilder::new()
        .layer(RetryLayer::new(2).backoff(Backoff::constant(Duration::ZERO)))
        .layer(TimeoutLayer::new(BUDGET));
    let error = execute(&stack, |_| sqlx::query(SLEEP).execute(&pool)).await.unwrap_err();
    assert_eq!((error.kind(), error.attempts()), (ErrorKind::Timeout, 1));
}

#[tokio::test]
#[cfg_attr(not(has_database), ignore = "needs CURFEW_TEST_DATABASE_URL")]
async fn a_missing_row_is_not_retried() {
    let (_server, pool) = open().await;
    let find =
        |_| async { sqlx::query("SELECT WHERE false").fetch_one(&pool).await.map_err(into_error) };
    assert_eq!(execute(&RetryLayer::new(2), find).await.unwrap_err().attempts(), 1);
}
