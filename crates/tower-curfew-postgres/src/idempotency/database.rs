//! The little that the store needs of a driver.

use std::fmt::Debug;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use tower_curfew::Error;

/// The waits before a statement is sent again. Where the default isolation level is above read
/// committed, claims fail each other until the winner has finished its commit.
const PAUSES_MS: [u64; 7] = [0, 1, 4, 16, 64, 256, 512];

/// A statement's parameter.
#[derive(Clone, Copy)]
pub(super) enum Value<'a> {
    Bytes(&'a [u8]),
    Seconds(f64),
    Flag(bool),
}

/// What a statement returns, if anything: a `bigint` and a `bytea`.
pub(super) type Row = (i64, Option<Vec<u8>>);

pub(super) type Fetching<'a> =
    Pin<Box<dyn Future<Output = Result<Option<Row>, Error>> + Send + 'a>>;

pub(super) trait Autocommit: Debug + Send + Sync + 'static {
    fn fetch<'a>(&'a self, sql: &'static str, values: &'a [Value<'a>]) -> Fetching<'a>;
    fn is_serialization_failure(&self, error: &Error) -> bool;
}

#[derive(Clone, Debug)]
pub(super) struct Database(Arc<dyn Autocommit>);

impl Database {
    pub(super) fn new(pool: impl Autocommit) -> Self {
        Self(Arc::new(pool))
    }

    pub(super) async fn fetch(
        &self,
        sql: &'static str,
        values: &[Value<'_>],
    ) -> Result<Option<Row>, Error> {
        for pause in PAUSES_MS.map(Duration::from_millis) {
            match self.0.fetch(sql, values).await {
                Err(error) if self.0.is_serialization_failure(&error) => sleep(pause).await,
                result => return result,
            }
        }
        self.0.fetch(sql, values).await
    }

    /// The number that `sql` selects; zero if it selects no row.
    pub(super) async fn number(
        &self,
        sql: &'static str,
        values: &[Value<'_>],
    ) -> Result<i64, Error> {
        Ok(self.fetch(sql, values).await?.map_or(0, |(number, _)| number))
    }
}
