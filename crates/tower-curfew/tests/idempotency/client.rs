//! The key layer, and what `RetryLayer` makes of the server's answers.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::{HeaderValue, Method};
use tokio::time::Instant;
use tower::{Layer, ServiceBuilder, ServiceExt, service_fn};
use tower_curfew::{
    Backoff, BoxError, CircuitBreakerLayer, IdempotencyKeyLayer, Idempotent, LongStream,
    RetryLayer, TimeoutLayer,
};

use crate::support::*;

fn write() -> Request {
    let mut request = post("");
    request.headers_mut().remove("idempotency-key");
    request
}

fn retry() -> RetryLayer {
    RetryLayer::new(3).backoff(Backoff::constant(Duration::ZERO))
}

/// The key of each attempt, when every one gets `answer`.
async fn keys_sent(request: Request, answer: fn() -> Response) -> Vec<Option<HeaderValue>> {
    let keys = Arc::new(Mutex::new(Vec::new()));
    let server = service_fn(|request: Request| {
        keys.lock().unwrap().push(request.headers().get("idempotency-key").cloned());
        std::future::ready(Ok::<_, BoxError>(answer()))
    });
    IdempotencyKeyLayer::new().layer(retry().layer(server)).oneshot(request).await.unwrap();
    keys.lock().unwrap().clone()
}

fn unavailable() -> Response {
    respond(503, "")
}

#[tokio::test(start_paused = true)]
async fn all_attempts_of_a_write_share_one_quoted_uuid() {
    let keys = keys_sent(write(), unavailable).await;
    assert_eq!(keys, vec![keys[0].clone(); 4]);
    let key = keys[0].as_ref().unwrap().to_str().unwrap();
    key.strip_prefix('"').unwrap().strip_suffix('"').unwrap().parse::<uuid::Uuid>().unwrap();
    assert_ne!(keys_sent(write(), unavailable).await[0], keys[0]);
}

#[tokio::test(start_paused = true)]
async fn other_requests_are_left_alone() {
    let own_key = Some(HeaderValue::from_static("mine"));
    assert_eq!(keys_sent(post("mine"), unavailable).await, vec![own_key; 4]);

    let (mut put, mut harmless, mut stream) = (write(), write(), write());
    *put.method_mut() = Method::PUT;
    harmless.extensions_mut().insert(Idempotent::Yes);
    stream.extensions_mut().insert(LongStream::new());
    assert_eq!(keys_sent(put, unavailable).await, vec![None; 4]);
    assert_eq!(keys_sent(harmless, unavailable).await, vec![None; 4]);
    assert_eq!(keys_sent(stream, unavailable).await, [None]);
}

#[tokio::test(start_paused = true)]
async fn only_the_marked_conflict_is_repeated() {
    const MARK: &str = "x-idempotency-status";
    let attempts = async |request, answer| keys_sent(request, answer).await.len();
    assert_eq!(attempts(write(), || marked(409, MARK, "in-progress")).await, 4);
    assert_eq!(attempts(write(), || respond(409, "")).await, 1);
    assert_eq!(attempts(write(), || marked(409, "retry-after", "1")).await, 1);
    assert_eq!(attempts(write(), || marked(409, MARK, "replayed")).await, 1);
    assert_eq!(attempts(write(), || marked(422, MARK, "in-progress")).await, 1);

    let aborted_and_marked = || {
        let mut response = marked(200, "grpc-status", "10");
        response.headers_mut().insert(MARK, HeaderValue::from_static("in-progress"));
        response
    };
    assert_eq!(attempts(grpc("k"), aborted_and_marked).await, 4);
    assert_eq!(attempts(grpc("k"), || marked(200, "grpc-status", "10")).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_timed_out_write_waits_for_its_first_attempt_and_gets_its_response() {
    let (server, runs) = orders(layer(), SECOND * 5 / 2);
    // Behind a proxy, the server does not learn that the attempt was dropped.
    let proxy = service_fn(move |request| tokio::spawn(server.clone().oneshot(request)));
    let client = ServiceBuilder::new()
        .layer(IdempotencyKeyLayer::new())
        .layer(retry())
        .layer(CircuitBreakerLayer::new().consecutive_failures(2))
        .layer(TimeoutLayer::new(SECOND))
        .map_request(|mut request: Request| {
            request.extensions_mut().clear();
            request
        })
        .map_response(Result::unwrap)
        .service(proxy);
    let start = Instant::now();
    let reply = read(client.oneshot(write()).await.unwrap()).await;
    assert_eq!((reply.summary(), runs.get()), ((201, "replayed"), 1));
    assert_eq!(start.elapsed(), 3 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn retrying_stops_at_an_unknown_outcome() {
    let (server, runs) = orders(layer(), DAY);
    let attempts = Runs::default();
    let client = ServiceBuilder::new()
        .layer(IdempotencyKeyLayer::new())
        .layer(retry())
        .layer(TimeoutLayer::new(SECOND))
        .map_request(|request| {
            attempts.add();
            request
        })
        .service(server);
    let reply = read(client.oneshot(write()).await.unwrap()).await;
    assert_eq!((reply.summary(), attempts.get(), runs.get()), ((500, "outcome-unknown"), 2, 1));
}
