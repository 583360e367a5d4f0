use std::time::Duration;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::handler::Handler;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use http::{Request, StatusCode};
use tokio::time::{sleep, timeout};
use tower::ServiceExt;
use tower_curfew::{Error, IdempotencyClaim, IdempotencyLayer};
use tower_curfew_postgres::PostgresIdempotencyStore;
#[cfg(feature = "sqlx-0_9")]
use tower_curfew_postgres::sqlx_0_9;
#[cfg(feature = "tokio-postgres-0_7")]
use tower_curfew_postgres::tokio_postgres_0_7;

use crate::schema::{Schema, connect};

/// Makes a test of each `async fn(&Database)`, for each driver.
macro_rules! on_each_driver {
    ($($test:ident),* $(,)?) => {
        #[cfg(feature = "sqlx-0_9")]
        on_each_driver!(@ sqlx, Sqlx, $($test),*);
        #[cfg(feature = "tokio-postgres-0_7")]
        on_each_driver!(@ tokio_postgres, TokioPostgres, $($test),*);
    };
    (@ $module:ident, $driver:ident, $($test:ident),*) => {
        mod $module {
            use crate::support::{Database, Driver};
            $(
                #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
                #[cfg_attr(not(has_database), ignore = "needs CURFEW_TEST_DATABASE_URL")]
                async fn $test() {
                    super::$test(&Database::create(Driver::$driver).await).await;
                }
            )*
        }
    };
}

const PATIENCE: Duration = Duration::from_secs(60);
const INSERT: &str = "INSERT INTO orders DEFAULT VALUES RETURNING id";

#[derive(Clone, Copy)]
pub enum Driver {
    #[cfg(feature = "sqlx-0_9")]
    Sqlx,
    #[cfg(feature = "tokio-postgres-0_7")]
    TokioPostgres,
}

/// A throwaway schema with a table of orders, and a connection that goes around the product.
pub struct Database {
    admin: tokio_postgres::Client,
    driver: Driver,
    pub schema: Schema,
}

impl Database {
    pub async fn create(driver: Driver) -> Self {
        let schema = Schema::create().await;
        let admin = connect(&schema.url()).await;
        let database = Self { admin, driver, schema };
        database.run("CREATE TABLE orders (id bigserial)").await;
        database
    }

    pub async fn run(&self, sql: &str) {
        self.admin.batch_execute(sql).await.unwrap();
    }

    pub async fn count(&self, rows: &str) -> i64 {
        self.admin.query_one(&format!("SELECT count(*) FROM {rows}"), &[]).await.unwrap().get(0)
    }

    pub async fn wait_for(&self, expected: i64, rows: &str) {
        eventually(rows, async || self.count(rows).await == expected).await;
    }

    /// A pool of its own, as another instance would have.
    pub fn pool(&self) -> Pool {
        self.pool_with("")
    }

    /// `setting` is a server setting for each connection, as `name=value`.
    pub fn pool_with(&self, setting: &str) -> Pool {
        self.pool_at(&self.schema.url(), setting)
    }

    /// A pool that reaches the server through this port on loopback.
    pub fn pool_through(&self, port: u16) -> Pool {
        let mut url: url::Url = self.schema.url().parse().unwrap();
        let is_kept = |pair: &&str| !pair.starts_with("host") && !pair.starts_with("port=");
        let query = url.query().unwrap().split('&').filter(is_kept).collect::<Vec<_>>().join("&");
        url.set_query(Some(&query));
        url.set_host(Some("127.0.0.1")).unwrap();
        url.set_port(Some(port)).unwrap();
        self.pool_at(url.as_str(), "")
    }

    fn pool_at(&self, url: &str, setting: &str) -> Pool {
        let setting = setting.split_once('=');
        match self.driver {
            #[cfg(feature = "sqlx-0_9")]
            Driver::Sqlx => {
                let options: sqlx::postgres::PgConnectOptions = url.parse().unwrap();
                let builder = sqlx_0_9::Pool::builder(options.options(setting));
                Pool::Sqlx(builder.max_connections(4).build().unwrap())
            }
            #[cfg(feature = "tokio-postgres-0_7")]
            Driver::TokioPostgres => {
                let mut config: tokio_postgres::Config = url.parse().unwrap();
                if let Some((name, value)) = setting {
                    let options = config.get_options().unwrap_or_default();
                    config.options(format!("{options} -c {name}={value}"));
                }
                let builder = tokio_postgres_0_7::Pool::builder(config, tokio_postgres::NoTls);
                Pool::TokioPostgres(builder.max_connections(4).build().unwrap())
            }
        }
    }
}

