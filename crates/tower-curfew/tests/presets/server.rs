//! The server preset.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::{Request, Response};
use http_body_util::BodyExt;
use tokio::time::Instant;
use tower::{Layer, ServiceExt};
use tower_curfew::{Body, BulkheadLayer, DeadlineLayer, Event, RateLimitLayer, ServerLayer};

use crate::upstream::*;

fn allowing(millis: u32) -> Request<Body> {
    Request::get("/").header("x-request-timeout-ms", millis).body(Body::empty()).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_caller_can_shorten_the_limit_and_not_lengthen_it() {
    let server = ServerLayer::new("orders", SECOND).layer(Upstream::default().hanging());
    for (allowed, taken) in [(200, ms(200)), (9000, SECOND)] {
        let started = Instant::now();
        let response = server.clone().oneshot(allowing(allowed)).await.unwrap();
        assert_eq!((response.status().as_u16(), started.elapsed()), (504, taken));
    }
}

#[tokio::test(start_paused = true)]
async fn services_of_one_layer_share_permits_that_last_to_the_end_of_the_body() {
    let layer = ServerLayer::builder("orders", SECOND).bulkhead(BulkheadLayer::new(1).queue(0));
    let layer = layer.build().unwrap();
    let call = || layer.clone().layer(Upstream::default().dripping(3)).oneshot(allowing(500));
    let streaming = call().await.unwrap();
    let shed = call().await.unwrap();
    assert_eq!(
        (shed.status().as_u16(), &shed.headers()["x-load-shed"]),
        (503, &"true".parse().unwrap())
    );
    assert_eq!(streaming.collect().await.unwrap().to_bytes(), "...");
    assert_eq!(call().await.unwrap().status(), 200);
}

#[tokio::test(start_paused = true)]
async fn the_default_admits_4096_at_once_and_without_a_bulkhead_all() {
    async fn running_of_5000<S, B>(upstream: &Upstream, server: S) -> usize
    where
        S: tower::Service<Request<Body>, Response = Response<B>, Error: Send, Future: Send>,
        S: Clone + Send + 'static,
        B: Send + 'static,
    {
        for _ in 0..5000 {
            tokio::spawn(server.clone().oneshot(allowing(900)));
        }
        tokio::time::sleep(ms(1)).await;
        upstream.count()
    }
    let upstream = Upstream::default();
    let server = ServerLayer::new("orders", SECOND).layer(upstream.hanging());
    assert_eq!(running_of_5000(&upstream, server).await, 4096);

    let upstream = Upstream::default();
    let layer = ServerLayer::builder("orders", SECOND).without_bulkhead().build().unwrap();
    assert_eq!(running_of_5000(&upstream, layer.layer(upstream.hanging())).await, 5000);
}

#[tokio::test(start_paused = true)]
async fn a_replaced_deadline_gets_the_name_and_the_listener() {
    let heard = Arc::new(Mutex::new(Vec::new()));
    let hearing = Arc::clone(&heard);
    let by_path = DeadlineLayer::per_call(|_: &Request<Body>, _| Some(3 * SECOND));
    let layer = ServerLayer::builder("edge", by_path.ignore_callers()).listener(
        move |event: &Event<'_>| {
            hearing.lock().unwrap().push(format!("{}/{}", event.stack().unwrap(), event.layer()));
        },
    );
    let (server, started) =
        (layer.build().unwrap().layer(Upstream::default().hanging()), Instant::now());
    server.oneshot(allowing(5)).await.unwrap();
    assert_eq!(started.elapsed(), 3 * SECOND);
    let mut heard = heard.lock().unwrap().clone();
    heard.sort();
    heard.dedup();
    assert_eq!(heard, ["edge/bulkhead", "edge/deadline"]);
}

#[test]
fn a_bad_setting_is_refused_by_build() {
    assert!(ServerLayer::builder("orders", Duration::ZERO).build().is_err());
    let builder = ServerLayer::builder("orders", SECOND).bulkhead(BulkheadLayer::new(0));
    assert_eq!(builder.build().unwrap_err().setting(), "limit");
}

#[tokio::test(start_paused = true)]
async fn a_rate_limit_answers_429_for_each_key() {
    let by_path = |request: &Request<Body>| request.uri().path().to_owned();
    let rate = RateLimitLayer::new(1, 60 * SECOND).per_key(by_path);
    let layer = ServerLayer::builder("orders", SECOND).rate_limit(rate).build().unwrap();
    let server = layer.layer(Upstream::default().statuses(&[200]));
    for (path, expected, retry_after) in
        [("/a", 200, None), ("/a", 429, Some(60)), ("/b", 200, None)]
    {
        let request = Request::get(path).body(Body::empty()).unwrap();
        let response = server.clone().oneshot(request).await.unwrap();
        assert_eq!(response.status(), expected);
        assert_eq!(response.headers().get("retry-after"), retry_after.map(u32::into).as_ref());
    }
}
