//! No header lengthens the server's limit, and the next hop is never told more than is left.
#![no_main]

use std::convert::Infallible;
use std::time::Duration;

use http::{Request, Response};
use tower::{Layer, ServiceExt, service_fn};
use tower_curfew::{Deadline, DeadlineLayer, PropagateLayer};
use tower_curfew_fuzz::{headers, run};

const LIMIT: Duration = Duration::from_secs(1_000_000);
const NAMES: [&str; 5] = [
    "grpc-timeout",
    "x-request-timeout-ms",
    "x-envoy-expected-rq-timeout-ms",
    "connect-timeout-ms",
    "content-type",
];

async fn check_next_hop(mut request: Request<()>) -> Result<Response<String>, Infallible> {
    let ours = Deadline::current().unwrap();
    assert!(!ours.is_expired() && ours.remaining() <= LIMIT);
    request.extensions_mut().clear();
    let next_hop = DeadlineLayer::unlimited().layer(service_fn(|_| async {
        assert!(Deadline::current().is_some_and(|theirs| theirs <= ours));
        Ok::<_, Infallible>(Response::new(String::new()))
    }));
    tower_curfew::detach(async { next_hop.oneshot(request).await }).await?;
    Ok(Response::default())
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut request = Request::new(());
    *request.headers_mut() = headers(input, &NAMES);
    let client = PropagateLayer::new().layer(service_fn(check_next_hop));
    let status = run(DeadlineLayer::new(LIMIT).layer(client).oneshot(request)).unwrap().status();
    assert!(status == 200 || status == 504);
});
