//! The server as an onlooker sees it.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_postgres::Client;

use super::db::{Driver, Setup};
use super::schema::{self, Schema};

/// A statement that only a cancel can end in time.
pub const SLEEP: &str = "SELECT pg_sleep(60)";

/// Long enough for a loaded machine, and far short of [`SLEEP`].
const PATIENCE: Duration = Duration::from_secs(20);

pub struct Server {
    /// Reaches the server directly, in the throwaway schema, which has a table `notes`.
    pub setup: Setup,
    pub onlooker: Client,
    pub schema: Schema,
}

impl Server {
    pub async fn new(driver: Driver) -> Self {
        Self::watching(driver, Schema::create().await).await
    }

    pub async fn watching(driver: Driver, schema: Schema) -> Self {
        let onlooker = schema::connect(&schema.url()).await;
        onlooker.batch_execute("CREATE TABLE notes (id int PRIMARY KEY)").await.unwrap();
        Self { setup: Setup::new(driver, schema.url()), onlooker, schema }
    }

    pub async fn count(&self, rows: &str) -> i64 {
        let sql = format!("SELECT count(*) FROM {rows}");
        self.onlooker.query_typed_one(&sql, &[]).await.unwrap().get(0)
    }

    /// How many of this test's other sessions meet `condition`.
    pub async fn sessions(&self, condition: &str) -> i64 {
        self.count(&self.sessions_where(condition)).await
    }

    pub async fn until_sessions(&self, condition: &str, count: i64) {
        let started = Instant::now();
        while self.sessions(condition).await != count {
            assert!(started.elapsed() < PATIENCE, "never saw {count} sessions where {condition}");
            sleep(Duration::from_millis(1)).await;
        }
    }

    pub async fn until_asleep(&self, count: i64) {
        self.until_sessions("wait_event = 'PgSleep'", count).await;
    }

    /// Waits until no session runs [`SLEEP`], or even shows it as its last statement.
    pub async fn until_sleep_is_gone(&self) {
        self.until_sessions("query LIKE '%pg_sleep(60)%'", 0).await;
    }

    /// Ends those of this test's other sessions that meet `condition`.
    pub async fn terminate(&self, condition: &str) {
        let sql =
            format!("SELECT pg_terminate_backend(pid) FROM {}", self.sessions_where(condition));
        self.onlooker.batch_execute(&sql).await.unwrap();
        self.until_sessions(condition, 0).await;
    }

    fn sessions_where(&self, condition: &str) -> String {
        format!(
            "pg_stat_activity WHERE application_name = '{}' AND pid <> pg_backend_pid() \
             AND ({condition})",
            self.schema.name(),
        )
    }
}
