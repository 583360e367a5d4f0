//! sqlx, which hides a connection's secret key. So a cancel names the backend by its process id,
//! and goes over one more connection that the pool keeps for the purpose.

use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgConnection, PgDatabaseError, PgRow, PgSeverity};
use sqlx::{AssertSqlSafe, Connection, Error, Executor, Row};
use tokio::sync::Mutex;
use tokio::time::timeout;
use tower_curfew::BoxError;

use crate::base::driver::Driver;
use crate::base::failure::Diagnosis;
use crate::base::settings::Settings;
use crate::base::sql;

/// A cancel that takes longer has met a dead connection, and all others wait behind it.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) struct Sqlx {
    options: PgConnectOptions,
    behind_pooler: bool,
    canceller: Mutex<Option<PgConnection>>,
}

pub(super) struct Session {
    pub(super) connection: PgConnection,
    /// Known only while that backend is certainly ours.
    backend: Option<Backend>,
    behind_pooler: bool,
}

/// A process id, and the microsecond at which its session began or, behind a pooler, its
/// transaction. The time tells it from a later process, or another server's, with the same id.
#[derive(Clone, Copy, Debug)]
pub(super) struct Backend {
    pid: i32,
    since: i64,
}

fn microseconds(timestamp: &str) -> String {
    format!("(extract(epoch FROM {timestamp}) * 1000000)::bigint")
}

impl Backend {
    fn read(row: &PgRow) -> Result<Self, Error> {
        Ok(Self { pid: row.try_get(0)?, since: row.try_get(1)? })
    }

    fn cancel_statement(self) -> String {
        let Self { pid, since } = self;
        format!(
            "SELECT pg_catalog.pg_cancel_backend(pid) FROM pg_catalog.pg_stat_get_activity({pid}) \
             WHERE {since} IN ({}, {})",
            microseconds("backend_start"),
            microseconds("xact_start"),
        )
    }
}

impl Sqlx {
    pub(super) fn new(options: PgConnectOptions, pool: Settings) -> Self {
        let options = if pool.behind_pooler {
            // PgBouncer refuses the first at startup, and since PostgreSQL 12 it changes nothing.
            // A cached statement would stay behind on a backend that goes to another client.
            options.extra_float_digits(None).statement_cache_capacity(0)
        } else {
            options.options([("statement_timeout", sql::statement_timeout(pool.ceiling))])
        };
        Self { options, behind_pooler: pool.behind_pooler, canceller: Mutex::default() }
    }

    /// Opens the canceller ahead of need, since a server in trouble may have no room for it.
    async fn reserve_canceller(&self) {
        if let Ok(mut canceller) = self.canceller.try_lock()
            && canceller.is_none()
        {
            *canceller = PgConnection::connect_with(&self.options).await.ok();
        }
    }
}

impl Driver for Sqlx {
    type Connection = Session;
    type Error = Error;
    type CancelTarget = Backend;

    async fn connect(&self) -> Result<Session, Error> {
        let connection = PgConnection::connect_with(&self.options).await?;
        self.reserve_canceller().await;
        Ok(Session { connection, backend: None, behind_pooler: self.behind_pooler })
    }

    async fn is_direct(&self, session: &mut Session) -> Result<bool, Error> {
        let sql = format!(
            "SELECT pid, {}, {} FROM pg_catalog.pg_stat_get_activity(pg_catalog.pg_backend_pid())",
            microseconds("backend_start"),
            sql::IS_DIRECT,
        );
        let row = session.connection.fetch_one(AssertSqlSafe(sql)).await?;
        session.backend = Some(Backend::read(&row)?);
        row.try_get(2)
    }

    async fn batch(session: &mut Session, sql: &str) -> Result<(), Error> {
        session.connection.execute(AssertSqlSafe(sql)).await.map(drop)
    }

    async fn begin(session: &mut Session, sql: &str) -> Result<(), Error> {
        if !session.behind_pooler {
            return Self::batch(session, sql).await;
        }
        let since = microseconds("pg_catalog.now()");
        let sql = format!("{sql}; SELECT pg_catalog.pg_backend_pid(), {since}");
        let row = session.connection.fetch_one(AssertSqlSafe(sql)).await?;
        session.backend = Some(Backend::read(&row)?);
        Ok(())
    }

    fn leave_transaction(session: &mut Session) {
        if session.behind_pooler {
            session.backend = None;
        }
    }

    async fn ping(session: &mut Session) -> Result<(), Error> {
        session.connection.ping().await
    }

    fn is_closed(_: &Session) -> bool {
        false
    }

    async fn close(session: Session) {
        // The socket closes whether or not the goodbye gets through.
        let _ = session.connection.close().await;
    }

    fn cancel_target(session: &Session) -> Option<Backend> {
        session.backend
    }

    async fn cancel(&self, backend: &Backend) -> Result<(), BoxError> {
        let mut canceller = self.canceller.lock().await;
        let cancel = async {
            // Taken out meanwhile, so that one which fails or stalls is not used again.
            let mut connection = match canceller.take() {
                Some(connection) => connection,
                None => PgConnection::connect_with(&self.options).await?,
            };
            connection.execute(AssertSqlSafe(backend.cancel_statement())).await?;
            *canceller = Some(connection);
            Ok(())
        };
        timeout(CANCEL_TIMEOUT, cancel).await?
    }

    fn diagnose(error: &Error) -> Diagnosis<'_> {
        match error {
            Error::Database(server) => match server.try_downcast_ref::<PgDatabaseError>() {
                Some(server) => Diagnosis::of_server_error(
                    server.code(),
                    server.severity() != PgSeverity::Error,
                ),
                None => Diagnosis::Mismatch,
            },
            Error::Io(_)
            | Error::Tls(_)
            | Error::Protocol(_)
            | Error::PoolTimedOut
            | Error::PoolClosed => Diagnosis::Broken,
            _ => Diagnosis::Mismatch,
        }
    }
}
