//! Both drivers behind one face, so that every test runs against each.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use sqlx::{AssertSqlSafe, PgExecutor, Row};
use tokio_postgres::NoTls;
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;
use tower_curfew::Error;
use tower_curfew_postgres::{sqlx_0_9, tokio_postgres_0_7};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Driver {
    TokioPostgres,
    Sqlx,
}

#[derive(Clone, Debug)]
pub struct Setup {
    pub driver: Driver,
    pub url: String,
    pub max_connections: usize,
    pub queue: usize,
    pub max_lifetime: Duration,
    pub connect_timeout: Duration,
    pub ceiling: Duration,
    pub behind_pooler: bool,
    /// Requires TLS, with this certificate.
    pub certificate: Option<PathBuf>,
}

#[derive(Clone, Debug)]
pub enum Db {
    TokioPostgres(tokio_postgres_0_7::Pool),
    Sqlx(sqlx_0_9::Pool),
}

/// A borrowed connection, in a transaction or not.
#[derive(Debug)]
pub enum Held {
    Client(tokio_postgres_0_7::Client),
    ClientTransaction(tokio_postgres_0_7::Transaction),
    Connection(sqlx_0_9::Connection),
    ConnectionTransaction(sqlx_0_9::Transaction),
}

impl Setup {
    /// One connection, so that the next borrower meets whatever the last one left; and a ceiling
    /// too high to stop anything in place of a cancel.
    pub fn new(driver: Driver, url: String) -> Self {
        Self {
            driver,
            url,
            max_connections: 1,
            queue: 1_000,
            max_lifetime: Duration::MAX,
            connect_timeout: Duration::MAX,
            ceiling: Duration::from_secs(600),
            behind_pooler: false,
            certificate: None,
        }
    }

    pub fn open(&self) -> Db {
        macro_rules! build {
            ($builder:expr) => {{
                let builder = $builder
                    .max_connections(self.max_connections)
                    .queue(self.queue)
                    .max_lifetime(self.max_lifetime)
                    .connect_timeout(self.connect_timeout)
                    .ceiling(self.ceiling);
                if self.behind_pooler { builder.behind_pooler() } else { builder }.build().unwrap()
            }};
        }
        match self.driver {
            Driver::TokioPostgres => Db::TokioPostgres(build!(self.tokio_postgres())),
            Driver::Sqlx => Db::Sqlx(build!(self.sqlx())),
        }
    }

    fn tokio_postgres(&self) -> tokio_postgres_0_7::PoolBuilder {
        let mut config: tokio_postgres::Config = self.url.parse().unwrap();
        let Some(certificate) = &self.certificate else {
            return tokio_postgres_0_7::Pool::builder(config, NoTls);
        };
        let mut roots = rustls::RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(certificate).unwrap()).unwrap();
        #[allow(deprecated, reason = "sqlx brings ring already, and loopback needs no more")]
        let ring = Arc::new(rustls::crypto::ring::default_provider());
        let tls = rustls::ClientConfig::builder_with_provider(ring)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        config.ssl_mode(SslMode::Require);
        tokio_postgres_0_7::Pool::builder(config, MakeRustlsConnect::new(tls))
    }

    fn sqlx(&self) -> sqlx_0_9::PoolBuilder {
        let mut options: PgConnectOptions = self.url.parse().unwrap();
        if self.certificate.is_some() {
            options = options.ssl_mode(PgSslMode::Require);
        }
        sqlx_0_9::Pool::builder(options)
    }
}

impl Db {
    pub async fn hold(&self) -> Result<Held, Error> {
        match self {
            Self::TokioPostgres(pool) => pool.get().await.map(Held::Client),
            Self::Sqlx(pool) => pool.acquire().await.map(Held::Connection),
        }
    }

    pub async fn begin(&self, modes: &'static str) -> Result<Held, Error> {
        match self {
            Self::TokioPostgres(pool) => {
                pool.begin_with_modes(modes).await.map(Held::ClientTransaction)
            }
            Self::Sqlx(pool) => pool.begin_with_modes(modes).await.map(Held::ConnectionTransaction),
        }
    }

    /// Runs one autocommit statement, as [`Held::run`].
    pub async fn run(&self, sql: &str) -> Result<String, Error> {
        match self {
            Self::TokioPostgres(_) => self.hold().await?.run(sql).await,
            Self::Sqlx(pool) => run_sqlx(pool, sql).await,
        }
    }

    /// Runs one statement in a transaction, and commits.
    pub async fn transact(&self, modes: &'static str, sql: &str) -> Result<String, Error> {
        let mut transaction = self.begin(modes).await?;
        let text = transaction.run(sql).await?;
        transaction.commit().await.map(|()| text)
    }
}

impl Held {
    /// Runs one statement. Gives its first value if that is text, or else nothing.
    pub async fn run(&mut self, sql: &str) -> Result<String, Error> {
        match self {
            Self::Client(client) => run_tokio_postgres(client, sql).await,
            Self::ClientTransaction(transaction) => run_tokio_postgres(transaction, sql).await,
            Self::Connection(connection) => run_sqlx(connection, sql).await,
            Self::ConnectionTransaction(transaction) => run_sqlx(&mut **transaction, sql).await,
        }
    }

    /// Runs `sql` on the driver's own connection, inside this transaction.
    pub async fn run_with_driver(&mut self, sql: &'static str) -> Result<(), Error> {
        match self {
            Self::ClientTransaction(transaction) => {
                transaction.with_driver(async |client| client.batch_execute(sql).await).await
            }
            Self::ConnectionTransaction(transaction) => {
                let work =
                    transaction.with_driver(async |own| sqlx::raw_sql(sql).execute(own).await);
                work.await.map(drop).map_err(sqlx_0_9::into_error)
            }
            other => panic!("{other:?} is no transaction"),
        }
    }

    pub async fn commit(self) -> Result<(), Error> {
        match self {
            Self::ClientTransaction(transaction) => transaction.commit().await,
            Self::ConnectionTransaction(transaction) => transaction.commit().await,
            other => panic!("{other:?} is no transaction"),
        }
    }

    pub async fn rollback(self) {
        match self {
            Self::ClientTransaction(transaction) => transaction.rollback().await.unwrap(),
            Self::ConnectionTransaction(transaction) => transaction.rollback().await.unwrap(),
            other => panic!("{other:?} is no transaction"),
        }
    }
}

async fn run_tokio_postgres(
    client: &tokio_postgres_0_7::Client,
    sql: &str,
) -> Result<String, Error> {
    let row = client.query_typed_opt(sql, &[]).await?;
    Ok(row.and_then(|row| row.try_get(0).ok()).unwrap_or_default())
}

async fn run_sqlx(executor: impl PgExecutor<'_>, sql: &str) -> Result<String, Error> {
    let query = sqlx::query(AssertSqlSafe(sql));
    let row = query.fetch_optional(executor).await.map_err(sqlx_0_9::into_error)?;
    Ok(row.and_then(|row| row.try_get(0).ok()).unwrap_or_default())
}

/// The SQLSTATE behind `error`, if the server gave one.
pub fn sqlstate(error: &Error) -> Option<String> {
    use tower_curfew::ErrorView::Inner;
    match (error.view::<tokio_postgres::Error>(), error.view::<sqlx::Error>()) {
        (Inner(driver), _) => Some(driver.code()?.code().to_owned()),
        (_, Inner(driver)) => Some(driver.as_database_error()?.code()?.into_owned()),
        _ => None,
    }
}
