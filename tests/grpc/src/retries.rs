//! gRPC's retry design, through generated clients.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures_util::{StreamExt, stream};
use tonic::{Code, Request};
use tower::ServiceBuilder;
use tower_curfew::tonic_0_14::GrpcClient;
use tower_curfew::{
    Backoff, CircuitBreakerLayer, ClientBuilder, GrpcMethodsLayer, HedgeLayer, Idempotent,
    PropagateLayer, ReplayBody, ReplayLayer, RetryLayer, TimeoutLayer,
};

use crate::probe::{Job, Probe, ProbeClient};
use crate::wiring::*;

fn idempotent() -> ClientBuilder<GrpcClient> {
    builder().idempotent("probe.Probe")
}

fn unavailable(failures: u32) -> Job {
    Job::failing(Code::Unavailable, failures)
}

fn marked(mark: Idempotent) -> Request<Job> {
    let mut request = Request::new(unavailable(1));
    request.extensions_mut().insert(mark);
    request
}

/// The code that one call to a fresh server ends with, and what that server saw.
async fn work(
    builder: ClientBuilder<GrpcClient>,
    job: impl tonic::IntoRequest<Job>,
) -> (Code, Probe) {
    let (probe, address) = our_server(AMPLE).await;
    let result = client_of(builder, address).work(job).await;
    (result.map_or_else(|status| status.code(), |_| Code::Ok), probe)
}

#[tokio::test]
async fn only_a_call_that_is_marked_by_service_method_or_request_is_retried() {
    let plain = || Request::new(unavailable(1));
    for (builder, request, expected) in [
        (builder(), plain(), (Code::Unavailable, 1)),
        (builder().idempotent("probe.Probe/Watch"), plain(), (Code::Unavailable, 1)),
        (builder().idempotent("probe.Probe/Work"), plain(), (Code::Ok, 2)),
        (idempotent(), plain(), (Code::Ok, 2)),
        (builder(), marked(Idempotent::Yes), (Code::Ok, 2)),
        (idempotent(), marked(Idempotent::No), (Code::Unavailable, 1)),
    ] {
        let (code, probe) = work(builder, request).await;
        assert_eq!((code, probe.count()), expected);
    }
}

#[tokio::test]
async fn a_misspelled_name_is_refused_when_the_client_is_built() {
    let (_socket, address) = closed_port();
    let refused = builder().idempotent("probe::Probe").build(channel(address)).unwrap_err();
    assert!(refused.to_string().starts_with("`idempotent` must be `package.Service`"));
}

#[tokio::test]
async fn only_unavailable_is_retried() {
    for code in (1..=16).map(Code::from) {
        let (ending, probe) = work(idempotent(), Job::failing(code, 1)).await;
        let expected = if code == Code::Unavailable { (Code::Ok, 2) } else { (code, 1) };
        assert_eq!((ending, probe.count()), expected);
    }
}

#[tokio::test]
async fn each_attempt_has_its_number_its_metadata_and_a_shorter_timeout() {
    let mut request = unavailable(2).within(5 * SECOND);
    request.metadata_mut().insert("tenant", "a".parse().unwrap());
    let (code, probe) = work(idempotent(), request).await;
    assert_eq!(code, Code::Ok);
    let previous = probe.header("grpc-previous-rpc-attempts");
    assert_eq!(previous, [None, Some("1".into()), Some("2".into())]);
    assert_eq!(probe.header("tenant"), vec![Some("a".into()); 3]);
    let micros = |text: Option<String>| text.unwrap().strip_suffix('u').unwrap().parse().unwrap();
    let sent: Vec<u32> = probe.header("grpc-timeout").into_iter().map(micros).collect();
    assert!(sent[0] <= 5_000_000 && sent.is_sorted_by(|a, b| *a >= b + 10_000), "{sent:?}");
}

#[tokio::test]
async fn set_timeout_is_the_total_of_all_attempts() {
    let patient = RetryLayer::unlimited().without_budget().backoff(Backoff::constant(ms(0)));
    let builder = idempotent().retry(patient).without_breaker().attempt_timeout(ms(200));
    let (code, probe) = work(builder, Job::endless().within(ms(900))).await;
    assert_eq!(code, Code::DeadlineExceeded);
    assert!((2..=5).contains(&probe.count()), "{} attempts", probe.count());
}

