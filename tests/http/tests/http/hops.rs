//! Chains of servers, each of which calls the next through the usual stack.

use std::net::SocketAddr;

use axum::Router;
use axum::body::Body;
use axum::handler::Handler;
use axum::routing::any;
use http::{Response, StatusCode};
use hyper::body::Incoming;
use tower::{Layer, ServiceBuilder, ServiceExt};
use tower_curfew::{
    BreakerState, CircuitBreakerLayer, Deadline, DeadlineLayer, Error, ErrorKind, PropagateLayer,
    Reason, RetryLayer, Signal, TimeoutLayer,
};

use crate::support::*;

on_both_versions!(
    hop_three_sees_what_hops_one_and_two_left,
    a_disconnect_stops_all_three_handlers,
    a_disconnect_stops_the_hop_that_a_spawned_task_calls,
    the_deadline_stops_all_three_handlers,
    three_retrying_tiers_send_four_attempts,
    without_the_mark_they_send_sixty_four,
    a_hang_opens_the_breaker_of_a_hop_whose_caller_gives_up_first,
);

async fn hop<T: 'static>(handler: impl Handler<T, ()>) -> SocketAddr {
    serve(Router::new().route("/", any(handler)).layer(DeadlineLayer::new(ms(5000)))).await
}

/// A hop that awaits `work`, keeps what that gives, and answers with what `next` answers.
async fn relay<Work>(
    client: Client,
    next: SocketAddr,
    work: impl Fn(Deadline) -> Work + Clone + Send + Sync + 'static,
) -> SocketAddr
where
    Work: Future<Output: Send> + Send + 'static,
{
    hop(move |deadline: Deadline| async move {
        let _kept = work(deadline).await;
        Ok::<_, Error>(client.oneshot(get(next)).await?.map(Body::new))
    })
    .await
}

async fn hop_three_sees_what_hops_one_and_two_left(version: Version) {
    let (seen, noting) = Notes::pair();
    let working = |millis: u64| {
        let noting = noting.clone();
        move |deadline: Deadline| {
            noting.add(left(deadline));
            advance(millis)
        }
    };
    let three = hop(working(0)).await;
    let two = relay(client(version, retrying(3)), three, working(250)).await;
    let one = relay(client(version, retrying(3)), two, working(300)).await;
    let call = client(version, retrying(3)).oneshot(get(one));
    assert_eq!(Deadline::after(ms(1000)).scope(call).await.unwrap().status(), 200);
    assert_eq!(seen.take(), [1000, 700, 450]);
}

/// Three hops, the last of which hangs.
struct Stuck {
    first: SocketAddr,
    /// Each handler's signal, as it starts.
    started: Notes<Signal>,
    /// Each handler's number, as it is dropped.
    stopped: Notes<u8>,
}

impl Stuck {
    async fn new(version: Version) -> Self {
        let ((started, starting), (stopped, stopping)) = (Notes::pair(), Notes::pair());
        let watched = |number: u8| {
            let (starting, stopping) = (starting.clone(), stopping.clone());
            move |_: Deadline| {
                starting.add(Signal::current());
                std::future::ready(stopping.on_drop(number))
            }
        };
        let last = watched(3);
        let three = hop(move |deadline: Deadline| async move {
            let _kept = last(deadline).await;
            hang().await;
        });
        let two = relay(client(version, retrying(3)), three.await, watched(2)).await;
        let first = relay(client(version, retrying(3)), two, watched(1)).await;
        Self { first, started, stopped }
    }

    async fn all_started(&self) -> [Signal; 3] {
        [self.started.next().await, self.started.next().await, self.started.next().await]
    }

    async fn all_stopped(&self) -> [u8; 3] {
        [self.stopped.next().await, self.stopped.next().await, self.stopped.next().await]
    }
}

