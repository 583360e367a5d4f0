//! The service in the middle. Its two endpoints have nothing in common but their workers.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::routing::get;
use http::{StatusCode, Uri};
use tokio::sync::Semaphore;
use tower::ServiceExt;
use tower_curfew::BoxError;

use crate::gauge::Gauge;
use crate::stack::{PricingClient, Stack};

/// The requests that the shop can work on at once, as if each held a database connection.
pub const SHOP_WORKERS: usize = 32;

pub(crate) fn routes(
    stack: Stack,
    pricing: SocketAddr,
    busy: Arc<Gauge>,
) -> Result<Router, BoxError> {
    let price = Uri::try_from(format!("http://{pricing}/price"))?;
    let workers = Arc::new(Semaphore::new(SHOP_WORKERS));
    let app = Router::new()
        .route("/quote", get(quote).with_state((stack.pricing_client()?, price)))
        .route("/catalog", get(StatusCode::OK))
        .layer(from_fn_with_state((workers, busy), on_a_worker));
    Ok(stack.around_shop(app))
}

async fn on_a_worker(
    State((workers, busy)): State<(Arc<Semaphore>, Arc<Gauge>)>,
    request: Request,
    handler: Next,
) -> Response {
    let _worker = (workers.acquire().await, busy.enter());
    handler.run(request).await
}

async fn quote(State((client, price)): State<(PricingClient, Uri)>) -> StatusCode {
    client.oneshot(price).await.unwrap_or(StatusCode::SERVICE_UNAVAILABLE)
}