#[tokio::test]
async fn pushback_replaces_the_backoff_and_adds_no_attempts() {
    let (code, probe) = work(idempotent(), Job { pushback: "250".into(), ..unavailable(9) }).await;
    assert_eq!((code, probe.count()), (Code::Unavailable, 4));
    assert!(probe.calls().is_sorted_by(|a, b| b.at - a.at >= ms(250)));
}

#[tokio::test]
async fn a_negative_malformed_or_overlong_pushback_ends_the_call() {
    for pushback in ["-1", "abc", "2147483648", "45000"] {
        let job = Job { pushback: pushback.into(), ..unavailable(1) };
        let (code, probe) = work(idempotent(), job).await;
        assert_eq!((code, probe.count()), (Code::Unavailable, 1), "{pushback}");
    }
}

#[tokio::test]
async fn response_headers_commit_the_call() {
    let (probe, address) = our_server(AMPLE).await;
    let stream = client_of(idempotent(), address).watch(unavailable(1)).await.unwrap();
    assert_eq!((drain(stream.into_inner()).await, probe.count()), ((0, Code::Unavailable), 1));
}

#[tokio::test]
async fn a_request_over_the_replay_limit_commits_the_call() {
    let job = Job { payload: vec![7; 2000], ..unavailable(1) };
    let (code, probe) = work(idempotent().replay(ReplayLayer::new(1000)), job).await;
    assert_eq!((code, probe.count()), (Code::Unavailable, 1));
}

#[tokio::test]
async fn a_request_stream_that_failed_halfway_is_sent_again_whole() {
    let (probe, address) = our_server(AMPLE).await;
    let parts = [(b"a", 0), (b"b", 1), (b"c", 0), (b"d", 0)];
    let jobs = stream::iter(parts).then(async |(data, failures)| {
        tokio::time::sleep(ms(20)).await;
        Job { payload: data.to_vec(), ..unavailable(failures) }
    });
    let report = client_of(idempotent(), address).upload(jobs).await.unwrap().into_inner();
    assert_eq!((&report.payload[..], probe.count()), (&b"abcd"[..], 2));
}

#[tokio::test]
async fn a_refused_stream_is_retried_although_unmarked() {
    let ((listener, address), streams) = (listen().await, Arc::new(AtomicUsize::new(0)));
    let counting = Arc::clone(&streams);
    tokio::spawn(async move {
        let mut connection =
            h2::server::handshake(listener.accept().await.unwrap().0).await.unwrap();
        while let Some(Ok((_, mut respond))) = connection.accept().await {
            counting.fetch_add(1, SeqCst);
            respond.send_reset(h2::Reason::REFUSED_STREAM);
        }
    });
    let status = client_of(builder(), address).work(Job::taking(0)).await.unwrap_err();
    assert_eq!((status.code(), streams.load(SeqCst)), (Code::Unavailable, 4));
}

#[tokio::test]
async fn a_hedge_is_numbered_and_the_loser_stops() {
    let (probe, address) = our_server(AMPLE).await;
    let mut client = client_of(idempotent().hedge(HedgeLayer::after(ms(200))), address);
    let job = Job { payload: b"abc".to_vec(), ..Job::taking(1500) };
    assert_eq!(client.work(job).await.unwrap().into_inner().payload, b"abc");
    let mut numbers = probe.header("grpc-previous-rpc-attempts");
    numbers.sort();
    assert_eq!(numbers, [None, Some("1".into())]);
    until("the loser has stopped", || probe.running() == 0).await;
}

#[tokio::test]
async fn a_stack_of_plain_layers_goes_into_a_generated_client_and_a_task() {
    let (probe, address) = bare_server().await;
    let stack = ServiceBuilder::new()
        .layer(GrpcMethodsLayer::new().idempotent("probe.Probe"))
        .layer(TimeoutLayer::new(AMPLE).cover_readiness().cover_body())
        .layer(ReplayLayer::default())
        .layer(RetryLayer::new(3))
        .layer(CircuitBreakerLayer::new().cover_body())
        .layer(PropagateLayer::new())
        .map_request(|sent: http::Request<ReplayBody<_>>| sent.map(tonic::body::Body::new))
        .service(channel(address));
    let mut client = ProbeClient::new(stack);
    tokio::spawn(async move { client.work(unavailable(1)).await }).await.unwrap().unwrap();
    assert_eq!(probe.count(), 2);
}
