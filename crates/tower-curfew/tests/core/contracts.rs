use std::time::Duration;

use tower::ServiceBuilder;
use tower_curfew::{
    Backoff, CircuitBreakerLayer, DeadlineLayer, PropagateLayer, ReplayLayer, RetryLayer,
    TimeoutLayer,
};

const SECOND: Duration = Duration::from_secs(1);

fn retrying() -> RetryLayer {
    RetryLayer::new(3).backoff(Backoff::constant(SECOND / 10))
}

contract!(timeout, TimeoutLayer::new(SECOND));
contract!(
    covering_timeout,
    TimeoutLayer::new(SECOND).grace(SECOND).cover_readiness().cover_body(),
    covers_readiness()
);
contract!(
    async_timeout,
    TimeoutLayer::per_call_async(|_: &crate::contract::Request, _| async { Some(SECOND) })
        .on_timeout_async(|_| tokio::time::sleep(SECOND))
);
contract!(retry, retrying());
contract!(breaker, CircuitBreakerLayer::new());
contract!(
    keyed_breaker,
    CircuitBreakerLayer::new().consecutive_failures(1).per_authority().cover_body()
);
contract!(propagate, PropagateLayer::new());
contract!(deadline, DeadlineLayer::new(SECOND), covers_readiness());
contract!(replay, ReplayLayer::new(1024));
contract!(
    whole_stack,
    ServiceBuilder::new()
        .layer(TimeoutLayer::new(10 * SECOND))
        .layer(ReplayLayer::new(1024))
        .layer(retrying())
        .layer(CircuitBreakerLayer::new())
        .layer(TimeoutLayer::new(SECOND))
        .layer(PropagateLayer::new())
);
