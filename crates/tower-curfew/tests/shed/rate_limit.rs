use std::convert::Infallible;
use std::future::{poll_fn, ready};
use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};
use tower::{Layer, ServiceBuilder, ServiceExt, service_fn};
use tower_curfew::{DeadlineLayer, Delivery, ErrorKind, RateLimitLayer, Signal, TimeoutLayer};

use crate::support::*;

contract!(keeps_the_contract, RateLimitLayer::new(1, SECOND));
contract!(keeps_it_while_waiting, RateLimitLayer::new(1, SECOND).max_wait(5 * SECOND));
contract!(keeps_it_per_key, RateLimitLayer::new(1, SECOND).max_wait(SECOND).per_authority());

fn patient(calls: u32) -> RateLimitLayer {
    RateLimitLayer::new(calls, SECOND).burst(1).max_wait(Duration::MAX)
}

/// Makes `calls` calls at once, and says when each that got through was sent.
async fn crowd(layer: &RateLimitLayer, calls: usize) -> Vec<u128> {
    let dependency = Dependency::new([OK]);
    join_all((0..calls).map(|_| layer.layer(dependency.clone()).oneshot(get()))).await;
    dependency.times()
}

#[tokio::test(start_paused = true)]
async fn the_burst_passes_and_the_rest_are_told_when_to_come_back() {
    let events = Events::default();
    let layer = RateLimitLayer::new(4, SECOND).listener(events.clone());
    assert_eq!(crowd(&layer, 4).await, [0; 4]);
    sleep(ms(100)).await;
    let error = layer.layer(Dependency::new([OK])).oneshot(get()).await.unwrap_err();
    assert_eq!((error.kind(), error.delivery()), (ErrorKind::RateLimited, Delivery::NotSent));
    assert_eq!(error.retry_after(), Some(ms(150)));
    assert_eq!(events.all(), ["Rejected { kind: RateLimited }"]);
    sleep(ms(149)).await;
    assert_eq!(crowd(&layer, 9).await.len(), 0);
    sleep(ms(1)).await;
    assert_eq!(crowd(&layer, 9).await.len(), 1);
    sleep(60 * SECOND).await;
    assert_eq!(crowd(&layer, 9).await.len(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_server_answers_429_with_retry_after() {
    let stack = (DeadlineLayer::new(SECOND), RateLimitLayer::new(2, 5 * SECOND).burst(1));
    let service = stack.layer(Dependency::new([OK]));
    service.clone().oneshot(get()).await.unwrap();
    let response = service.oneshot(get()).await.unwrap();
    assert_eq!(response.status(), 429);
    assert_eq!(response.headers()["retry-after"], "3");
}

#[tokio::test(start_paused = true)]
async fn each_waiter_needs_a_token_and_they_go_in_order() {
    assert_eq!(crowd(&patient(10), 100).await, (0..100).map(|n| n * 100).collect::<Vec<_>>());
    let service = patient(10).layer(Dependency::new([OK]));
    let answers = join_all(
        (0..5).map(|_| async { text(service.clone().oneshot(get()).await.unwrap()).await }),
    );
    assert_eq!(answers.await, ["1", "2", "3", "4", "5"]);
}

#[tokio::test(start_paused = true)]
async fn a_rate_finer_than_the_timer_does_not_drift() {
    assert_eq!(crowd(&patient(3), 301).await[300], 100_000);
    assert_eq!(crowd(&patient(50_000), 5001).await[5000], 100);
}

#[tokio::test(start_paused = true)]
async fn waiters_that_leave_cost_the_others_nothing() {
    let layer = patient(1);
    timeout(ms(10), crowd(&layer, 6)).await.unwrap_err();
    assert_eq!(crowd(&layer, 1).await, [990]);

    let behind = async {
        sleep(ms(1)).await;
        crowd(&layer, 1).await
    };
    assert_eq!(tokio::join!(timeout(ms(10), crowd(&layer, 5)), behind).1, [999]);
}

#[tokio::test(start_paused = true)]
async fn a_waiter_is_not_polled_until_its_turn() {
    let layer = patient(1);
    let (mut calls, mut polls) = (pin!(crowd(&layer, 2)), 0);
    poll_fn(|cx| {
        polls += 1;
        calls.as_mut().poll(cx)
    })
    .await;
    assert_eq!(polls, 2);
}

#[tokio::test(start_paused = true)]
async fn a_call_waits_no_longer_than_max_wait() {
    assert_eq!(crowd(&patient(10).max_wait(ms(300)), 9).await, [0, 100, 200, 300]);
}

#[tokio::test(start_paused = true)]
async fn a_call_waits_for_at_most_half_of_its_time() {
    let service = patient(1).layer(Dependency::new([OK]));
    service.clone().oneshot(get()).await.unwrap();
    let (error, took) = timed(service.clone().oneshot(get_within(ms(1999)))).await;
    assert_eq!((error.unwrap_err().retry_after(), took), (Some(SECOND), 0));
    let (response, took) = timed(service.oneshot(get_within(ms(2000)))).await;
    assert_eq!((response.unwrap().status().as_u16(), took), (200, 1000));
}

#[tokio::test(start_paused = true)]
async fn the_default_queue_holds_ten_thousand() {
    let service = patient(1).layer(Dependency::new([OK]));
    let mut calls: Vec<_> = (0..10_002).map(|_| service.clone().oneshot(get())).collect();
    let mut ended = calls.iter_mut().map(FutureExt::now_or_never);
    assert!(ended.next().unwrap().unwrap().is_ok());
    assert!(ended.by_ref().take(10_000).all(|ended| ended.is_none()));
    let error = ended.next().unwrap().unwrap().unwrap_err();
    assert!(error.to_string().ends_with("10000 calls are waiting; raise `queue`"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn waiters_do_not_bunch_up_behind_a_service_that_was_not_ready() {
    let dependency = Dependency::new([OK.after(2000), OK]);
    let layer = patient(10);
    // With the bucket empty, all four are in line before the slow one takes the only slot.
    crowd(&layer, 1).await;
    let service =
        ServiceBuilder::new().layer(layer).concurrency_limit(1).service(dependency.clone());
    join_all((0..4).map(|_| service.clone().oneshot(get()))).await;
    assert_eq!(dependency.times(), [100, 2100, 2198, 2298]);
}

#[tokio::test(start_paused = true)]
async fn a_waiter_leaves_unsent_at_its_deadline_or_when_cancelled() {
    let limited = ServiceBuilder::new().concurrency_limit(1).service(Dependency::new([HANG]));
    let layer = patient(10);
    crowd(&layer, 1).await;
    let service = (TimeoutLayer::new(SECOND), layer).layer(limited.clone());
    let occupy = async {
        sleep(ms(1)).await;
        timeout(2 * SECOND, limited.clone().oneshot(get())).await
    };
    let ((error, took), _) = tokio::join!(timed(service.oneshot(get())), occupy);
    let error = error.unwrap_err();
    assert_eq!(
        (error.kind(), error.delivery(), took),
        (ErrorKind::Timeout, Delivery::NotSent, 1000)
    );

    let layer = patient(1);
    crowd(&layer, 1).await;
    let (mut request, signal) = (get(), Signal::new());
    request.extensions_mut().insert(signal.clone());
    let call = tokio::spawn(timed(layer.layer(limited).oneshot(request)));
    sleep(ms(30)).await;
    signal.cancel();
    let (error, took) = call.await.unwrap();
    assert_eq!((error.unwrap_err().kind(), took), (ErrorKind::Cancelled, 30));
}

#[tokio::test(start_paused = true)]
async fn each_host_has_its_own_bucket() {
    let service = RateLimitLayer::new(1, SECOND).per_authority().layer(Dependency::new([OK]));
    for (uri, passes) in [("http://a/", true), ("http://b/", true), ("http://A/x", false)] {
        assert_eq!(service.clone().oneshot(request("GET", uri, &[])).await.is_ok(), passes);
    }
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_keys_gains_no_throttled_key_a_fresh_bucket() {
    let layer = RateLimitLayer::new(1, SECOND).per_key(|n: &u32| n.to_string()).max_keys(1000);
    let service = layer.layer(service_fn(|_: u32| ready(Ok::<_, Infallible>(()))));
    let call = |key| service.clone().oneshot(key).now_or_never().unwrap().map_err(|e| e.kind());
    assert_eq!((0..1000).filter(|&key| call(key).is_ok()).count(), 1000);
    assert!((1000..30_000).all(|key| call(key) == Err(ErrorKind::Overloaded)));
    assert!((0..1000).all(|key| call(key) == Err(ErrorKind::RateLimited)));
    sleep(SECOND).await;
    assert_eq!((50_000..52_000).filter(|&key| call(key).is_ok()).count(), 1000);
}

#[tokio::test(start_paused = true)]
async fn extreme_settings_do_not_overflow() {
    let slowest = RateLimitLayer::new(1, Duration::MAX).max_wait(SECOND);
    assert_eq!(crowd(&slowest, 3).await, [0]);
    for per in [Duration::from_nanos(1), Duration::MAX] {
        assert_eq!(crowd(&RateLimitLayer::new(u32::MAX, per), 3).await, [0; 3]);
    }
}

#[test]
fn bad_settings_are_refused_by_name() {
    let cases = [
        (RateLimitLayer::new(0, SECOND), "calls"),
        (RateLimitLayer::new(1, Duration::ZERO), "per"),
        (patient(1).burst(0), "burst"),
        (patient(1).max_keys(0), "max_keys"),
    ];
    for (layer, setting) in cases {
        assert_eq!(layer.validate().unwrap_err().setting(), setting);
    }
}
