//! The breaker reads `grpc-status`, in headers and in trailers.

use tonic::Code;
use tower_curfew::{BreakerState, CircuitBreakerLayer};

use crate::probe::Job;
use crate::wiring::*;

const FAILURES: [Code; 5] =
    [Code::Unknown, Code::DeadlineExceeded, Code::Internal, Code::Unavailable, Code::DataLoss];

#[tokio::test]
async fn the_same_codes_open_it_from_headers_and_from_trailers() {
    let address = our_server(AMPLE).await.1;
    for code in (1..=16).map(Code::from) {
        for in_trailers in [false, true] {
            let breaker = CircuitBreakerLayer::new().consecutive_failures(1).open_for(AMPLE);
            let handle = breaker.handle();
            let (mut client, job) =
                (client_of(builder().breaker(breaker), address), Job::failing(code, u32::MAX));
            let ending = match in_trailers {
                true => drain(client.watch(job).await.unwrap().into_inner()).await.1,
                false => client.work(job).await.unwrap_err().code(),
            };
            let is_open = handle.state() == BreakerState::Open;
            assert_eq!((ending, is_open), (code, FAILURES.contains(&code)), "{in_trailers}");
        }
    }
}

#[tokio::test]
async fn an_open_breaker_is_unavailable_and_names_itself() {
    let (probe, address) = our_server(AMPLE).await;
    let mut client =
        client_of(builder().breaker(CircuitBreakerLayer::new().open_for(AMPLE)), address);
    for _ in 0..20 {
        client.work(Job::failing(Code::Internal, u32::MAX)).await.unwrap_err();
    }
    let status = client.work(Job::taking(0)).await.unwrap_err();
    assert_eq!((status.code(), probe.count()), (Code::Unavailable, 20));
    assert!(status.message().starts_with("circuit open in layer `breaker` of stack `probe`"));
}

#[tokio::test]
async fn a_hung_server_opens_it() {
    let breaker = CircuitBreakerLayer::new().consecutive_failures(2).open_for(AMPLE);
    let mut client =
        client_of(builder().breaker(breaker).attempt_timeout(ms(200)), bare_server().await.1);
    for expected in [Code::DeadlineExceeded, Code::DeadlineExceeded, Code::Unavailable] {
        assert_eq!(client.work(Job::endless()).await.unwrap_err().code(), expected);
    }
}

#[tokio::test]
async fn a_stream_that_the_server_resets_is_internal_and_opens_it() {
    let (broken, is_broken) = tokio::sync::watch::channel(false);
    let resetting = axum::Router::new().fallback(async move || {
        let mut is_broken = is_broken.clone();
        let failure = futures_util::stream::once(async move {
            is_broken.wait_for(|&is_broken| is_broken).await.unwrap();
            Err::<&str, _>(tonic::Status::not_found("lost on the way"))
        });
        axum::body::Body::from_stream(failure)
    });
    let breaker = CircuitBreakerLayer::new().consecutive_failures(1).open_for(AMPLE);
    let handle = breaker.handle();
    let mut client = client_of(builder().breaker(breaker), serve_axum(resetting).await);
    let stream = client.watch(Job::taking(0)).await.unwrap().into_inner();
    broken.send(true).unwrap();
    assert_eq!((drain(stream).await.1, handle.state()), (Code::Internal, BreakerState::Open));
}
