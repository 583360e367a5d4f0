//! One budget of 1 s shrinking across three servers: `storefront` calls `catalog`, which calls
//! `ranking`. No handler passes the deadline on; the layers do.
//!
//! Run it with `cargo run --example three_hops`.

use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::response::Response;
use axum::routing::{MethodRouter, get};
use bytes::Bytes;
use http::Request;
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tokio::net::TcpListener;
use tokio::time::{Instant, sleep};
use tower::util::BoxCloneSyncService;
use tower::{ServiceBuilder, ServiceExt};
use tower_curfew::{
    BoxError, CircuitBreakerLayer, Deadline, DeadlineLayer, Error, PropagateLayer, RetryLayer,
    TimeoutLayer,
};

const BUDGET: Duration = Duration::from_secs(1);
/// What a personal ranking takes.
const RANKING: Duration = Duration::from_millis(400);

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let storefront = start_servers().await?;
    for work_ms in [100, 350, 600] {
        println!("A budget of {BUDGET:?}; the first two hops work for {work_ms} ms each");
        let started = Instant::now();
        let outcome = match Deadline::after(BUDGET).scope(storefront.get(work_ms)).await {
            Ok(response) => {
                let (head, body) = response.into_parts();
                let text = body.collect().await?.to_bytes();
                format!("{} {}", head.status, String::from_utf8_lossy(&text))
            }
            Err(error) => error.to_string(),
        };
        println!("  after {} ms: {}\n", started.elapsed().as_millis(), outcome.trim_end());
    }
    Ok(())
}

/// Gives a client for the first hop.
async fn start_servers() -> Result<Upstream, BoxError> {
    let ranking = serve(get(rank)).await?;
    let catalog = serve(get(relay).with_state(("catalog", Upstream::at(ranking)))).await?;
    let storefront = serve(get(relay).with_state(("storefront", Upstream::at(catalog)))).await?;
    Ok(Upstream::at(storefront))
}

/// Serves `handler` on a free port. The caller's header can shorten the 5 s, never lengthen it.
async fn serve(handler: MethodRouter) -> Result<SocketAddr, BoxError> {
    let app = Router::new()
        .route("/{work_ms}", handler)
        .layer(DeadlineLayer::new(Duration::from_secs(5)));
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, app).into_future());
    Ok(address)
}

/// The first two hops: do some work, then ask the next.
async fn relay(
    State((name, next)): State<(&'static str, Upstream)>,
    Path(work_ms): Path<u64>,
    deadline: Deadline,
) -> Result<Response, Error> {
    report(name, deadline);
    sleep(Duration::from_millis(work_ms)).await;
    Ok(next.get(work_ms).await?.map(Body::new))
}

/// The last hop: a cheap answer in time beats a good one that nobody waits for.
async fn rank(deadline: Deadline) -> &'static str {
    report("ranking", deadline);
    if deadline.check(RANKING).is_err() {
        return "best sellers (degraded: too little time to rank)";
    }
    sleep(RANKING).await;
    "ranked for you"
}

fn report(hop: &str, deadline: Deadline) {
    println!("  {hop:<10} has {:>4} ms left", deadline.remaining().as_millis());
}

/// A client for the next hop.
#[derive(Clone)]
struct Upstream {
    address: SocketAddr,
    client: BoxCloneSyncService<Request<Empty<Bytes>>, http::Response<Incoming>, Error>,
}

impl Upstream {
    fn at(address: SocketAddr) -> Self {
        let client = ServiceBuilder::new()
            .layer(TimeoutLayer::new(Duration::from_secs(10)).name("total"))
            .layer(RetryLayer::new(3))
            .layer(CircuitBreakerLayer::new())
            .layer(TimeoutLayer::new(Duration::from_secs(2)).name("attempt"))
            .layer(PropagateLayer::new())
            .service(Client::builder(TokioExecutor::new()).build_http());
        Self { address, client: BoxCloneSyncService::new(client) }
    }

    async fn get(&self, work_ms: u64) -> Result<http::Response<Incoming>, Error> {
        let request = Request::get(format!("http://{}/{work_ms}", self.address))
            .body(Empty::new())
            .expect("an address and a number make a valid URI");
        self.client.clone().oneshot(request).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_last_hop_degrades_when_too_little_is_left() {
        // tokio's paused clock stands still while a blocking task runs.
        let (_running, ended) = std::sync::mpsc::channel::<()>();
        tokio::task::spawn_blocking(move || ended.recv_timeout(Duration::from_secs(120)));

        let storefront = start_servers().await.unwrap();
        let budget = Deadline::after(RANKING - Duration::from_millis(1));
        let body = budget.scope(storefront.get(0)).await.unwrap().into_body();
        assert!(body.collect().await.unwrap().to_bytes().starts_with(b"best sellers"));
    }

    #[tokio::test(start_paused = true)]
    async fn it_ranks_when_that_fits() {
        assert_eq!(rank(Deadline::after(RANKING)).await, "ranked for you");
    }
}
