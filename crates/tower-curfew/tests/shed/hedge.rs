use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::time::{sleep, timeout};
use tower::{Layer, ServiceBuilder, ServiceExt, service_fn};
use tower_curfew::{
    Attempt, Backoff, BoxError, BreakerState, Budget, CircuitBreakerLayer, Class, Delivery, Error,
    ErrorKind, HedgeLayer, Idempotent, Reason, ReplayBody, ReplayLayer, RetryLayer, Signal,
    TimeoutLayer,
};

use crate::support::*;

contract!(keeps_the_contract, HedgeLayer::after(ms(100)));
contract!(keeps_it_with_a_percentile, HedgeLayer::default());
contract!(keeps_it_on_failures, HedgeLayer::after(ms(100)).max_hedges(3).hedge_failures());

const GRPC: Headers = &[("content-type", "application/grpc")];
const UNAVAILABLE: Reply = OK.with(&[("grpc-status", "14")]);

fn at_100() -> HedgeLayer {
    HedgeLayer::after(ms(100))
}

fn empty_budget() -> Budget {
    Budget::new().ratio(0.0).reserve(0, 0.0)
}

fn idempotent_grpc() -> Request {
    let mut call = request("POST", "http://dependency/pkg.Service/Get", GRPC);
    call.extensions_mut().insert(Idempotent::Yes);
    call
}

/// Which call's response came back, when, and when each call was sent.
async fn race(layer: HedgeLayer, request: Request, script: &[Reply]) -> (String, u128, Vec<u128>) {
    let dependency = Dependency::new(script);
    let (response, took) = timed(layer.layer(dependency.clone()).oneshot(request)).await;
    assert_eq!(dependency.in_flight(), 0);
    (text(response.unwrap()).await, took, dependency.times())
}

#[tokio::test(start_paused = true)]
async fn the_first_success_wins() {
    assert_eq!(race(at_100(), get(), &[OK.after(99)]).await, ("1".into(), 99, vec![0]));
    assert_eq!(race(at_100(), get(), &[HANG, OK.after(5)]).await, ("2".into(), 105, vec![0, 100]));
    assert_eq!(race(at_100(), get(), &[OK.after(150)]).await, ("1".into(), 150, vec![0, 100]));
}

#[tokio::test(start_paused = true)]
async fn a_response_wins_a_tie_with_the_delay() {
    assert_eq!(race(at_100(), get(), &[OK.after(100)]).await, ("1".into(), 100, vec![0]));
}

#[tokio::test(start_paused = true)]
async fn hedges_go_one_delay_apart() {
    let spaced = HedgeLayer::after(ms(500)).max_hedges(3);
    assert_eq!(race(spaced, get(), &[OK.after(9000)]).await.2, [0, 500, 1000, 1500]);
    let at_once = HedgeLayer::after(Duration::ZERO).max_hedges(3);
    assert_eq!(race(at_once, get(), &[OK.after(9000)]).await.2, [0; 4]);
    for never in [at_100().max_hedges(0), HedgeLayer::after(Duration::MAX)] {
        assert_eq!(race(never, get(), &[OK.after(9000)]).await.2, [0]);
    }
}

