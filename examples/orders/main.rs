//! Places one order over a network that loses its first two responses: with `IdempotencyLayer` on
//! the server, and then without.
//!
//! It works in a throwaway schema of `CURFEW_TEST_DATABASE_URL`. If that is not set, it runs itself
//! under `scripts/with-postgres`, which starts a throwaway cluster.

#[path = "../../crates/tower-curfew-postgres/tests/support/schema.rs"]
mod schema;

use std::env;
use std::process::{Command, ExitCode};

use bytes::Bytes;
use example_orders::{Driver, shop};
use http::Request;
use http_body_util::Full;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use schema::{Schema, connect};
use tokio::net::TcpListener;
use tower::{ServiceBuilder, ServiceExt, service_fn};
use tower_curfew::{Attempt, BoxError, IdempotencyKeyLayer, RetryLayer, TimeoutLayer};

#[tokio::main]
async fn main() -> Result<ExitCode, BoxError> {
    if env::var_os(schema::URL).is_none_or(|url| url.is_empty()) {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/with-postgres");
        let status = Command::new(script).arg(env::current_exe()?).status()?;
        return Ok(if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE });
    }
    for (title, honours_keys) in [("With", true), ("Without", false)] {
        println!("{title} IdempotencyLayer:");
        println!("  kettles to deliver: {}", kettles_ordered(honours_keys).await?);
    }
    Ok(ExitCode::SUCCESS)
}

async fn kettles_ordered(honours_keys: bool) -> Result<i64, BoxError> {
    let schema = Schema::create().await;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let uri = format!("http://{}/orders", listener.local_addr()?);
    let shop = shop(Driver::default(), &schema.url(), honours_keys).await?;
    tokio::spawn(axum::serve(listener, shop).into_future());
    order_a_kettle(&uri).await?;
    let database = connect(&schema.url()).await;
    Ok(database.query_one("SELECT count(*) FROM orders", &[]).await?.get(0))
}

async fn order_a_kettle(uri: &str) -> Result<(), BoxError> {
    let transport = Client::builder(TokioExecutor::new()).build_http();
    let lossy_network = service_fn(async |request: Request<Full<Bytes>>| {
        let attempt = Attempt::of(request.extensions()).number();
        let response = transport.request(request).await?;
        let is_replay = response.headers().contains_key("x-idempotency-status");
        let replayed = if is_replay { ", replayed" } else { "" };
        let lost = if attempt <= 2 { ", lost on the way back" } else { "" };
        println!("  attempt {attempt}: {}{replayed}{lost}", response.status());
        if lost.is_empty() { Ok(response) } else { Err(BoxError::from("connection reset")) }
    });
    let client = ServiceBuilder::new()
        .layer(TimeoutLayer::default())
        .layer(IdempotencyKeyLayer::new())
        .layer(RetryLayer::new(3))
        .service(lossy_network);

    let request = Request::post(uri).header("customer", "42");
    let request = request.header("content-type", "application/json");
    client.oneshot(request.body(r#"{"item":"kettle"}"#.into())?).await?;
    Ok(())
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn three_attempts_order_one_kettle_with_the_layer_and_three_without() {
    assert_eq!(kettles_ordered(true).await.unwrap(), 1);
    assert_eq!(kettles_ordered(false).await.unwrap(), 3);
}
