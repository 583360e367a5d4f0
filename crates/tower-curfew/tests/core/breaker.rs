//! `CircuitBreakerLayer`: its rules, its states and its handle.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_curfew::BreakerState::{Closed, HalfOpen, HeldOpen, Open};
use tower_curfew::{
    BreakerState, CircuitBreaker, CircuitBreakerHandle, CircuitBreakerLayer, Class, Delivery,
    Error, ErrorKind, EventKind,
};

use crate::support::*;

pub struct Rig {
    pub service: CircuitBreaker<Backend>,
    pub handle: CircuitBreakerHandle,
    pub backend: Backend,
}

impl Rig {
    pub fn new(layer: CircuitBreakerLayer) -> Self {
        let backend = Backend::new([hang()]);
        Self { service: layer.layer(backend.clone()), handle: layer.handle(), backend }
    }

    /// Makes `count` calls at once that get `reply`, and gives the state after them.
    pub async fn send(&self, count: usize, reply: Reply) -> BreakerState {
        join_all((0..count).map(|_| call(&self.service, get().with(reply.clone())))).await;
        self.handle.state()
    }

    /// Starts a call, which is admitted or rejected now.
    pub fn start(&self, reply: Reply) -> impl Future<Output = Result<Response, Error>> + use<> {
        self.service.clone().call(get().with(reply))
    }

    /// The wait that a call is told of, which must be rejected.
    async fn rejection(&self) -> Option<u64> {
        let (_, error) = failure(&self.service, get().with(status(200))).await;
        assert_eq!(error.kind(), ErrorKind::CircuitOpen);
        error.retry_after().map(millis)
    }

    /// Opens a breaker that needs one failure, and waits out the default open time.
    async fn half_open(layer: CircuitBreakerLayer) -> Self {
        let rig = Self::new(layer.consecutive_failures(1));
        rig.send(1, reset()).await;
        sleep(1000).await;
        rig
    }
}

pub fn breaker() -> CircuitBreakerLayer {
    CircuitBreakerLayer::new()
}

/// How the outcome of `exercise` counts: it is the probe of a half-open breaker.
pub async fn class_of(
    layer: CircuitBreakerLayer,
    exercise: impl AsyncFnOnce(CircuitBreakerLayer),
) -> Class {
    let (changes, noting) = Notes::pair();
    let layer =
        layer.consecutive_failures(1).on_state_change(move |change| noting.add(change.to()));
    Rig::new(layer.clone()).send(1, reset()).await;
    sleep(1000).await;
    exercise(layer).await;
    match changes.take()[..] {
        [Open, HalfOpen] => Class::Neutral,
        [Open, HalfOpen, Open] => Class::Failure,
        [Open, HalfOpen, Closed] => Class::Success,
        ref other => panic!("the breaker went through {other:?}"),
    }
}

pub async fn class_of_reply(request: Request, reply: Reply) -> Class {
    class_of(breaker(), async |layer| {
        drop(call(&layer.layer(Backend::new([reply])), request).await)
    })
    .await
}

#[tokio::test(start_paused = true)]
async fn by_default_opens_at_half_of_twenty_calls() {
    let rig = Rig::new(CircuitBreakerLayer::default());
    assert_eq!((rig.send(19, reset()).await, rig.send(1, reset()).await), (Closed, Open));

    let rig = Rig::new(breaker());
    rig.send(11, status(200)).await;
    assert_eq!((rig.send(10, reset()).await, rig.send(1, reset()).await), (Closed, Open));

    // A success can be the call that makes up the minimum.
    let rig = Rig::new(breaker());
    rig.send(10, reset()).await;
    assert_eq!((rig.send(9, status(200)).await, rig.send(1, status(200)).await), (Closed, Open));
}

#[tokio::test(start_paused = true)]
async fn every_success_of_a_busy_breaker_is_counted() {
    let rig = Rig::new(breaker().failure_rate(0.25));
    rig.send(900, status(200)).await;
    assert_eq!((rig.send(299, reset()).await, rig.send(1, reset()).await), (Closed, Open));
}

#[tokio::test(start_paused = true)]
async fn calls_slide_out_of_the_time_window() {
    for (layer, length) in
        [(breaker as fn() -> _, 10_000), (|| breaker().time_window(ms(500)), 500)]
    {
        for (wait, state) in [(length - 1, Open), (length, Closed)] {
            let rig = Rig::new(layer());
            rig.send(19, reset()).await;
            sleep(wait).await;
            assert_eq!(rig.send(1, reset()).await, state, "{wait} of {length}");
        }
    }
    // Old successes hide no outage, and newer calls stay when older ones go.
    let rig = Rig::new(breaker());
    rig.send(100, status(200)).await;
    sleep(5000).await;
    assert_eq!(rig.send(30, reset()).await, Closed);
    sleep(5000).await;
    assert_eq!(rig.send(1, status(200)).await, Open);
}

