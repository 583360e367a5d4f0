//! Whatever a failing response says, the retries and their waits stay within the limits.
#![no_main]

use std::cell::Cell;
use std::convert::Infallible;
use std::time::Duration;

use http::{Request, Response};
use tokio::time::Instant;
use tower::{Layer, ServiceExt, service_fn};
use tower_curfew::{Idempotent, RetryLayer};
use tower_curfew_fuzz::{headers, run};

const NAMES: [&str; 7] = [
    "retry-after",
    "date",
    "grpc-retry-pushback-ms",
    "grpc-status",
    "x-should-retry",
    "x-load-shed",
    "x-idempotency-status",
];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let attempts = Cell::new(0);
    let failing = service_fn(|_| {
        attempts.set(attempts.get() + 1);
        let mut response = Response::builder().status(503).body(()).unwrap();
        *response.headers_mut() = headers(input, &NAMES);
        std::future::ready(Ok::<_, Infallible>(response))
    });
    for content_type in ["text/plain", "application/grpc"] {
        attempts.set(0);
        let request = Request::post("/").header("content-type", content_type);
        let request = request.extension(Idempotent::Yes).body(()).unwrap();
        run(async {
            let started = Instant::now();
            let response = RetryLayer::new(1).layer(failing).oneshot(request).await.unwrap();
            assert_eq!(response.status(), 503);
            assert!(attempts.get() <= 2 && started.elapsed() <= Duration::from_millis(60_001));
        });
    }
});
