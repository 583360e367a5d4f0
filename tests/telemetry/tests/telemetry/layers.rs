//! Each layer's own events and span, with the fields that all of them share.

use std::convert::Infallible;

use http::{Method, Request, Response};
use http_body_util::BodyExt;
use tokio::time::sleep;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_curfew::{
    BulkheadLayer, CircuitBreakerLayer, Deadline, DeadlineLayer, FallbackLayer, HedgeLayer,
    IdempotencyKeyLayer, IdempotencyLayer, LastGoodLayer, PropagateLayer, RateLimitLayer,
    ReplayBody, ReplayLayer, TimeoutLayer,
};
use tracing::Level;

use crate::capture::{capture, table};
use crate::{dependency, export, ms, retry};

const SHARED: [&str; 5] = ["stack", "layer", "operation_key", "attempt", "remaining_ms"];

/// The shared fields of each entry called `name`, and then its `own`.
fn rows(name: &str, own: &[&str]) -> Vec<String> {
    table(name, &[&SHARED[..], own].concat())
}

/// A request with the operation key `export` and a second left.
fn timed(script: &str) -> Request<String> {
    let mut request = export(script);
    request.extensions_mut().insert(Deadline::after(ms(1000)));
    request
}

async fn send<S: Service<Request<String>> + Clone>(
    service: &S,
    script: &str,
) -> Option<S::Response> {
    service.clone().oneshot(timed(script)).await.ok()
}

#[tokio::test(start_paused = true)]
async fn timeout_layer() {
    capture(Level::TRACE);
    send(&TimeoutLayer::new(ms(100)).stack("shop").layer(dependency()), "/200-900").await;
    assert_eq!(rows("started", &[]), ["shop timeout export 1 100.0"]);
    assert_eq!(rows("finished", &["ending"]), ["shop timeout export 1 0.0 cut"]);
    assert_eq!(rows("timed_out", &["limit_ms"]), ["shop timeout export 1 0.0 100.0"]);
    assert_eq!(rows("call", &["error.type"]), ["shop timeout export 1 100.0 timeout"]);
}

#[tokio::test(start_paused = true)]
async fn deadline_layer() {
    capture(Level::TRACE);
    let mut request = timed("/200-0");
    request.headers_mut().insert("x-request-timeout-ms", 300.into());
    request.headers_mut().insert("connect-timeout-ms", (-1).into());
    DeadlineLayer::new(ms(5000)).stack("shop").layer(dependency()).oneshot(request).await.unwrap();
    assert_eq!(rows("arrived", &["allowed_ms"]), ["shop deadline export 1 1000.0 300.0"]);
    let malformed = ["shop deadline export 1 1000.0 connect-timeout-ms"];
    assert_eq!(rows("malformed_header", &["header"]), malformed);
    assert_eq!(rows("call", &[]), ["shop deadline export 1 300.0"]);
}

#[tokio::test(start_paused = true)]
async fn spawned_work_that_outlives_its_attempt() {
    capture(Level::DEBUG);
    let handler = service_fn(|_: Request<String>| async {
        tower_curfew::spawn(sleep(ms(300))).await.unwrap();
        Ok::<_, Infallible>(Response::new(String::new()))
    });
    send(&(retry(1), TimeoutLayer::new(ms(100)).stack("shop")).layer(handler), "/").await;
    sleep(ms(1000)).await;
    let overruns = ["shop timeout export 1 0.0 200.0", "shop timeout export 2 0.0 200.0"];
    assert_eq!(rows("overran", &["overrun_ms"]), overruns);
}

#[tokio::test(start_paused = true)]
async fn retry_layer() {
    capture(Level::TRACE);
    send(&retry(1).stack("shop").layer(dependency()), "/503-20/429-20").await;
    assert_eq!(rows("called", &[]), ["shop retry export 1 1000.0"]);
    assert_eq!(rows("retrying", &["wait_ms"]), ["shop retry export 1 980.0 10.0"]);
    let withheld = ["shop retry export 2 950.0 exhausted 429"];
    assert_eq!(rows("retry_withheld", &["reason", "error.type"]), withheld);
}

#[tokio::test(start_paused = true)]
async fn hedge_layer() {
    capture(Level::TRACE);
    let service = HedgeLayer::after(ms(10)).stack("shop").layer(dependency());
    send(&service, "/503-30/200-40").await;
    assert_eq!(rows("called", &[]), ["shop hedge export 1 1000.0"]);
    assert_eq!(rows("hedged", &["http.request.resend_count"]), ["shop hedge export 2 990.0 1"]);
    let attempts = ["shop hedge export 1 1000.0 503", "shop hedge export 2 990.0 -"];
    assert_eq!(rows("attempt", &["error.type"]), attempts);

    for _ in 0..40 {
        send(&service, "/200-30").await;
    }
    assert_eq!(rows("hedge_withheld", &["reason"])[0], "shop hedge export 1 990.0 budget");
}

#[tokio::test(start_paused = true)]
async fn breaker_layer() {
    capture(Level::TRACE);
    let layer = CircuitBreakerLayer::new().consecutive_failures(1).stack("shop");
    for _ in 0..2 {
        send(&layer.layer(dependency()), "/500-20").await;
    }
    assert_eq!(rows("admitted", &[]), ["shop breaker export 1 1000.0"]);
    assert_eq!(rows("breaker_changed", &["to"]), ["shop breaker export 1 980.0 open"]);
    assert_eq!(rows("rejected", &["error.type"]), ["shop breaker export 1 1000.0 circuit_open"]);

    // No call is behind this change, so it names none.
    layer.handle().hold_open();
    assert_eq!(rows("breaker_changed", &["to"])[1], "shop breaker - - - held_open");
}

