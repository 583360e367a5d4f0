//! Random stacks under random drops.

use futures_util::future::join_all;
use proptest::option;
use proptest::prelude::*;
use tower::buffer::Buffer;
use tower::limit::ConcurrencyLimit;
use tower::util::BoxCloneSyncService;
use tower::{Layer, Service, ServiceExt};
use tower_curfew::{
    Backoff, BoxError, BulkheadHandle, BulkheadLayer, CircuitBreakerLayer, Deadline, Delivery,
    Error, HedgeLayer, PropagateLayer, RetryLayer, TimeoutLayer,
};

use super::{paused, seeded};
use crate::support::*;

type Erased = BoxCloneSyncService<Request, Response, BoxError>;

#[derive(Clone, Debug)]
enum Part {
    Timeout(u64),
    CoveringTimeout(u64),
    Cooperative { limit: u64, grace: u64 },
    Retry { retries: u32, wait: u64 },
    Hedge(u64),
    Breaker(u32),
    Bulkhead { limit: usize, queue: usize },
    Propagate,
    Buffer,
    ConcurrencyLimit(usize),
}

#[derive(Clone, Debug)]
struct Caller {
    starts_at: u64,
    within: Option<u64>,
    leaves_after: Option<u64>,
    is_write: bool,
}

/// The deadline that a request had further out.
#[derive(Clone)]
struct Ceiling(Deadline);

#[derive(Clone, PartialEq)]
struct Serial(usize);

fn part() -> impl Strategy<Value = Part> {
    prop_oneof![
        (1..300u64).prop_map(Part::Timeout),
        (1..300u64).prop_map(Part::CoveringTimeout),
        (1..300u64, 0..50u64).prop_map(|(limit, grace)| Part::Cooperative { limit, grace }),
        (0..4u32, 0..50u64).prop_map(|(retries, wait)| Part::Retry { retries, wait }),
        (1..60u64).prop_map(Part::Hedge),
        (1..4u32).prop_map(Part::Breaker),
        (1..3usize, 0..4usize).prop_map(|(limit, queue)| Part::Bulkhead { limit, queue }),
        Just(Part::Propagate),
        Just(Part::Buffer),
        (1..3usize).prop_map(Part::ConcurrencyLimit),
    ]
}

fn reply() -> impl Strategy<Value = Reply> {
    let outcome = prop::sample::select(vec![status(200), status(503), reset()]);
    prop_oneof![4 => (outcome, 0..100u64).prop_map(|(reply, at)| reply.after(at)), 1 => Just(hang())]
}

prop_compose! {
    fn caller()(
        starts_at in 0..200u64,
        within in option::of(0..300u64),
        leaves_after in option::of(0..150u64),
        is_write in any::<bool>(),
    ) -> Caller {
        Caller { starts_at, within, leaves_after, is_write }
    }
}

/// Erases `service`, and notes each request that reaches it with a later deadline than before.
fn watched<S>(service: S, grown: &Notes<Deadline>) -> Erased
where
    S: Service<Request, Response = Response> + Clone + Send + Sync + 'static,
    S::Error: Into<BoxError>,
    S::Future: Send + 'static,
{
    let grown = grown.clone();
    Erased::new(service.map_err(Into::into).map_request(move |request: Request| {
        let carried = request.extensions().get().copied();
        let never = Deadline::after(std::time::Duration::MAX);
        let deadline = Deadline::current().into_iter().chain(carried).fold(never, Ord::min);
        if request.extensions().get().is_some_and(|Ceiling(before)| deadline > *before) {
            grown.add(deadline);
        }
        request.with(Ceiling(deadline))
    }))
}

