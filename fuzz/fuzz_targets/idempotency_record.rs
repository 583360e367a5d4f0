//! Whatever bytes a store holds for a finished request, the request does not run again.
#![no_main]

use std::convert::Infallible;
use std::future::{Ready, ready};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::BodyExt;
use tower::{Layer, ServiceExt, service_fn};
use tower_curfew::{
    ClaimOutcome, IdempotencyClaim, IdempotencyLayer, IdempotencyStore, IdempotencyStoreFuture,
};
use tower_curfew_fuzz::run;

struct Holding(Bytes);

impl IdempotencyStore for Holding {
    fn claim(&self, _: &IdempotencyClaim) -> IdempotencyStoreFuture<ClaimOutcome> {
        Box::pin(ready(Ok(ClaimOutcome::Completed(self.0.clone()))))
    }

    fn complete(&self, _: &IdempotencyClaim, _: Bytes) -> IdempotencyStoreFuture<()> {
        panic!("a finished record was overwritten")
    }

    fn release(&self, _: &IdempotencyClaim) -> IdempotencyStoreFuture<()> {
        panic!("a finished record was released")
    }

    fn abandon(&self, _: &IdempotencyClaim) -> IdempotencyStoreFuture<()> {
        panic!("a finished record was abandoned")
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let handler = service_fn(|_| -> Ready<Result<Response<String>, Infallible>> {
        panic!("a finished request ran again")
    });
    let layer = IdempotencyLayer::new(|_| Some("caller")).store(Holding(input.to_vec().into()));
    let request = Request::post("/").header("idempotency-key", "key").body(String::new()).unwrap();
    run(async {
        let response = layer.layer(handler).oneshot(request).await.unwrap();
        response.into_body().collect().await.unwrap();
    });
});
