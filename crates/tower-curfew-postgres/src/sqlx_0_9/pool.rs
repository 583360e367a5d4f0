use std::fmt;
use std::sync::Arc;

use sqlx::postgres::PgConnectOptions;
use tower_curfew::{Error, SettingError};

use super::driver::Sqlx;
use super::{Connection, Transaction};
use crate::base::pool;
use crate::base::settings::{Settings, pool_options};

/// A pool of connections, which are opened as they are needed. Clones are the same pool, and
/// `&Pool` is an [`Executor`](sqlx::Executor).
///
/// It keeps one connection beyond its maximum, for cancelling. It stands in for `sqlx::PgPool`,
/// which has no place to remember which backend a connection has.
#[derive(Clone, Debug)]
pub struct Pool(Arc<pool::Pool<Sqlx>>);

/// The options of a [`Pool`].
pub struct PoolBuilder {
    options: PgConnectOptions,
    settings: Settings,
}

impl Pool {
    /// Starts a pool for the server in `options`.
    pub fn builder(options: PgConnectOptions) -> PoolBuilder {
        PoolBuilder { options, settings: Settings::default() }
    }

    /// Borrows a connection for autocommit queries.
    ///
    /// # Errors
    ///
    /// If the deadline passes or the signal fires first, too many wait, or connecting fails.
    pub async fn acquire(&self) -> Result<Connection, Error> {
        self.0.lease().await.map(Connection)
    }

    /// Borrows a connection and opens a transaction, which keeps the current deadline.
    ///
    /// # Errors
    ///
    /// As [`acquire`](Self::acquire), or if `BEGIN` fails.
    pub async fn begin(&self) -> Result<Transaction, Error> {
        self.begin_with_modes("").await
    }

    /// [`begin`](Self::begin) with the words that follow `BEGIN`, such as
    /// `"ISOLATION LEVEL SERIALIZABLE, READ ONLY"`.
    ///
    /// # Errors
    ///
    /// As [`acquire`](Self::acquire), or if `BEGIN` fails.
    pub async fn begin_with_modes(&self, modes: &'static str) -> Result<Transaction, Error> {
        self.0.begin(modes).await.map(Connection).map(Transaction)
    }
}

impl PoolBuilder {
    pool_options!();

    /// Makes the pool, without connecting yet.
    ///
    /// # Errors
    ///
    /// The first option that is out of range.
    pub fn build(self) -> Result<Pool, SettingError> {
        let settings = self.settings.validate()?;
        Ok(Pool(pool::Pool::new(Sqlx::new(self.options, settings), settings)))
    }
}

// sqlx's options would print the password.
impl fmt::Debug for PoolBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PoolBuilder").field(&self.settings).finish()
    }
}
