//! What limits a response stream.

use tokio::time::Instant;
use tonic::{Code, Request};
use tower_curfew::{BulkheadLayer, GrpcMethodsLayer, LongStream, ServerLayer};

use crate::probe::{Job, ProbeClient};
use crate::wiring::*;

/// Outlasts a limit of [`SECOND`] by a half.
fn slow_stream() -> Job {
    Job::stream(5, 300)
}

#[tokio::test]
async fn tonic_alone_lets_a_stream_outlive_its_deadline() {
    let mut client = ProbeClient::new(channel(bare_server().await.1));
    let stream = client.watch(slow_stream().within(SECOND)).await.unwrap();
    assert_eq!(drain(stream.into_inner()).await, (5, Code::Ok));
}

#[tokio::test]
async fn either_side_alone_ends_a_stream_at_the_callers_deadline() {
    let job = || Job::stream(u32::MAX, 20).within(SECOND);
    let (ours, bare) = (our_server(AMPLE).await, bare_server().await);
    let by_server = ProbeClient::new(channel(ours.1)).watch(job()).await.unwrap();
    let by_client = our_client(bare.1).watch(job()).await.unwrap();
    let endings = tokio::join!(drain(by_server.into_inner()), drain(by_client.into_inner()));
    for (items, code) in [endings.0, endings.1] {
        assert!((1..=50).contains(&items), "{items} items");
        assert_eq!(code, Code::DeadlineExceeded);
    }
    until("both streams are dropped", || ours.0.running() + bare.0.running() == 0).await;
}

#[tokio::test]
async fn the_servers_own_limit_covers_only_the_head() {
    let mut client = ProbeClient::new(channel(our_server(SECOND).await.1));
    let stream = client.watch(slow_stream()).await.unwrap();
    assert_eq!(drain(stream.into_inner()).await, (5, Code::Ok));
}

#[tokio::test]
async fn the_clients_own_limits_cover_an_unmarked_stream() {
    let address = bare_server().await.1;
    for limited in [builder().timeout(SECOND), builder().attempt_timeout(SECOND)] {
        let stream = client_of(limited, address).watch(slow_stream()).await.unwrap();
        assert_eq!(drain(stream.into_inner()).await.1, Code::DeadlineExceeded);
    }
}

#[tokio::test]
async fn a_long_stream_by_service_method_or_request_goes_on_and_sends_no_timeout() {
    let (probe, address) = our_server(SECOND).await;
    let limited = || builder().timeout(SECOND).attempt_timeout(SECOND);
    let mut marked = Request::new(slow_stream());
    marked.extensions_mut().insert(LongStream::new());
    let watch = async |builder, request| {
        drain(client_of(builder, address).watch(request).await.unwrap().into_inner()).await
    };
    let endings = tokio::join!(
        watch(limited().long_stream("probe.Probe"), Request::new(slow_stream())),
        watch(limited().long_stream("probe.Probe/Watch"), Request::new(slow_stream())),
        watch(limited(), marked),
    );
    assert_eq!(<[_; 3]>::from(endings), [(5, Code::Ok); 3]);
    assert_eq!(probe.header("grpc-timeout"), [None, None, None]);
}

#[tokio::test]
async fn set_timeout_still_ends_a_long_stream() {
    let limited =
        builder().timeout(SECOND).attempt_timeout(SECOND).long_stream("probe.Probe/Watch");
    let (mut client, started) = (client_of(limited, bare_server().await.1), Instant::now());
    let stream = client.watch(Job::stream(500, 20).within(2 * SECOND)).await.unwrap();
    assert_eq!(drain(stream.into_inner()).await.1, Code::DeadlineExceeded);
    assert!(started.elapsed() >= 2 * SECOND, "the client's own limit ended it");
}

#[tokio::test]
async fn a_stream_holds_the_servers_permit_unless_it_is_marked_there() {
    let one = || {
        let layer = ServerLayer::builder("probe", AMPLE).bulkhead(BulkheadLayer::new(1).queue(0));
        layer.build().unwrap()
    };
    let marks = GrpcMethodsLayer::new().long_stream("probe.Probe/Watch");
    for ((_, address), expected) in
        [(serve_with!(one()), Err(Code::Unavailable)), (serve_with!(marks, one()), Ok(()))]
    {
        let mut client = ProbeClient::new(channel(address));
        let _open = client.watch(Job::stream(u32::MAX, 20)).await.unwrap();
        let next = client.work(Job::taking(0)).await;
        assert_eq!(next.map(drop).map_err(|status| status.code()), expected);
    }
}

#[tokio::test]
async fn the_server_stops_when_the_caller_drops_a_call_or_a_stream() {
    let (probe, address) = our_server(AMPLE).await;
    let mut client = client_of(builder().attempt_timeout(AMPLE), address);
    let stream = client.watch(Job::stream(u32::MAX, 20)).await.unwrap();
    tokio::select! {
        ended = client.work(Job::endless()) => panic!("{ended:?}"),
        () = until("both are running", || probe.running() == 2) => drop(stream),
    }
    until("both have stopped", || probe.running() == 0).await;
}
