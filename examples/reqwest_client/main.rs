//! reqwest's request builder with the whole stack beneath it.
//!
//! `cargo run --example reqwest_client` starts an unreliable server on loopback and calls it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::{any, get};
use tokio::net::TcpListener;
use tower_curfew::reqwest_0_13::Client;
use tower_curfew::{BoxError, Deadline, Event, EventKind, ServerLayer};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let base = start_server().await?;
    // `Client::new("stock")` is enough; the options here only serve the demonstration.
    let stock = Client::builder("stock")
        .reqwest(|reqwest| reqwest.no_proxy())
        .listener(|event: &Event<'_>| match event.kind() {
            EventKind::Retrying { wait, .. } => println!("  retrying in {wait:.0?}"),
            EventKind::RetryWithheld { reason, .. } => println!("  no retry: {reason:?}"),
            _ => {}
        })
        .build()?;

    println!("A PUT is retried, with its body:");
    let response = stock.put(format!("{base}/flaky")).json(&[1, 2, 3]).send().await?;
    println!("  {}", response.error_for_status()?.text().await?);

    println!("A POST is not, since it may have taken effect:");
    let response = stock.post(format!("{base}/flaky")).json(&[4]).send().await?;
    println!("  {}", response.status());

    println!("The current deadline reaches the server, as it would from a handler:");
    let call = async { stock.get(format!("{base}/time-left")).send().await };
    let response = Deadline::after(Duration::from_secs(2)).scope(call).await?;
    println!("  {}", response.text().await?);

    println!("A request's own timeout limits all of its attempts:");
    match stock.get(format!("{base}/hang")).timeout(Duration::from_millis(300)).send().await {
        Ok(response) => println!("  {}", response.status()),
        Err(error) => println!("  {error}"),
    }
    Ok(())
}

async fn start_server() -> Result<String, BoxError> {
    let calls = Arc::new(AtomicU32::new(0));
    let every_third_works =
        async move |body: String| match calls.fetch_add(1, Ordering::Relaxed) % 3 {
            2 => Ok(format!("stored {body}")),
            _ => Err(StatusCode::SERVICE_UNAVAILABLE),
        };
    let time_left = async |deadline: Deadline| format!("{:.0?} left", deadline.remaining());
    let app = Router::new()
        .route("/flaky", any(every_third_works))
        .route("/time-left", get(time_left))
        .route("/hang", get(std::future::pending::<()>))
        .layer(ServerLayer::new("stock", Duration::from_secs(5)));
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let base = format!("http://{}", listener.local_addr()?);
    tokio::spawn(async { axum::serve(listener, app).await });
    Ok(base)
}

#[test]
fn runs_to_the_end() -> Result<(), BoxError> {
    main()
}