#[tokio::test(start_paused = true)]
async fn a_count_window_judges_the_last_calls_however_old() {
    let rig = Rig::new(breaker().count_window(4).failure_rate(0.75));
    rig.send(2, reset()).await;
    assert_eq!(rig.send(50, status(200)).await, Closed);
    assert_eq!(rig.send(2, reset()).await, Closed);
    sleep(3_600_000).await;
    assert_eq!((rig.send(1, status(200)).await, rig.send(1, reset()).await), (Closed, Open));

    let rig = Rig::new(breaker().count_window(100).min_calls(3));
    assert_eq!((rig.send(2, reset()).await, rig.send(1, reset()).await), (Closed, Open));
}

#[tokio::test(start_paused = true)]
async fn a_streak_replaces_the_default_rate_but_not_a_chosen_one() {
    let rig = Rig::new(breaker().consecutive_failures(3));
    for _ in 0..30 {
        rig.send(2, reset()).await;
        assert_eq!(rig.send(1, status(200)).await, Closed);
    }
    rig.send(2, reset()).await;
    assert_eq!((rig.send(5, status(429)).await, rig.send(1, reset()).await), (Closed, Open));

    let rig = Rig::new(breaker().consecutive_failures(3).failure_rate(0.5).min_calls(4));
    rig.send(2, status(200)).await;
    assert_eq!((rig.send(1, reset()).await, rig.send(1, reset()).await), (Closed, Open));
}

#[tokio::test(start_paused = true)]
async fn slow_calls_open_it_too() {
    for layer in [breaker(), breaker().consecutive_failures(9)] {
        let rig = Rig::new(layer.slow_calls(ms(100), 0.25).min_calls(4));
        assert_eq!(rig.send(6, status(200).after(99)).await, Closed);
        assert_eq!(rig.send(1, status(200).after(100)).await, Closed);
        assert_eq!(rig.send(1, status(200).after(100)).await, Open);
        sleep(1000).await;
        assert_eq!(rig.send(1, status(200).after(100)).await, Open);
    }
}

#[tokio::test(start_paused = true)]
async fn a_rejection_says_when_to_come_back() {
    let rig = Rig::new(breaker().consecutive_failures(1).stack("db"));
    rig.send(1, reset()).await;
    sleep(300).await;
    let (took, error) = failure(&rig.service, post()).await;
    assert_eq!((took, error.delivery(), rig.backend.calls()), (0, Delivery::NotSent, 1));
    let message = "circuit open in layer `breaker` of stack `db`; try again in 700ms";
    assert_eq!(error.to_string(), message);
    sleep(699).await;
    assert_eq!((rig.handle.state(), rig.rejection().await), (Open, Some(1)));
    sleep(1).await;
    assert_eq!((rig.handle.state(), rig.send(1, status(200)).await), (HalfOpen, Closed));
}

#[tokio::test(start_paused = true)]
async fn closing_forgets_the_calls_from_before() {
    let rig = Rig::new(breaker().open_for(ms(10)));
    rig.send(20, reset()).await;
    sleep(10).await;
    rig.send(1, status(200)).await;
    assert_eq!((rig.send(19, reset()).await, rig.send(1, reset()).await), (Closed, Open));
}

#[tokio::test(start_paused = true)]
async fn the_open_time_grows_only_on_request_and_resets_on_closing() {
    let growing = breaker().max_open_for(ms(5000));
    for (layer, waits) in [(breaker(), [1000; 5]), (growing, [1000, 2000, 4000, 5000, 5000])] {
        let rig = Rig::new(layer.consecutive_failures(1));
        for wait in waits {
            rig.send(1, reset()).await;
            assert_eq!(rig.rejection().await, Some(wait));
            sleep(wait).await;
        }
        rig.send(1, status(200)).await;
        rig.send(1, reset()).await;
        assert_eq!(rig.rejection().await, Some(1000));
    }
}

#[tokio::test(start_paused = true)]
async fn a_burst_gets_one_probe_and_dropping_it_frees_the_slot() {
    let rig = Rig::half_open(breaker()).await;
    let burst: Vec<_> = (0..50).map(|_| rig.start(hang())).collect();
    assert_eq!((rig.backend.running(), rig.rejection().await), (1, Some(1000)));
    drop(burst);
    assert_eq!((rig.handle.state(), rig.send(1, status(200)).await), (HalfOpen, Closed));
}

