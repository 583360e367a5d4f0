//! Requests that are not HTTP, and plain closures.

use std::io;
use std::sync::Arc;

use tower::buffer::Buffer;
use tower::{Layer, ServiceBuilder, service_fn};
use tower_curfew::{
    Attempt, BoxError, Call, CircuitBreakerLayer, Deadline, Delivery, Error, ErrorKind, Idempotent,
    Plain, Reason, Scope, TimeoutLayer, Withheld, execute,
};

use crate::cooperative::cancelled_after;
use crate::errors::held_open;
use crate::support::*;

async fn third_time_lucky() -> io::Result<Option<u64>> {
    if Attempt::current().number() < 3 { Err(io::Error::other("not yet")) } else { Ok(left()) }
}

#[tokio::test(start_paused = true)]
async fn any_request_type_goes_through_a_stack() {
    #[derive(Clone)]
    struct Lookup;
    impl Call for Lookup {}

    let stack = ServiceBuilder::new()
        .layer(TimeoutLayer::new(ms(1000)))
        .layer(retrying(3))
        .layer(CircuitBreakerLayer::new());
    let own = stack.service(service_fn(|Lookup| third_time_lucky()));
    assert_eq!(call(&own, Lookup).await.unwrap(), Some(800));
    let foreign = stack.service(service_fn(|_: Plain<Vec<u8>>| third_time_lucky()));
    assert_eq!(call(&foreign, Plain::new(vec![1])).await.unwrap(), Some(800));
    assert_eq!(execute(&stack, |_| third_time_lucky()).await.unwrap(), Some(800));
}

#[tokio::test(start_paused = true)]
async fn a_type_that_stores_its_deadline_carries_it_across_a_buffer() {
    struct Job(Option<Deadline>);
    impl Call for Job {
        fn deadline(&self) -> Option<Deadline> {
            self.0
        }

        fn set_deadline(&mut self, deadline: Deadline) {
            self.0 = Some(deadline);
        }
    }

    let work = service_fn(|_: Job| std::future::ready(Ok::<_, io::Error>(left())));
    let buffered = Buffer::new(TimeoutLayer::unlimited().layer(work), 1);
    let service = TimeoutLayer::new(ms(70)).layer(buffered);
    assert_eq!(call(&service, Job(None)).await.unwrap(), Some(70));
}

#[tokio::test(start_paused = true)]
async fn an_executed_closure_can_be_spawned() {
    let stack =
        ServiceBuilder::new().layer(TimeoutLayer::default().cover_readiness()).layer(retrying(1));
    let stack = Arc::new(stack);
    let task = async move { execute(&*stack, |_| async { Ok::<_, BoxError>(7) }).await };
    assert_eq!(tokio::spawn(task).await.unwrap().unwrap(), 7);
}

#[tokio::test(start_paused = true)]
async fn the_closure_gets_the_deadline_and_the_signal_from_any_stack() {
    let work = async |scope: Scope| {
        Ok::<_, io::Error>((scope.deadline().map(|d| d.remaining()), scope.signal().fired().await))
    };
    let deadline = || Deadline::after(ms(100));
    let empty = execute(&ServiceBuilder::new(), work).deadline(deadline());
    let (took, outcome) = timed(empty.signal(cancelled_after(20))).await;
    assert!(matches!(outcome.unwrap(), (Some(left), Reason::Cancelled) if left == ms(100)));
    assert_eq!(took, 20);
    let (took, outcome) = timed(execute(&TimeoutLayer::default(), work).deadline(deadline())).await;
    assert_eq!((took, outcome.unwrap_err().kind()), (100, ErrorKind::DeadlineExceeded));
}

#[tokio::test(start_paused = true)]
async fn the_operation_key_reaches_a_per_call_limit() {
    let layer = TimeoutLayer::per_call(|_: &tower_curfew::Operation, key| key.map(|_| ms(70)));
    let work = |_| async { Ok::<_, io::Error>(left()) };
    assert_eq!(execute(&layer, work).operation_key("export").await.unwrap(), Some(70));
    assert_eq!(execute(&layer, work).await.unwrap(), None);
}