async fn a_disconnect_stops_all_three_handlers(version: Version) {
    let chain = Stuck::new(version).await;
    let caller = tokio::spawn(send(version, get(chain.first)));
    let signals = chain.all_started().await;
    assert!(chain.stopped.take().is_empty());
    caller.abort();
    assert_eq!(chain.all_stopped().await, [1, 2, 3]);
    for signal in signals {
        assert!(matches!(signal.reason(), Some(Reason::CallerLeft)), "{signal:?}");
    }
}

async fn a_disconnect_stops_the_hop_that_a_spawned_task_calls(version: Version) {
    let chain = Stuck::new(version).await;
    let (next, client) = (chain.first, client(version, retrying(3)));
    let spawning = hop(async move || drop(tower_curfew::spawn(client.oneshot(get(next))).await));
    let caller = tokio::spawn(send(version, get(spawning.await)));
    chain.all_started().await;
    caller.abort();
    assert_eq!(chain.all_stopped().await, [1, 2, 3]);
}

async fn the_deadline_stops_all_three_handlers(version: Version) {
    let chain = Stuck::new(version).await;
    let caller = tokio::spawn(send(version, get(chain.first).allowing(1000)));
    let signals = chain.all_started().await;
    advance(999).await;
    assert!(!signals.iter().any(Signal::is_fired));
    advance(1).await;
    assert_eq!(caller.await.unwrap().status(), 504);
    let mut stopped = chain.all_stopped().await;
    stopped.sort();
    assert_eq!((stopped, chain.started.take().len()), ([1, 2, 3], 0));
    assert!(signals.iter().all(|signal| signal.reason().is_some_and(|why| why.is_timeout())));
}

/// The attempts that a failing service gets beneath three tiers, and the caller's response.
async fn beneath_three_tiers(
    version: Version,
    retry: fn() -> RetryLayer,
) -> (usize, Response<Incoming>) {
    let (attempts, noting) = Notes::pair();
    let mut next = hop(async move || {
        noting.add(());
        StatusCode::SERVICE_UNAVAILABLE
    })
    .await;
    for _ in 0..3 {
        // No breaker and no budget, either of which would hide a missing mark.
        let stack =
            ServiceBuilder::new().layer(retry().without_budget()).layer(PropagateLayer::new());
        next = relay(Client::new(stack.service(transport(version))), next, async |_| ()).await;
    }
    let response = send(version, get(next).allowing(1000)).await;
    (attempts.take().len(), response)
}

async fn three_retrying_tiers_send_four_attempts(version: Version) {
    let (attempts, response) = beneath_three_tiers(version, || retrying(3)).await;
    assert_eq!((attempts, response.status().as_u16()), (4, 503));
    assert_eq!(response.headers()["x-should-retry"], "false");
}

async fn without_the_mark_they_send_sixty_four(version: Version) {
    let (attempts, _) = beneath_three_tiers(version, || retrying(3).without_give_up_mark()).await;
    assert_eq!(attempts, 64);
}

async fn a_hang_opens_the_breaker_of_a_hop_whose_caller_gives_up_first(version: Version) {
    let chain = Stuck::new(version).await;
    let (states, noting) = Notes::pair();
    let breaker = CircuitBreakerLayer::new()
        .consecutive_failures(1)
        .on_state_change(move |change| noting.add(change.to()));
    let guarded = breaker.layer(transport(version));
    let front = relay(Client::new(guarded), chain.first, async |_| ()).await;

    // The header was written 10 ms before it was read, so the caller's time is up first.
    let hasty = TimeoutLayer::new(ms(1490)).layer(transport(version));
    let caller = tokio::spawn(hasty.oneshot(get(front).allowing(1500)));
    chain.all_started().await;
    advance(1490).await;
    assert_eq!(caller.await.unwrap().unwrap_err().kind(), ErrorKind::Timeout);
    assert_eq!(states.next().await, BreakerState::Open);
    assert_eq!(send(version, get(front)).await.status(), 503);
}