#[tokio::test(start_paused = true)]
async fn all_probes_must_succeed() {
    for (last, state) in [(status(200), Closed), (reset(), Open)] {
        let rig = Rig::half_open(breaker().probes(3)).await;
        let [first, second, third] = [status(200), status(200), last].map(|reply| rig.start(reply));
        rig.rejection().await;
        second.await.unwrap();
        first.await.unwrap();
        rig.rejection().await;
        assert_eq!(rig.handle.state(), HalfOpen);
        let _ = third.await;
        assert_eq!(rig.handle.state(), state);
    }
}

#[tokio::test(start_paused = true)]
async fn a_dropped_probe_frees_its_own_slot() {
    let rig = Rig::half_open(breaker().probes(2).probe_timeout(ms(500))).await;
    let older = rig.start(hang());
    sleep(100).await;
    let _newer = rig.start(hang());
    assert_eq!(rig.rejection().await, Some(400));
    drop(older);
    let _third = rig.start(hang());
    assert_eq!(rig.rejection().await, Some(500));
}

#[tokio::test(start_paused = true)]
async fn a_hung_probe_holds_its_slot_only_for_the_limit() {
    for (layer, limit) in [(breaker(), 5000), (breaker().probe_timeout(ms(70)), 70)] {
        let rig = Rig::half_open(layer).await;
        let _hung = rig.start(hang());
        sleep(limit - 1).await;
        assert_eq!(rig.rejection().await, Some(1));
        sleep(1).await;
        assert_eq!(rig.send(1, status(200)).await, Closed);
    }
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_panics_or_is_neutral_frees_its_slot() {
    let layer = breaker().consecutive_failures(1);
    let rig = Rig::new(layer.clone());
    rig.send(1, reset()).await;
    sleep(1000).await;
    let panics = service_fn(|in_call: bool| {
        assert!(!in_call, "on purpose");
        std::future::poll_fn(|_| -> std::task::Poll<Result<(), Error>> { panic!("on purpose") })
    });
    for in_call in [true, false] {
        assert!(tokio::spawn(layer.layer(panics).oneshot(in_call)).await.is_err());
    }
    assert_eq!(
        (rig.send(1, status(429)).await, rig.send(1, status(200)).await),
        (HalfOpen, Closed)
    );
}

#[tokio::test(start_paused = true)]
async fn outcomes_from_before_a_change_of_state_are_ignored() {
    let rig = Rig::new(breaker().consecutive_failures(1));
    let [old_success, old_failure] = [status(200), reset()].map(|reply| rig.start(reply));
    rig.send(1, reset()).await;
    sleep(1000).await;
    let probe = rig.start(status(200));
    old_success.await.unwrap();
    assert_eq!(rig.handle.state(), HalfOpen);
    probe.await.unwrap();
    old_failure.await.unwrap_err();
    assert_eq!((rig.handle.state(), rig.send(1, reset()).await), (Closed, Open));
}

#[tokio::test(start_paused = true)]
async fn dropped_calls_change_no_count() {
    let rig = Rig::new(breaker().min_calls(2));
    rig.send(1, reset()).await;
    for _ in 0..100 {
        assert!(rig.start(hang()).now_or_never().is_none());
    }
    assert_eq!((rig.handle.state(), rig.send(1, status(200)).await), (Closed, Open));
}

#[tokio::test(start_paused = true)]
async fn classifies_http_and_grpc_by_default() {
    for code in 100..600 {
        let class = match code {
            500.. => Class::Failure,
            408 | 429 => Class::Neutral,
            _ => Class::Success,
        };
        assert_eq!(class_of_reply(get(), status(code)).await, class, "{code}");
    }
    for code in 0..=16 {
        let class = match code {
            2 | 4 | 13 | 14 | 15 => Class::Failure,
            1 | 8 => Class::Neutral,
            _ => Class::Success,
        };
        assert_eq!(class_of_reply(grpc(), grpc_status(code)).await, class, "grpc {code}");
    }
    assert_eq!(class_of_reply(get(), refused()).await, Class::Failure);
    assert_eq!(class_of_reply(grpc(), status(503)).await, Class::Failure);
    assert_eq!(
        class_of_reply(get(), status(503).header("x-load-shed", "true")).await,
        Class::Neutral
    );
    let rejecting = crate::errors::held_open().layer(Backend::ok());
    let rejected =
        class_of(breaker(), async |layer| drop(call(&layer.layer(rejecting), get()).await));
    assert_eq!(rejected.await, Class::Neutral);
}

#[tokio::test(start_paused = true)]
async fn a_classifier_decides_where_it_has_an_opinion() {
    let cases = [
        (status(404), Class::Failure),
        (status(500), Class::Neutral),
        (reset(), Class::Success),
        (status(503), Class::Failure),
    ];
    for (reply, class) in cases {
        let exercise = async |layer: CircuitBreakerLayer| {
            let layer = layer.classify(|outcome: Result<&Response, &Error>| {
                match outcome.map(|response| response.status().as_u16()) {
                    Ok(404) => Some(Class::Failure),
                    Ok(500) => Some(Class::Neutral),
                    Ok(_) => None,
                    Err(_) => Some(Class::Success),
                }
            });
            let _ = call(&layer.layer(Backend::new([reply])), get()).await;
        };
        assert_eq!(class_of(breaker(), exercise).await, class);
    }
}

#[tokio::test(start_paused = true)]
async fn the_handle_holds_it_open_until_a_reset() {
    let rig = Rig::new(breaker().consecutive_failures(2));
    rig.send(1, reset()).await;
    rig.handle.hold_open();
    sleep(3_600_000).await;
    assert_eq!((rig.handle.state(), rig.rejection().await), (HeldOpen, None));
    rig.handle.reset();
    assert_eq!(rig.send(1, reset()).await, Closed);
    rig.handle.reset();
    assert_eq!((rig.send(1, reset()).await, rig.send(1, reset()).await), (Closed, Open));
}

#[tokio::test(start_paused = true)]
async fn announces_each_change_once_and_each_rejection() {
    let (changes, noting) = Notes::pair();
    let (listener, events) = listening(|kind| match *kind {
        EventKind::BreakerChanged { to, .. } => Some(Ok(to)),
        EventKind::Rejected { kind, .. } => Some(Err(kind)),
        _ => None,
    });
    let layer = breaker().listener(listener);
    let rig = Rig::half_open(layer.on_state_change(move |c| noting.add((c.from(), c.to())))).await;
    rig.send(2, status(200).after(1)).await;
    rig.handle.reset();
    rig.handle.hold_open();
    let expected = [(Closed, Open), (Open, HalfOpen), (HalfOpen, Closed), (Closed, HeldOpen)];
    assert_eq!(changes.take(), expected);
    let rejected = Err(ErrorKind::CircuitOpen);
    assert_eq!(events.take(), [Ok(Open), Ok(HalfOpen), rejected, Ok(Closed), Ok(HeldOpen)]);
}

#[tokio::test(start_paused = true)]
async fn the_longest_durations_do_not_overflow() {
    let most = Duration::MAX;
    let layer = breaker().time_window(most).slow_calls(most, 1.0).probe_timeout(most).min_calls(2);
    let rig = Rig::new(layer.open_for(most).max_open_for(most).cut_fails_after(most));
    rig.send(1, reset()).await;
    sleep(86_400_000).await;
    assert_eq!(rig.send(1, reset()).await, Open);
    sleep(86_400_000).await;
    assert_eq!(failure(&rig.service, get()).await.1.retry_after(), Some(most));
}

#[test]
fn settings_out_of_range_are_refused() {
    let zero = Duration::ZERO;
    let refused = [
        ("failure_rate", breaker().failure_rate(0.0)),
        ("failure_rate", breaker().failure_rate(1.01)),
        ("failure_rate", breaker().failure_rate(f64::NAN)),
        ("consecutive_failures", breaker().consecutive_failures(0)),
        ("slow_from", breaker().slow_calls(zero, 0.5)),
        ("slow_calls", breaker().slow_calls(ms(1), 0.0)),
        ("slow_calls", breaker().slow_calls(ms(1), 1.01)),
        ("time_window", breaker().time_window(zero)),
        ("count_window", breaker().count_window(0)),
        ("count_window", breaker().count_window(1_000_001)),
        ("min_calls", breaker().min_calls(0)),
        ("probes", breaker().probes(0)),
        ("probes", breaker().probes(1001)),
        ("probe_timeout", breaker().probe_timeout(zero)),
        ("max_keys", breaker().max_keys(0)),
    ];
    for (setting, layer) in refused {
        assert_eq!(layer.validate().unwrap_err().setting(), setting);
    }
    let rules = breaker().failure_rate(1.0).consecutive_failures(1).slow_calls(ms(1), 1.0);
    let windows = rules.time_window(ms(1)).count_window(1_000_000).min_calls(1);
    assert!(windows.probes(1000).probe_timeout(ms(1)).max_keys(1).validate().is_ok());
}

#[tokio::test(start_paused = true)]
async fn only_a_breaker_that_is_dropped_open_is_reported_as_forgotten() {
    for (script, forgotten) in [(&[500][..], &[BreakerState::Open][..]), (&[500, 200], &[])] {
        let (listener, states) = listening(|kind| match *kind {
            tower_curfew::EventKind::BreakerForgotten { state, .. } => Some(state),
            _ => None,
        });
        let layer = CircuitBreakerLayer::new().consecutive_failures(1).listener(listener);
        for &code in script {
            sleep(1000).await;
            answer(&layer.layer(Backend::new([status(code)])), get()).await;
        }
        drop(layer);
        assert_eq!(states.take(), forgotten);
    }
}
