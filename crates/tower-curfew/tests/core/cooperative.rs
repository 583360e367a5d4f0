//! The cooperative modes of `TimeoutLayer`, and callers who cancel.

use std::io;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tower::util::{ServiceFn, service_fn};
use tower::{Layer, ServiceBuilder};
use tower_curfew::{Delivery, ErrorKind, EventKind, Reason, Signal, TimeoutLayer};

use crate::support::*;

type Work = BoxFuture<'static, io::Result<Response>>;

/// Waits for its signal, cleans up for 30 ms, and notes the reason.
fn tidy(succeeds: bool) -> (ServiceFn<impl Fn(Request) -> Work + Clone>, Notes<Reason>) {
    let (notes, noting) = Notes::pair();
    let work = move |_| {
        let noting = noting.clone();
        async move {
            let reason = Signal::current().fired().await;
            sleep(30).await;
            noting.add(reason);
            if succeeds { Ok(Response::default()) } else { Err(io::Error::other("stopped")) }
        }
        .boxed()
    };
    (service_fn(work), notes)
}

#[tokio::test(start_paused = true)]
async fn signals_waits_for_the_work_and_then_fails() {
    for succeeds in [true, false] {
        let (work, reasons) = tidy(succeeds);
        let (listener, overruns) = listening(|kind| match *kind {
            EventKind::Overran { duration, .. } => Some(millis(duration)),
            _ => None,
        });
        let layer = TimeoutLayer::new(ms(100)).name("query").cooperative().listener(listener);
        let (took, error) = failure(&layer.layer(work), get()).await;
        assert_eq!((took, error.kind(), overruns.take()), (130, ErrorKind::Timeout, vec![30]));
        let [Reason::Timeout(info)] = &reasons.take()[..] else { panic!("no timeout was seen") };
        assert_eq!((info.layer(), info.limit()), ("query", ms(100)));
        assert_eq!(format!("{error:?}").contains("stopped"), !succeeds);
    }
}

#[tokio::test(start_paused = true)]
async fn work_that_ignores_the_signal_is_waited_for() {
    let script = [status(200).after(100), status(200).after(101), status(200).after(90_000)];
    let service = TimeoutLayer::new(ms(100)).cooperative().layer(Backend::new(script));
    assert_eq!(answer(&service, get()).await, (100, 200));
    assert_eq!(failure(&service, get()).await.0, 101);
    assert_eq!(failure(&service, get()).await.0, 90_000);
}