#[derive(Clone)]
pub enum Pool {
    #[cfg(feature = "sqlx-0_9")]
    Sqlx(sqlx_0_9::Pool),
    #[cfg(feature = "tokio-postgres-0_7")]
    TokioPostgres(tokio_postgres_0_7::Pool),
}

impl Pool {
    pub async fn open(&self) -> Result<PostgresIdempotencyStore, Error> {
        match self {
            #[cfg(feature = "sqlx-0_9")]
            Self::Sqlx(pool) => pool.idempotency_store().await,
            #[cfg(feature = "tokio-postgres-0_7")]
            Self::TokioPostgres(pool) => pool.idempotency_store().await,
        }
    }

    pub async fn store(&self) -> PostgresIdempotencyStore {
        self.open().await.unwrap()
    }

    /// Inserts an order, waits for `pause`, and commits with "order N" as the response.
    pub async fn place(
        &self,
        claim: Option<IdempotencyClaim>,
        pause: impl Future<Output = ()>,
    ) -> Result<Response, Error> {
        let created = |id: i64| (StatusCode::CREATED, format!("order {id}")).into_response();
        let response = match self {
            #[cfg(feature = "sqlx-0_9")]
            Self::Sqlx(pool) => {
                let mut transaction = pool.begin().await?;
                let id = sqlx::query_scalar(INSERT).fetch_one(&mut *transaction).await;
                let id = id.map_err(sqlx_0_9::into_error)?;
                pause.await;
                transaction.commit_response(claim.as_ref(), created(id)).await?
            }
            #[cfg(feature = "tokio-postgres-0_7")]
            Self::TokioPostgres(pool) => {
                let transaction = pool.begin().await?;
                let id = transaction.query_one(INSERT, &[]).await?.get(0);
                pause.await;
                transaction.commit_response(claim.as_ref(), created(id)).await?
            }
        };
        Ok(response.into_response())
    }
}

pub fn layer(store: PostgresIdempotencyStore) -> IdempotencyLayer {
    IdempotencyLayer::new(|_| Some("ada")).store(store).store_timeout(PATIENCE)
}

pub fn serve<T: 'static>(layer: IdempotencyLayer, handler: impl Handler<T, ()>) -> Router {
    Router::new().route("/orders", post(handler)).layer(layer)
}

/// An instance that places each order at once.
pub fn shop(layer: IdempotencyLayer, pool: &Pool) -> Router {
    let pool = pool.clone();
    serve(layer, async move |claim| pool.place(claim, async {}).await)
}

pub fn order(key: &str) -> Request<Body> {
    Request::post("/orders").header("idempotency-key", key).body("an order".into()).unwrap()
}

/// The status, then the layer's mark if there is one, then the body of a success.
pub fn send(app: &Router, request: Request<Body>) -> impl Future<Output = String> + use<> {
    let call = app.clone().oneshot(request);
    async {
        let (head, body) = call.await.unwrap().into_parts();
        let body = to_bytes(body, usize::MAX).await.unwrap();
        let mark = head.headers.get("x-idempotency-status").map(|mark| mark.to_str().unwrap());
        let body = head.status.is_success().then(|| str::from_utf8(&body).unwrap());
        [Some(head.status.as_str()), mark, body].into_iter().flatten().collect::<Vec<_>>().join(" ")
    }
}

pub async fn eventually(what: &str, is_so: impl AsyncFn() -> bool) {
    let waiting = async {
        while !is_so().await {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(PATIENCE, waiting).await.unwrap_or_else(|_| panic!("waited in vain for {what}"));
}

/// Where a handler stops until the test lets it go on.
#[derive(Clone)]
pub struct Gate(std::sync::Arc<tokio::sync::Barrier>);

impl Gate {
    pub fn new() -> Self {
        Self(tokio::sync::Barrier::new(2).into())
    }

    /// For the test: the first call waits for the handler to stop, and the second lets it go.
    pub async fn meet(&self) {
        timeout(PATIENCE, self.0.wait()).await.expect("the handler never came");
    }

    /// An instance whose handler stops here with its transaction open.
    pub fn shop(&self, layer: IdempotencyLayer, pool: &Pool) -> Router {
        let (gate, pool) = (self.clone(), pool.clone());
        serve(layer, async move |claim| {
            let stop = async {
                gate.meet().await;
                gate.meet().await;
            };
            pool.place(claim, stop).await
        })
    }
}
