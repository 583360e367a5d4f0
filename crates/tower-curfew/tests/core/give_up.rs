//! The mark that keeps tiers from multiplying attempts.

use std::convert::Infallible;

use tower::{Layer, ServiceBuilder, service_fn};
use tower_curfew::{
    Budget, DeadlineLayer, Error, Idempotent, RetryLayer, TimeoutLayer, Withheld, execute,
};

use crate::cooperative::cancelled_after;
use crate::retry::attempts;
use crate::support::*;

fn trusted(request: Request) -> Request {
    request.header("x-request-timeout-ms", "4000")
}

/// The mark on `code`, with which a handler answers after a call through each of `dependencies`.
async fn mark(
    server: DeadlineLayer,
    request: Request,
    dependencies: &[(RetryLayer, Reply)],
    code: u16,
) -> Option<String> {
    let handler = service_fn(async |_: Request| {
        for (retry, reply) in dependencies {
            let client = TimeoutLayer::default().layer(retry.layer(Backend::new([reply.clone()])));
            let _ = call(&client, get()).await;
        }
        http::Response::builder().status(code).body(String::new())
    });
    let response = call(&server.layer(handler), request).await.unwrap();
    let names = ["x-should-retry", "grpc-retry-pushback-ms"];
    names.into_iter().find_map(|name| Some(format!("{name}: {}", text(response.headers(), name)?)))
}

async fn is_marked(dependencies: &[(RetryLayer, Reply)]) -> bool {
    mark(DeadlineLayer::default(), trusted(get()), dependencies, 503).await.is_some()
}

#[tokio::test(start_paused = true)]
async fn is_set_after_a_real_retry_or_another_hops_mark() {
    assert!(is_marked(&[(retrying(1), status(503))]).await);
    assert!(is_marked(&[(retrying(1), reset())]).await);
    assert!(is_marked(&[(retrying(3), status(503).header("x-should-retry", "False"))]).await);
    assert!(is_marked(&[(retrying(3), status(501).header("x-should-retry", "false"))]).await);
    assert!(!is_marked(&[(retrying(3), status(200).header("x-should-retry", "false"))]).await);
    assert!(!is_marked(&[(retrying(0), status(503))]).await);
    assert!(!is_marked(&[(retrying(3), status(501))]).await);
    assert!(!is_marked(&[]).await);
}

#[tokio::test(start_paused = true)]
async fn an_empty_budget_or_an_opt_out_sets_none() {
    for reserve in [0, 1] {
        let poor = retrying(3).budget(Budget::new().reserve(reserve, 0.0));
        assert!(!is_marked(&[(poor, status(503))]).await);
    }
    assert!(!is_marked(&[(retrying(1).without_give_up_mark(), status(503))]).await);
}

#[tokio::test(start_paused = true)]
async fn only_the_handlers_last_call_counts() {
    assert!(!is_marked(&[(retrying(1), status(503)), (retrying(1), status(200))]).await);
    assert!(is_marked(&[(retrying(1), status(200)), (retrying(1), status(503))]).await);
}

#[tokio::test(start_paused = true)]
async fn goes_only_on_a_failure_and_only_to_a_trusted_caller() {
    let server = DeadlineLayer::default;
    let cases = [
        (server(), trusted(get()), 502, Some("x-should-retry: false")),
        (server(), trusted(grpc()), 503, Some("grpc-retry-pushback-ms: -1")),
        (server(), trusted(get()), 200, None),
        (server(), get(), 502, None),
        (server().ignore_callers(), trusted(get()), 502, None),
        (server().without_give_up_mark(), trusted(get()), 502, None),
    ];
    for (server, request, code, expected) in cases {
        let found = mark(server, request, &[(retrying(1), reset())], code).await;
        assert_eq!(found.as_deref(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn rides_on_a_response_or_an_error_from_another_task() {
    for reply in [status(503), reset()] {
        let client = retrying(1).layer(Backend::new([reply]));
        let handler = service_fn(|_: Request| {
            let client = client.clone();
            async { tokio::spawn(async move { call(&client, get()).await }).await.unwrap() }
        });
        let response =
            call(&DeadlineLayer::default().layer(handler), trusted(get())).await.unwrap();
        assert_eq!(text(response.headers(), "x-should-retry"), Some("false"));
        let outer = call(&retrying(3).layer(handler), get()).await;
        let withheld = outer.map_or_else(|e| e.retry_withheld(), |r| r.extensions().get().copied());
        assert_eq!(withheld, Some(Withheld::GiveUpMark));
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_obeys_it() {
    let marked = status(503).header("x-should-retry", "false");
    assert_eq!(
        attempts(&retrying(3), get(), [marked]).await,
        (vec![0], Some(Withheld::GiveUpMark))
    );
    let allowed = status(503).header("x-should-retry", "true");
    assert_eq!(attempts(&retrying(1), get(), [allowed]).await.0, [0, 100]);
}

#[tokio::test(start_paused = true)]
async fn stacked_retries_do_not_multiply() {
    for reply in [status(503), reset()] {
        for (inner, calls) in [(retrying(2), 3), (retrying(2).without_give_up_mark(), 9)] {
            let backend = Backend::new([reply.clone()]);
            let stack = ServiceBuilder::new().layer(retrying(2)).layer(TimeoutLayer::default());
            let _ = call(&stack.layer(inner).service(backend.clone()), get()).await;
            assert_eq!(backend.calls(), calls);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_closure_that_hides_the_error_does_not_multiply_either() {
    let backend = Backend::new([status(503)]);
    let client = retrying(2).layer(backend.clone());
    let work = async |_| {
        let _ = call(&client, get().with(Idempotent::Yes)).await;
        Err::<Infallible, _>("the dependency is down")
    };
    let error: Error = execute(&retrying(2), work).await.unwrap_err();
    assert_eq!((backend.calls(), error.retry_withheld()), (3, Some(Withheld::GiveUpMark)));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_its_caller_cancelled_has_not_given_up() {
    // During the second attempt, and during the wait after it.
    for cancel_at in [160, 230] {
        let client = retrying(5).layer(Backend::new([reset().after(50)]));
        let handler =
            service_fn(|_: Request| call(&client, get().with(cancelled_after(cancel_at))));
        let response =
            call(&DeadlineLayer::default().layer(handler), trusted(get())).await.unwrap();
        assert_eq!(text(response.headers(), "x-should-retry"), None, "at {cancel_at}");
    }
}

#[tokio::test(start_paused = true)]
async fn running_out_of_time_between_attempts_marks_only_after_a_real_retry() {
    for (unready_from, mark) in [(50, None), (150, Some("false")), (250, Some("false"))] {
        let backend = Backend::new([status(503)]);
        let client = retrying(5).layer(backend.clone());
        let handler = tower::service_fn(async |_: Request| call(&client, get().within(500)).await);
        let server = tower_curfew::DeadlineLayer::default().layer(handler);
        let (response, ()) =
            tokio::join!(call(&server, get().header("x-request-timeout-ms", "900")), async {
                sleep(unready_from).await;
                backend.set_ready(false);
            });
        assert_eq!(text(response.unwrap().headers(), "x-should-retry"), mark, "{unready_from}");
    }
}