#[tokio::test(start_paused = true)]
async fn work_is_dropped_after_the_grace_period() {
    for (grace, took, cleanups) in [(0, 100, 0), (29, 129, 0), (30, 130, 1), (500, 130, 1)] {
        let (work, reasons) = tidy(true);
        let service = TimeoutLayer::new(ms(100)).grace(ms(grace)).layer(work);
        let (failed_at, error) = failure(&service, get()).await;
        assert_eq!((failed_at, reasons.take().len()), (took, cleanups), "grace {grace}");
        assert_eq!(error.kind(), ErrorKind::Timeout);
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_success_can_be_kept_but_a_late_error_is_a_timeout() {
    let (hooks, noting) = Notes::pair();
    let layer = TimeoutLayer::new(ms(100)).keep_late_result().on_timeout(move |_| noting.add(()));
    assert_eq!(answer(&layer.layer(tidy(true).0), get()).await, (130, 200));
    assert_eq!(hooks.take().len(), 0);
    let (took, error) = failure(&layer.layer(tidy(false).0), get()).await;
    assert_eq!((took, error.kind(), hooks.take().len()), (130, ErrorKind::Timeout, 1));
}

#[tokio::test(start_paused = true)]
async fn work_that_returns_because_of_the_signal_has_timed_out() {
    let quits = service_fn(|()| Signal::current().fired().map(Ok::<_, io::Error>));
    for layer in [TimeoutLayer::new(ms(100)), TimeoutLayer::new(ms(100)).cooperative()] {
        let (took, error) = failure(&layer.layer(quits), ()).await;
        assert_eq!((took, error.kind()), (100, ErrorKind::Timeout));
    }
}

#[tokio::test(start_paused = true)]
async fn layers_under_a_cooperative_owner_drop_only_at_their_own_limit() {
    for (inner, took, cleanups) in [(500, 130, 1), (120, 120, 0)] {
        let (work, reasons) = tidy(false);
        let service = ServiceBuilder::new()
            .layer(TimeoutLayer::new(ms(100)).name("total").cooperative())
            .layer(retrying(3))
            .layer(TimeoutLayer::new(ms(inner)))
            .service(work);
        let (failed_at, error) = failure(&service, get()).await;
        assert_eq!((failed_at, reasons.take().len()), (took, cleanups));
        assert_eq!((error.kind(), error.layer()), (ErrorKind::Timeout, Some("total")));
    }
}

#[tokio::test(start_paused = true)]
async fn an_earlier_inner_limit_drops_as_usual_under_a_cooperative_layer() {
    let (work, reasons) = tidy(true);
    let inner = TimeoutLayer::new(ms(50)).layer(work);
    let service = TimeoutLayer::new(ms(100)).cooperative().layer(inner);
    assert_eq!((failure(&service, get()).await.0, reasons.take().len()), (50, 0));
}

pub fn cancelled_after(millis: u64) -> Signal {
    let signal = Signal::new();
    let canceller = signal.clone();
    tokio::spawn(sleep(millis).map(move |()| canceller.cancel()));
    signal
}

#[tokio::test(start_paused = true)]
async fn if_the_caller_cancels_first_the_inner_outcome_is_unchanged() {
    let (hooks, noting) = Notes::pair();
    let plain = TimeoutLayer::new(ms(100)).on_timeout(move |_| noting.add(()));
    // The second ends after the deadline.
    for (layer, cancel_at) in [(plain.clone(), 20), (plain.cooperative(), 90)] {
        let request = || get().with(cancelled_after(cancel_at));
        assert_eq!(answer(&layer.layer(tidy(true).0), request()).await, (cancel_at + 30, 200));
        let (work, reasons) = tidy(false);
        let (took, error) = failure(&layer.layer(work), request()).await;
        assert_eq!(took, cancel_at + 30);
        assert_eq!(error.downcast::<io::Error>().unwrap().to_string(), "stopped");
        assert!(matches!(reasons.take()[..], [Reason::Cancelled]));
    }
    assert!(hooks.take().is_empty());
}

#[tokio::test(start_paused = true)]
async fn cancelled_work_that_never_ends_is_dropped_without_a_timeout() {
    let layer = TimeoutLayer::new(ms(100)).on_timeout(|_| panic!("the caller cancelled first"));
    let service = layer.layer(Backend::new([hang()]));
    let (took, error) = failure(&service, get().with(cancelled_after(20))).await;
    assert_eq!(
        (took, error.kind(), error.delivery()),
        (100, ErrorKind::Cancelled, Delivery::Unknown)
    );
}

#[tokio::test(start_paused = true)]
async fn cancelling_after_the_deadline_does_not_hide_the_timeout() {
    let service = TimeoutLayer::new(ms(100)).cooperative().layer(tidy(true).0);
    let (took, error) = failure(&service, get().with(cancelled_after(110))).await;
    assert_eq!((took, error.kind()), (130, ErrorKind::Timeout));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_cancelled_already_is_not_sent() {
    let (backend, signal) = (Backend::ok(), Signal::new());
    signal.cancel();
    let service = TimeoutLayer::new(ms(100)).layer(backend.clone());
    let (_, error) = failure(&service, get().with(signal)).await;
    assert_eq!((error.kind(), error.delivery()), (ErrorKind::Cancelled, Delivery::NotSent));
    assert_eq!(backend.calls(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_call_made_after_the_owners_deadline_is_no_timeout_of_the_inner_layer() {
    let ((hooks, hooking), (kinds, noting)) = (Notes::pair(), Notes::pair());
    let inner = TimeoutLayer::default().on_timeout(move |_| hooking.add(())).layer(Backend::ok());
    let work = service_fn(async |_: Request| {
        sleep(110).await;
        call(&inner, get()).await.inspect_err(|error| noting.add(error.kind()))
    });
    let (_, error) = failure(&TimeoutLayer::new(ms(100)).cooperative().layer(work), get()).await;
    assert_eq!((kinds.take(), hooks.take()), (vec![ErrorKind::DeadlineExceeded], vec![]));
    assert_eq!(error.limit(), Some(ms(100)));
}