fn wrap(
    inner: Erased,
    part: &Part,
    grown: &Notes<Deadline>,
    bulkheads: &mut Vec<BulkheadHandle>,
) -> Erased {
    let timeout = |limit| TimeoutLayer::new(ms(limit));
    match *part {
        Part::Timeout(limit) => watched(timeout(limit).layer(inner), grown),
        Part::CoveringTimeout(limit) => {
            watched(timeout(limit).cover_readiness().layer(inner), grown)
        }
        Part::Cooperative { limit, grace } => {
            watched(timeout(limit).grace(ms(grace)).layer(inner), grown)
        }
        Part::Retry { retries, wait } => watched(
            RetryLayer::new(retries).backoff(Backoff::constant(ms(wait))).layer(inner),
            grown,
        ),
        Part::Hedge(delay) => watched(HedgeLayer::after(ms(delay)).layer(inner), grown),
        Part::Breaker(streak) => {
            let breaker = CircuitBreakerLayer::new().consecutive_failures(streak).open_for(ms(40));
            watched(breaker.layer(inner), grown)
        }
        Part::Bulkhead { limit, queue } => {
            let bulkhead = BulkheadLayer::new(limit).queue(queue);
            bulkheads.push(bulkhead.handle());
            watched(bulkhead.layer(inner), grown)
        }
        Part::Propagate => watched(PropagateLayer::new().layer(inner), grown),
        Part::Buffer => watched(Buffer::new(inner, 2), grown),
        Part::ConcurrencyLimit(limit) => watched(ConcurrencyLimit::new(inner, limit), grown),
    }
}

async fn run(total: u64, parts: Vec<Part>, script: Vec<Reply>, callers: Vec<Caller>) {
    let (backend, (grown, _), mut bulkheads) = (Backend::new(script), Notes::pair(), Vec::new());
    let innermost = watched(backend.clone(), &grown);
    let inner =
        parts.iter().rfold(innermost, |inner, part| wrap(inner, part, &grown, &mut bulkheads));
    let stack = TimeoutLayer::new(ms(total)).cover_readiness().layer(inner);

    let (stack, backend) = (&stack, &backend);
    let outcomes = join_all(callers.iter().enumerate().map(|(serial, caller)| async move {
        sleep(caller.starts_at).await;
        let request = if caller.is_write { post() } else { get() }.with(Serial(serial));
        let request = caller.within.into_iter().fold(request, RequestExt::within);
        let patience = ms(caller.leaves_after.unwrap_or(1_000_000));
        // In a task of its own, so that no other call's timer can stand in for one that is lost.
        let task = tokio::spawn(tokio::time::timeout(patience, stack.clone().oneshot(request)));
        timed(task).await
    }));
    let outcomes = outcomes.await;
    sleep(1).await;

    for (serial, ((took, outcome), caller)) in outcomes.into_iter().zip(&callers).enumerate() {
        assert!(took <= total.min(caller.within.unwrap_or(total)), "call {serial} took {took}");
        let arrivals = backend.seen(|seen| seen.head.extensions.get() == Some(&Serial(serial)));
        let arrivals = arrivals.into_iter().filter(|&is_this| is_this).count();
        assert!(!caller.is_write || arrivals <= 1, "write {serial} arrived {arrivals} times");
        let error: Option<Error> = outcome.unwrap().ok().and_then(Result::err);
        let is_unsent = error.is_some_and(|error| error.delivery() == Delivery::NotSent);
        assert!(!is_unsent || arrivals == 0, "call {serial} arrived, and says that it did not");
    }
    assert_eq!(grown.take(), [], "a deadline grew");
    assert_eq!(backend.running(), 0, "work outlived its call");
    for bulkhead in bulkheads {
        assert_eq!((bulkhead.in_flight(), bulkhead.queued()), (0, 0), "a permit leaked");
    }
    // Nor is a probe's slot or a neighbour's permit missing.
    sleep(1000).await;
    let last = call(stack, get().with(status(200))).await;
    assert_eq!(last.unwrap().status(), 200);
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn no_deadline_grows_no_permit_leaks_and_no_call_outlives_its_total(
        total in 1..400u64,
        parts in prop::collection::vec(part(), 0..7),
        script in prop::collection::vec(reply(), 1..20),
        callers in prop::collection::vec(caller(), 1..8),
    ) {
        paused(run(total, parts, script, callers));
    }
}