#[tokio::test(start_paused = true)]
async fn bulkhead_layer() {
    capture(Level::TRACE);
    let service = BulkheadLayer::new(1).queue(1).stack("shop").layer(dependency());
    tokio::join!(biased; send(&service, "/200-9"), send(&service, "/200-9"), send(&service, "/"));
    assert_eq!(rows("called", &[]), ["shop bulkhead export 1 1000.0"; 3]);
    assert_eq!(rows("rejected", &["error.type"]), ["shop bulkhead export 1 1000.0 overloaded"]);
    let changes = ["1 0", "0 1", "-1 0", "0 -1", "1 0", "-1 0"];
    assert_eq!(table("occupancy", &["in_flight_change", "queued_change"]), changes);
    assert_eq!(rows("layer", &["error.type"])[0], "shop bulkhead export 1 1000.0 overloaded");
}

#[tokio::test(start_paused = true)]
async fn rate_limit_layer() {
    capture(Level::TRACE);
    let layer = RateLimitLayer::new(1, ms(100)).max_wait(ms(150)).stack("shop");
    let service = layer.layer(dependency());
    tokio::join!(biased; send(&service, "/200-9"), send(&service, "/200-9"), send(&service, "/"));
    assert_eq!(rows("called", &[]), ["shop rate_limit export 1 1000.0"; 3]);
    let refusal = "shop rate_limit export 1 1000.0 rate_limited";
    assert_eq!(rows("rejected", &["error.type"]), [refusal]);
    assert_eq!(table("occupancy", &["in_flight_change", "queued_change"]), ["0 1", "0 -1"]);
    assert_eq!(rows("layer", &["error.type"])[0], refusal);
}

#[tokio::test(start_paused = true)]
async fn fallback_layer_says_what_it_hid() {
    capture(Level::TRACE);
    let layer = FallbackLayer::value(Response::new(String::new())).stack("shop");
    send(&layer.layer(dependency()), "/503-20").await;
    send(&layer.layer(dependency()), "/200-5000").await;
    send(&layer.skip_below(ms(2000)).layer(dependency()), "/").await;
    let expected = [
        "shop fallback export 1 980.0 false 503",
        "shop fallback export 1 100.0 false deadline_exceeded",
        "shop fallback export 1 1000.0 true deadline_exceeded",
    ];
    assert_eq!(rows("fell_back", &["skipped", "error.type"]), expected);
    assert_eq!(rows("layer", &["error.type"]), ["shop fallback export 1 1000.0 -"; 3]);
}

#[tokio::test(start_paused = true)]
async fn last_good_layer_says_what_it_hid() {
    capture(Level::TRACE);
    let layer = LastGoodLayer::new(|_| Some("")).stack("shop");
    send(&layer.layer(dependency()), "/200-0").await.unwrap().collect().await.unwrap();
    let down = service_fn(|_| async { Response::builder().status(502).body(String::new()) });
    send(&layer.layer(down), "/200-0").await;
    assert_eq!(rows("fell_back", &["error.type"]), ["shop last_good export 1 1000.0 502"]);
    assert_eq!(rows("layer", &[]), ["shop last_good export 1 1000.0"; 2]);
}

#[tokio::test(start_paused = true)]
async fn idempotency_layers() {
    capture(Level::TRACE);
    let server = IdempotencyLayer::new(|_| Some("alice")).stack("shop").layer(dependency());
    let service = IdempotencyKeyLayer::new().stack("till").layer(server);
    let post = || {
        let mut request = timed("/201-20");
        *request.method_mut() = Method::POST;
        request.headers_mut().insert("idempotency-key", 7.into());
        service.clone().oneshot(request)
    };
    let (first, _) = tokio::join!(biased; post(), post());
    first.unwrap().collect().await.unwrap();
    post().await.unwrap();
    let answers = ["in_progress", "replayed"];
    let answers = answers.map(|answer| format!("shop idempotency export 1 1000.0 {answer}"));
    assert_eq!(rows("key_answered", &["answer"]), answers);
    for span in ["shop idempotency export 1 1000.0", "till idempotency_key export 1 1000.0"] {
        assert_eq!(rows("layer", &[]).iter().filter(|row| *row == span).count(), 3, "{span}");
    }
}

#[tokio::test(start_paused = true)]
async fn propagate_layer() {
    capture(Level::TRACE);
    let service = PropagateLayer::new().strict().stack("shop").layer(dependency());
    send(&service, "/200-0").await;
    service.oneshot(export("/")).await.unwrap_err();
    assert_eq!(rows("layer", &[])[0], "shop propagate export 1 1000.0");
    assert_eq!(rows("rejected", &["error.type"]), ["shop propagate export 1 - missing_deadline"]);
}

#[tokio::test(start_paused = true)]
async fn replay_layer() {
    capture(Level::DEBUG);
    let reader = service_fn(|request: Request<ReplayBody<String>>| request.collect());
    let upload = timed("/").map(|_| "five!".to_owned());
    ReplayLayer::new(4).stack("shop").layer(reader).oneshot(upload).await.unwrap();
    assert_eq!(rows("replay_limit_passed", &["limit_bytes"]), ["shop replay export - 1000.0 4"]);
}
