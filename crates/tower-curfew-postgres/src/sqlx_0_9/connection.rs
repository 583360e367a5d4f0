use std::ops::{Deref, DerefMut};

use sqlx::PgConnection;
use tower_curfew::Error;

use super::driver::Sqlx;
use super::error::into_sqlx;
use crate::base::lease::Lease;
use crate::base::statement::{Statement, Work};

/// A borrowed connection. `&mut Connection` is an [`Executor`](sqlx::Executor).
///
/// Each query obeys the deadline and the signal that are current when it is first polled, and is
/// not sent if it is too late already. One that is cut short or dropped, as is a stream that is
/// not read to its end, is cancelled in the server. That costs this connection: later queries
/// fail, so borrow another.
#[derive(Debug)]
pub struct Connection(pub(super) Lease<Sqlx>);

/// An open transaction. Run queries on `&mut *transaction`; dropping it rolls it back.
///
/// Its queries obey the deadline that was current at `BEGIN` as well as their own. End it with
/// these methods, not with SQL; savepoints are plain SQL.
#[derive(Debug)]
#[must_use = "a transaction is rolled back unless it is committed"]
pub struct Transaction(pub(super) Connection);

impl Connection {
    /// Runs `work` on the driver's own connection as if it were one query: for `COPY`, migrations
    /// and other crates' functions.
    ///
    /// sqlx does not know of a [`Transaction`] of ours, so `work` must not begin one inside it.
    pub async fn with_driver<T>(
        &mut self,
        work: impl AsyncFnOnce(&mut PgConnection) -> sqlx::Result<T>,
    ) -> sqlx::Result<T> {
        let mut statement = self.start(Work::Closure).await?;
        let (session, limit) = statement.parts();
        let outcome = limit.race(work(&mut session.connection)).await;
        statement.finish(outcome).await.map_err(into_sqlx)
    }

    pub(super) async fn start(&mut self, work: Work<'_>) -> sqlx::Result<Statement<'_, Sqlx>> {
        Statement::start(&mut self.0, work).await.map_err(into_sqlx)
    }
}

impl Transaction {
    /// Commits.
    ///
    /// # Errors
    ///
    /// If the server refuses, as it does after a failed query, or no time is left. The
    /// [`delivery`](Error::delivery) is `Unknown` if `COMMIT` was sent and no answer came.
    pub async fn commit(mut self) -> Result<(), Error> {
        Ok(self.0.0.commit().await?)
    }

    /// Rolls back. If that fails or no time is left, it is finished in the background.
    ///
    /// # Errors
    ///
    /// None so far, for that reason. The result is there as in the driver's own method.
    pub async fn rollback(mut self) -> Result<(), Error> {
        self.0.0.roll_back().await;
        Ok(())
    }
}

impl Deref for Transaction {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.0
    }
}

impl DerefMut for Transaction {
    fn deref_mut(&mut self) -> &mut Connection {
        &mut self.0
    }
}
