//! The retry budget.

use tower::Layer;
use tower_curfew::{Backoff, Budget, CircuitBreakerLayer, RetryLayer, Withheld};

use crate::retry::attempts;
use crate::support::*;

fn greedy() -> RetryLayer {
    RetryLayer::unlimited().backoff(Backoff::constant(ms(0)))
}

async fn succeed(layer: &RetryLayer, calls: u32) {
    let service = layer.layer(Backend::ok());
    for _ in 0..calls {
        call(&service, get()).await.unwrap();
    }
}

/// Spends all that the budget holds, and says how much that was.
async fn drain(layer: &RetryLayer) -> usize {
    let (times, withheld) = attempts(layer, get(), [status(503)]).await;
    assert_eq!(withheld, Some(Withheld::Budget));
    times.len() - 1
}

#[tokio::test(start_paused = true)]
async fn the_default_reserve_is_ten_and_refills_four_in_ten_seconds() {
    let layer = greedy();
    assert_eq!((drain(&layer).await, drain(&layer).await), (10, 0));
    sleep(9999).await;
    assert_eq!(drain(&layer).await, 3);
    sleep(1).await;
    assert_eq!(drain(&layer).await, 1);
    sleep(3_600_000).await;
    assert_eq!(drain(&layer).await, 10);
}

#[tokio::test(start_paused = true)]
async fn by_default_five_successes_earn_a_retry() {
    let layer = greedy();
    drain(&layer).await;
    succeed(&layer, 4).await;
    assert_eq!(drain(&layer).await, 0);
    succeed(&layer, 1).await;
    assert_eq!(drain(&layer).await, 1);
    succeed(&layer, 100).await;
    assert_eq!(drain(&layer).await, 20);
}

#[tokio::test(start_paused = true)]
async fn the_ratio_is_not_truncated() {
    for (ratio, retries) in [(0.0, 0), (0.29, 29), (0.6, 60), (2.5, 250)] {
        let layer = greedy().budget(Budget::new().ratio(ratio).reserve(0, 0.0));
        succeed(&layer, 100).await;
        assert_eq!(drain(&layer).await, retries);
    }
}

#[tokio::test(start_paused = true)]
async fn successes_count_for_ten_seconds() {
    let budget = Budget::new().ratio(1.0).reserve(0, 0.0);
    let layer = greedy().budget(budget.clone());
    succeed(&layer, 3).await;
    sleep(4000).await;
    // Through a breaker, which lends the retry layer its reading of the clock.
    let through_breaker = layer.layer(CircuitBreakerLayer::new().layer(Backend::ok()));
    call(&through_breaker, get().with(status(200).after(1000))).await.unwrap();
    for (wait, available) in [(4999, 4), (1, 1), (4999, 1), (1, 0)] {
        sleep(wait).await;
        assert_eq!(budget.available(), available);
    }
}

#[tokio::test(start_paused = true)]
async fn only_successes_earn_and_only_retries_that_are_made_cost() {
    let budget = Budget::new().ratio(1.0).reserve(2, 0.0);
    let layer = retrying(1).budget(budget.clone());
    attempts(&layer, get(), [status(501)]).await;
    attempts(&layer, post(), [status(429)]).await;
    attempts(&layer, get().within(50), [status(503)]).await;
    assert_eq!(budget.available(), 2);
    attempts(&layer, get(), [status(404)]).await;
    assert_eq!(budget.available(), 3);
    attempts(&layer, get(), [status(503)]).await;
    assert_eq!(budget.available(), 2);
    // What was earned went first, so the reserve is still whole.
    sleep(20_000).await;
    assert_eq!(budget.available(), 2);
}

#[tokio::test(start_paused = true)]
async fn layers_can_share_a_budget() {
    let budget = Budget::new().reserve(3, 0.0);
    let (one, other) = (greedy().budget(budget.clone()), greedy().budget(budget));
    assert_eq!((drain(&one).await, drain(&other).await), (3, 0));
    succeed(&one, 5).await;
    assert_eq!(drain(&other).await, 1);
}

#[test]
fn terms_out_of_range_are_refused() {
    let refused = |budget| Some(greedy().budget(budget).validate().err()?.setting().to_owned());
    for ratio in [-0.1, 1000.1, f64::NAN] {
        assert_eq!(refused(Budget::new().ratio(ratio)).unwrap(), "ratio");
    }
    for refill in [-0.1, f64::INFINITY, f64::NAN] {
        assert_eq!(refused(Budget::new().reserve(1, refill)).unwrap(), "refill_per_second");
    }
    assert_eq!(refused(Budget::default().ratio(1000.0).reserve(u32::MAX, 0.0)), None);
}