#[tokio::test(start_paused = true)]
async fn only_idempotent_requests_without_a_key_are_hedged() {
    const KEY: Headers = &[("idempotency-key", "\"k\"")];
    let cases: [(&str, Headers, Option<Idempotent>, usize); 9] = [
        ("GET", &[], None, 2),
        ("PUT", &[], None, 2),
        ("POST", &[], Some(Idempotent::Yes), 2),
        ("POST", &[], None, 1),
        ("POST", GRPC, None, 1),
        ("POST", KEY, None, 1),
        ("PUT", KEY, None, 1),
        ("POST", KEY, Some(Idempotent::Yes), 1),
        ("GET", &[], Some(Idempotent::No), 1),
    ];
    for (method, headers, mark, attempts) in cases {
        let mut request = request(method, "/", headers);
        mark.map(|mark| request.extensions_mut().insert(mark));
        let sent = race(at_100(), request, &[OK.after(500)]).await.2;
        assert_eq!(sent.len(), attempts, "{method} {headers:?} {mark:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_plain_value_is_hedged() {
    let service = at_100().layer(service_fn(|n: u32| async move {
        let attempt = Attempt::current().number();
        sleep(if attempt == 1 { SECOND } else { ms(1) }).await;
        Ok::<_, Infallible>(n + attempt)
    }));
    assert_eq!(service.oneshot(10).await.unwrap(), 12);
}

#[tokio::test(start_paused = true)]
async fn losers_are_signalled_and_the_winner_is_not() {
    let dependency = Dependency::new([HANG, OK.after(150), HANG]);
    let stack = (TimeoutLayer::new(SECOND), at_100().max_hedges(2), TimeoutLayer::new(SECOND));
    stack.layer(dependency.clone()).oneshot(get()).await.unwrap();
    sleep(5 * SECOND).await;
    let reasons: Vec<_> = dependency.calls().iter().map(|call| call.signal.reason()).collect();
    let is_right = matches!(reasons[..], [Some(Reason::HedgeLost), None, Some(Reason::HedgeLost)]);
    assert!(is_right, "{reasons:?}");
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_leaves_takes_every_attempt_with_it() {
    let dependency = Dependency::new([HANG]);
    timeout(ms(150), at_100().layer(dependency.clone()).oneshot(get())).await.unwrap_err();
    assert_eq!((dependency.times(), dependency.in_flight()), (vec![0, 100], 0));
    for call in dependency.calls().iter() {
        assert!(matches!(call.signal.reason(), Some(Reason::CallerLeft)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_timeout_outside_spans_all_attempts() {
    let dependency = Dependency::new([HANG]);
    let service = (TimeoutLayer::new(ms(250)), at_100().max_hedges(5)).layer(dependency.clone());
    let (error, took) = timed(service.oneshot(get())).await;
    let error = error.unwrap_err();
    assert_eq!((error.kind(), error.attempts(), took), (ErrorKind::Timeout, 3, 250));
    let left: Vec<_> = dependency.calls().iter().map(|call| call.left.unwrap()).collect();
    assert_eq!(left, [ms(250), ms(150), ms(50)]);
    for call in dependency.calls().iter() {
        assert!(matches!(call.signal.reason(), Some(Reason::Timeout(_))));
    }
}

#[tokio::test(start_paused = true)]
async fn no_hedge_starts_after_the_deadline_or_a_cancellation() {
    let events = Events::default();
    let layer = at_100().listener(events.clone());
    assert_eq!(race(layer.clone(), get_within(ms(100)), &[OK.after(500)]).await.2, [0]);

    let (mut request, signal) = (get(), Signal::new());
    request.extensions_mut().insert(signal.clone());
    let cancel = async {
        sleep(ms(50)).await;
        signal.cancel();
    };
    assert_eq!(tokio::join!(race(layer, request, const { &[OK.after(500)] }), cancel).0.2, [0]);
    let reasons = ["HedgeWithheld { reason: Deadline }", "HedgeWithheld { reason: Cancelled }"];
    assert_eq!(events.all(), reasons);
}

#[tokio::test(start_paused = true)]
async fn a_fast_failure_does_not_beat_a_running_attempt() {
    const SHED: Reply = status(503).with(&[("x-load-shed", "true")]);
    for failure in [RESET, status(503), status(429), SHED] {
        let outcome = race(at_100(), get(), &[OK.after(300), failure]).await;
        assert_eq!(outcome, ("1".into(), 300, vec![0, 100]), "{failure:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_is_not_answered_by_the_conflict_with_its_own_copy() {
    for (method, conflict) in [("DELETE", 404), ("DELETE", 410), ("PUT", 409), ("PUT", 412)] {
        let write = || request(method, "/", &[]);
        let outcome =
            race(at_100().max_hedges(2), write(), &[OK.after(300), status(conflict)]).await;
        assert_eq!(outcome, ("1".into(), 300, vec![0, 100]), "{conflict}");
        let outcome = race(at_100(), write(), &[status(conflict).after(150), OK.after(90)]).await;
        assert_eq!(outcome, ("2".into(), 190, vec![0, 100]), "{conflict}");
        let outcome = race(at_100().hedge_failures(), write(), &[status(conflict)]).await;
        assert_eq!(outcome, ("1".into(), 0, vec![0]), "{conflict}");
    }
    assert_eq!(race(at_100(), get(), &[HANG, status(404)]).await.1, 100);
}

#[tokio::test(start_paused = true)]
async fn a_fatal_status_cancels_the_rest() {
    const INTERNAL: Reply = OK.with(&[("grpc-status", "13")]);
    let outcome = race(at_100().max_hedges(3), idempotent_grpc(), &[HANG, INTERNAL]).await;
    assert_eq!(outcome, ("2".into(), 100, vec![0, 100]));
}

#[tokio::test(start_paused = true)]
async fn when_all_fail_the_last_outcome_is_returned() {
    let outcome = race(at_100(), get(), &[status(503).after(300), status(502)]).await;
    assert_eq!(outcome, ("1".into(), 300, vec![0, 100]));
    assert_eq!(race(at_100(), get(), &[status(503).after(4)]).await, ("1".into(), 4, vec![0]));
}

#[tokio::test(start_paused = true)]
async fn an_error_says_not_sent_only_if_no_attempt_was() {
    for first in [Delivery::NotSent, Delivery::Unknown] {
        let service = at_100().layer(service_fn(move |(): ()| async move {
            let delivery = if Attempt::current().number() == 1 { first } else { Delivery::NotSent };
            sleep(ms(200)).await;
            Err::<(), _>(Error::new("down", delivery))
        }));
        let error = service.oneshot(()).await.unwrap_err();
        assert_eq!((error.delivery(), error.attempts()), (first, 2));
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_can_send_the_next_hedge_at_once() {
    let layer = HedgeLayer::after(SECOND).max_hedges(3).hedge_failures();
    let script = [UNAVAILABLE.after(4), UNAVAILABLE.after(4), HANG, OK];
    let outcome = race(layer, idempotent_grpc(), &script).await;
    assert_eq!(outcome, ("4".into(), 1008, vec![0, 4, 8, 1008]));
}

#[tokio::test(start_paused = true)]
async fn with_an_empty_budget_a_failure_returns_at_once() {
    let layer = HedgeLayer::after(SECOND).hedge_failures().budget(empty_budget());
    let dependency = Dependency::new([UNAVAILABLE.after(4)]);
    let service = (TimeoutLayer::new(15 * SECOND), layer).layer(dependency);
    let (response, took) = timed(service.oneshot(idempotent_grpc())).await;
    assert_eq!((response.unwrap().headers()["grpc-status"].as_bytes(), took), (&b"14"[..], 4));
}

#[tokio::test(start_paused = true)]
async fn pushback_delays_or_ends_hedging() {
    const WAIT: Headers = &[("grpc-status", "14"), ("grpc-retry-pushback-ms", "250")];
    const STOP: Headers = &[("grpc-status", "14"), ("grpc-retry-pushback-ms", "-1")];
    const JUNK: Headers = &[("grpc-status", "14"), ("grpc-retry-pushback-ms", "abc")];
    for (headers, sent) in [(WAIT, &[0, 100, 350][..]), (STOP, &[0, 100]), (JUNK, &[0, 100])] {
        let layer = at_100().max_hedges(2).hedge_failures();
        let outcome = race(layer, idempotent_grpc(), &[OK.after(900), OK.with(headers)]).await;
        assert_eq!(outcome, ("1".into(), 900, sent.into()), "{headers:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn pushback_stops_a_hedge_that_is_waiting_for_readiness() {
    let busy = status(503).with(&[("retry-after", "5")]).after(150);
    let dependency = Dependency::new([OK.after(900), busy]);
    let stack = ServiceBuilder::new().layer(at_100().max_hedges(2)).concurrency_limit(2);
    stack.service(dependency.clone()).oneshot(get()).await.unwrap();
    assert_eq!(dependency.times(), [0, 100]);
}

#[tokio::test(start_paused = true)]
async fn a_retry_obeys_a_mark_that_only_the_hedge_saw() {
    let marked = status(503).with(&[("x-should-retry", "false")]);
    let dependency = Dependency::new([status(503).after(200), marked]);
    (RetryLayer::new(3), at_100()).layer(dependency.clone()).oneshot(get()).await.unwrap();
    assert_eq!(dependency.times(), [0, 100]);
}

#[tokio::test(start_paused = true)]
async fn a_retry_knows_of_a_write_that_only_the_hedge_saw() {
    let work = service_fn(|(): ()| async {
        let is_first = Attempt::current().number() == 1;
        sleep(ms(200)).await;
        Err::<(), _>(if is_first { write_of_unknown_outcome().await } else { "down".into() })
    });
    let error = (RetryLayer::new(3), at_100()).layer(work).oneshot(()).await.unwrap_err();
    assert_eq!(error.attempts(), 2);
}

#[tokio::test(start_paused = true)]
async fn attempts_are_numbered_across_hedges_and_retries() {
    let dependency = Dependency::new([UNAVAILABLE.after(150)]);
    let retry = RetryLayer::new(1).backoff(Backoff::constant(ms(10)));
    (retry, at_100()).layer(dependency.clone()).oneshot(idempotent_grpc()).await.unwrap();
    let calls = dependency.calls();
    assert_eq!(calls.iter().map(|call| call.attempt).collect::<Vec<_>>(), [1, 2, 3, 4]);
    let previous = calls.iter().map(|call| call.headers.get("grpc-previous-rpc-attempts"));
    let previous: Vec<_> = previous.map(|value| value.map(|v| v.to_str().unwrap())).collect();
    assert_eq!(previous, [None, Some("1"), Some("2"), Some("3")]);
}

#[tokio::test(start_paused = true)]
async fn a_classifier_decides_what_wins() {
    let layer = at_100().classify(|outcome: Result<&Response, &Error>| {
        outcome.is_ok_and(|response| response.status() == 404).then_some(Class::Neutral)
    });
    let response = layer.layer(Dependency::new([OK.after(300), status(404)])).oneshot(get()).await;
    assert_eq!(response.unwrap().status(), 200);
}

#[tokio::test(start_paused = true)]
async fn the_budget_bounds_hedges_when_every_call_is_slow() {
    let (dependency, events) = (Dependency::new([OK.after(500)]), Events::default());
    let service = at_100().listener(events.clone()).layer(dependency.clone());
    join_all((0..100).map(|_| service.clone().oneshot(get()))).await;
    assert_eq!(dependency.calls().len(), 110);
    let count = |event: &str| events.all().iter().filter(|seen| *seen == event).count();
    assert_eq!((count("Hedged"), count("HedgeWithheld { reason: Budget }")), (10, 90));
}

#[tokio::test(start_paused = true)]
async fn a_shared_budget_counts_each_success_once() {
    let budget = Budget::new().ratio(0.5).reserve(0, 0.0);
    let (retry, hedge) =
        (RetryLayer::new(3).budget(budget.clone()), at_100().budget(budget.clone()));
    let dependency = Dependency::new([OK]);
    for _ in 0..10 {
        (&retry, &hedge).layer(dependency.clone()).oneshot(get()).await.unwrap();
        (&hedge, &retry).layer(dependency.clone()).oneshot(get()).await.unwrap();
        hedge.layer(dependency.clone()).oneshot(get()).await.unwrap();
        retry.layer(dependency.clone()).oneshot(get()).await.unwrap();
    }
    assert_eq!(budget.available(), 20);
}

#[tokio::test(start_paused = true)]
async fn losers_do_not_count_against_a_breaker() {
    // The loser has used over 90% of its time, which would otherwise count as a hang.
    let breaker = CircuitBreakerLayer::new().consecutive_failures(1);
    let stack = (TimeoutLayer::new(ms(110)), at_100(), breaker.clone());
    stack.layer(Dependency::new([HANG, OK.after(5)])).oneshot(get()).await.unwrap();
    assert_eq!(breaker.handle().state(), BreakerState::Closed);
}

#[tokio::test(start_paused = true)]
async fn a_hedge_that_waits_for_readiness_does_not_hold_up_the_first_attempt() {
    let dependency = Dependency::new([OK.after(300)]);
    let service =
        ServiceBuilder::new().layer(at_100()).concurrency_limit(1).service(dependency.clone());
    for _ in 0..2 {
        assert_eq!(timed(service.clone().oneshot(get())).await.1, 300);
    }
    assert_eq!(dependency.times(), [0, 300]);
}

#[tokio::test(start_paused = true)]
async fn the_percentile_follows_recent_successes() {
    let layer = HedgeLayer::percentile(90.0).budget(empty_budget());
    let run = async |calls: u64, reply: fn(u64) -> Reply| {
        let call = |n| layer.layer(Dependency::new([reply(n)])).oneshot(get());
        for n in 1..=calls {
            call(n).await.unwrap();
        }
        layer.current_delay()
    };
    assert_eq!(run(19, |n| OK.after(n)).await, None);
    assert_eq!(run(1, |_| OK.after(20)).await, Some(ms(18)));
    assert_eq!(run(100, |_| status(503).after(900)).await, Some(ms(18)));
    assert_eq!(run(1100, |_| OK.after(70)).await, Some(ms(70)));
    assert_eq!(run(1100, |_| OK).await, Some(ms(1)));
}

#[tokio::test(start_paused = true)]
async fn a_percentile_hedges_its_share_of_calls_and_cuts_the_tail() {
    let mut random = fastrand::Rng::with_seed(7);
    let mut reply = |_| OK.after(if random.f64() < 0.02 { 1000 } else { random.u64(20..100) });
    let dependency = Dependency::new((0..6000).map(&mut reply).collect::<Vec<_>>());
    let service = HedgeLayer::default().layer(dependency.clone());
    let mut latencies = Vec::new();
    for _ in 0..5000 {
        latencies.push(timed(service.clone().oneshot(get())).await.1);
    }
    latencies.sort_unstable();
    assert!(latencies[4950] < 200, "p99 is {} ms", latencies[4950]);
    let attempts = dependency.calls().len();
    assert!((5150..5300).contains(&attempts), "{attempts} attempts");
}

/// `count` chunks of 1 KiB, each 1 ms after the last.
fn trickle(count: usize) -> crate::contract::Response {
    let frames = stream::iter(0..count).then(|n| async move {
        sleep(ms(1)).await;
        Ok(Frame::data(Bytes::from(vec![n as u8; 1024])))
    });
    http::Response::new(StreamBody::new(frames).boxed_unsync())
}

#[tokio::test(start_paused = true)]
async fn the_winners_body_is_untouched() {
    let dependency = service_fn(|_: Request| async {
        sleep(if Attempt::current().number() == 1 { SECOND } else { ms(1) }).await;
        Ok::<_, BoxError>(trickle(512))
    });
    let stack = (at_100(), TimeoutLayer::new(5 * SECOND).cover_body());
    let (response, took) = timed(stack.layer(dependency).oneshot(get())).await;
    let body = response.unwrap().into_body().collect().await.unwrap().to_bytes();
    assert_eq!((took, body.len()), (101, 512 * 1024));
}

/// Uploads 200 KiB over 200 ms, and says how much each attempt that got to the end read.
async fn upload(replay_limit: usize, events: &Events) -> Vec<usize> {
    let whole = trickle(200).into_body().collect().await.unwrap().to_bytes();
    let read = Arc::new(Mutex::new(Vec::new()));
    let dependency = service_fn(|request: http::Request<ReplayBody<_>>| async {
        let body = request.into_body().collect().await?.to_bytes();
        assert_eq!(body, whole);
        read.lock().unwrap().push(body.len() / 1024);
        sleep(SECOND).await;
        Ok::<_, BoxError>(http::Response::new(()))
    });
    let stack = (ReplayLayer::new(replay_limit), at_100().listener(events.clone()));
    let request = http::Request::put("/").body(trickle(200).into_body()).unwrap();
    stack.layer(dependency).oneshot(request).await.unwrap();
    read.lock().unwrap().clone()
}

#[tokio::test(start_paused = true)]
async fn two_live_attempts_read_one_streamed_body() {
    let events = Events::default();
    assert_eq!(upload(200 * 1024, &events).await, [200, 200]);
    // The limit is passed after the hedge has started, and then before.
    assert_eq!(upload(150 * 1024, &events).await, [200]);
    assert_eq!(upload(50 * 1024, &events).await, [200]);
    assert_eq!(events.all(), ["Hedged", "Hedged", "HedgeWithheld { reason: BodyTooLarge }"]);
}

#[tokio::test(start_paused = true)]
async fn bad_settings_are_refused_by_name() {
    let cases = [
        (HedgeLayer::percentile(0.95), "percentile"),
        (HedgeLayer::percentile(100.0), "percentile"),
        (HedgeLayer::percentile(f64::NAN), "percentile"),
        (at_100().max_hedges(17), "max_hedges"),
        (at_100().min_delay(ms(5)), "min_delay"),
        (at_100().budget(Budget::new().ratio(-1.0)), "ratio"),
    ];
    for (layer, setting) in cases {
        let error = layer.layer(Dependency::new([OK])).oneshot(get()).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidSetting);
        assert_eq!(layer.validate().unwrap_err().setting(), setting);
    }
    assert!(HedgeLayer::percentile(99.9).max_hedges(16).validate().is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_percentile_does_not_hedge_into_a_queue() {
    let layer = HedgeLayer::default();
    let (quick, queueing) = (Dependency::new([OK.after(10)]), Dependency::new([OK.after(500)]));
    for _ in 0..1000 {
        layer.layer(quick.clone()).oneshot(get()).await.unwrap();
    }
    join_all((0..100).map(|_| layer.layer(queueing.clone()).oneshot(get()))).await;
    assert_eq!(queueing.calls().len(), 110);
}
