//! A key is refused, or it is accepted and then replayed.
#![no_main]

use std::convert::Infallible;

use http::{Request, Response};
use tower::{Layer, ServiceExt, service_fn};
use tower_curfew::IdempotencyLayer;
use tower_curfew_fuzz::{headers, run};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let handler = service_fn(|_| async { Ok::<_, Infallible>(Response::new(String::new())) });
    let server = IdempotencyLayer::new(|_| Some("caller")).require_key().layer(handler);
    let send = || {
        let mut request = Request::post("/").body(String::new()).unwrap();
        *request.headers_mut() = headers(input, &["idempotency-key"]);
        server.clone().oneshot(request)
    };
    run(async {
        let (first, second) = (send().await.unwrap(), send().await.unwrap());
        assert_eq!(first.status(), second.status());
        assert!(first.status() == 400 || second.headers()["x-idempotency-status"] == "replayed");
    });
});