#[tokio::test(start_paused = true)]
async fn a_closure_marked_as_a_write_is_repeated_only_if_it_had_no_effect() {
    for (delivery, attempts) in
        [(Delivery::Unknown, 1), (Delivery::NotSent, 3), (Delivery::RolledBack, 3)]
    {
        let work = |_| async move { Err::<(), _>(Error::new("failed", delivery)) };
        let error = execute(&retrying(2), work).idempotent(Idempotent::No).await.unwrap_err();
        assert_eq!((error.attempts(), error.delivery()), (attempts, delivery));
    }
}

#[tokio::test(start_paused = true)]
async fn a_closure_is_not_repeated_after_a_write_of_unknown_outcome() {
    let retry = retrying(2).without_budget();
    let stack = ServiceBuilder::new().layer(retry).layer(TimeoutLayer::new(ms(50)));
    let cases = [
        ("POST", reset(), 1),
        ("POST", hang(), 1),
        ("POST", refused(), 3),
        ("GET", reset(), 3),
        ("GET", hang(), 3),
    ];
    for (method, reply, calls) in cases {
        // The first client sees the deadline pass itself, and the second is only dropped.
        let backend = Backend::new([reply]);
        let timing = TimeoutLayer::default().layer(backend.clone());
        let error = execute(&stack, |_| call(&timing, request(method))).await.unwrap_err();
        let reason = if calls == 1 { Withheld::NotIdempotent } else { Withheld::Exhausted };
        assert_eq!((backend.calls(), error.retry_withheld()), (calls, Some(reason)));
        let dropped = CircuitBreakerLayer::new().layer(backend.clone());
        execute(&stack, |_| call(&dropped, request(method))).await.unwrap_err();
        assert_eq!(backend.calls(), 2 * calls);
    }
}

#[tokio::test(start_paused = true)]
async fn a_closure_marked_idempotent_is_repeated_all_the_same() {
    let backend = Backend::new([reset()]);
    let client = TimeoutLayer::default().layer(backend.clone());
    execute(&retrying(2), |_| call(&client, post())).idempotent(Idempotent::Yes).await.unwrap_err();
    assert_eq!(backend.calls(), 3);
}

#[tokio::test(start_paused = true)]
async fn an_error_from_a_stack_inside_the_closure_is_an_inner_error() {
    let nested = held_open();
    let work = |_| execute(&nested, |_| async { Ok::<_, io::Error>(()) }).into_future();
    let error = execute(&TimeoutLayer::default(), work).await.unwrap_err();
    assert_eq!((error.kind(), error.delivery()), (ErrorKind::Inner, Delivery::Unknown));
    assert_eq!(error.downcast::<Error>().unwrap().kind(), ErrorKind::CircuitOpen);
}

#[tokio::test(start_paused = true)]
async fn a_closure_that_finds_too_little_time_is_not_repeated() {
    let stack = ServiceBuilder::new().layer(TimeoutLayer::new(ms(500))).layer(retrying(2));
    let work = async |scope: Scope| scope.deadline().unwrap().check(ms(600));
    let error = execute(&stack, work).await.unwrap_err();
    assert_eq!((error.kind(), error.attempts()), (ErrorKind::DeadlineExceeded, 1));
}

/// Like `anyhow::Error`, it leaves our error out of the chain of sources.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
struct Hiding(#[from] Error);

#[tokio::test(start_paused = true)]
async fn a_wrapper_does_not_hide_a_write_of_unknown_outcome() {
    for (request, calls) in [(post(), 1), (get(), 4)] {
        let backend = Backend::new([reset()]);
        let client = TimeoutLayer::default().layer(backend.clone());
        let work = async |_| Ok::<_, Hiding>(call(&client, request.clone()).await?);
        timed(execute(&retrying(3), work)).await.1.unwrap_err();
        assert_eq!(backend.calls(), calls);
    }
}

#[tokio::test(start_paused = true)]
async fn a_wrapper_does_not_make_a_nested_refusal_the_outer_requests() {
    let mailer = Backend::new([refused()]);
    let client = TimeoutLayer::default().layer(mailer.clone());
    let handler = service_fn(async |_: Request| Ok::<_, Hiding>(call(&client, get()).await?));
    let (_, error) = failure(&retrying(3).layer(handler), post()).await;
    assert_eq!((error.delivery(), mailer.calls()), (Delivery::Unknown, 1));
}
