//! What a deadline and a breaker do to a response body on the wire.

use std::io;
use std::net::SocketAddr;

use axum::Router;
use axum::body::Body;
use axum::routing::any;
use bytes::Bytes;
use http::Response;
use http_body::Frame;
use http_body_util::BodyExt;
use tower::{Layer, ServiceExt};
use tower_curfew::{
    BreakerState, CircuitBreakerLayer, DeadlineLayer, ErrorKind, Reason, Signal, TimeoutLayer,
};

use crate::support::*;

on_both_versions!(
    a_download_outlasts_plain_layers,
    a_body_that_the_server_cuts_ends_in_an_error,
    a_body_that_the_client_cuts_ends_in_an_error,
    a_body_that_is_sent_whole_fires_no_signal,
    an_answer_to_head_fires_no_signal,
    a_caller_who_leaves_during_the_body_fires_the_signal,
    the_signal_fires_though_the_reader_has_stalled,
    a_breaker_counts_a_body_that_breaks,
    tonics_body_can_be_covered,
);

/// A server whose response has `headers`, then `"a"`, then what the test feeds it.
pub async fn streaming(
    layer: DeadlineLayer,
    headers: &'static [(&str, &str)],
) -> (SocketAddr, Notes<(Feed, Signal)>) {
    let (streams, noting) = Notes::pair();
    let handler = async move || {
        let (writer, body) = pipe();
        feed(&writer, "a");
        noting.add((writer, Signal::current()));
        let head = headers.iter().fold(Response::builder(), |head, (k, v)| head.header(*k, *v));
        head.body(body).unwrap()
    };
    (serve(Router::new().route("/", any(handler)).layer(layer)).await, streams)
}

pub fn covering() -> DeadlineLayer {
    DeadlineLayer::new(ms(1000)).cover_body()
}

/// Reads `"a"`, lets an hour pass, and reads `"b"` and a clean end.
pub async fn assert_goes_on<B>(mut body: B, (writer, signal): (Feed, Signal))
where
    B: http_body::Body<Data = Bytes, Error: std::error::Error + Send + Sync + 'static> + Unpin,
{
    assert_eq!(chunk(&mut body).await, "a");
    advance(3_600_000).await;
    feed(&writer, "b");
    drop(writer);
    assert_eq!(body.collect().await.unwrap().to_bytes(), "b");
    assert!(!signal.is_fired());
}

async fn a_download_outlasts_plain_layers(version: Version) {
    let (server, streams) = streaming(DeadlineLayer::new(ms(1000)), &[]).await;
    let response = client(version, retrying(3)).oneshot(get(server)).await.unwrap();
    assert_goes_on(response.into_body(), streams.next().await).await;
}

async fn a_body_that_the_server_cuts_ends_in_an_error(version: Version) {
    for headers in [&[][..], &[("content-length", "3")]] {
        let (server, streams) = streaming(covering(), headers).await;
        let mut body = send(version, get(server)).await.into_body();
        let (writer, signal) = streams.next().await;
        assert_eq!(chunk(&mut body).await, "a");
        advance(999).await;
        feed(&writer, "b");
        assert_eq!(chunk(&mut body).await, "b");
        advance(1).await;
        assert!(body.collect().await.is_err());
        assert!(matches!(signal.reason(), Some(Reason::Timeout(_))));
        writer.closed().await;
    }
}

async fn a_body_that_the_client_cuts_ends_in_an_error(version: Version) {
    let (server, streams) = streaming(DeadlineLayer::unlimited(), &[]).await;
    let client = TimeoutLayer::new(ms(1000)).cover_body().layer(transport(version));
    let mut body = client.oneshot(get(server)).await.unwrap().into_body();
    assert_eq!(chunk(&mut body).await, "a");
    let reader = tokio::spawn(body.collect());
    advance(1000).await;
    let error = reader.await.unwrap().unwrap_err();
    assert_eq!((error.kind(), error.limit()), (ErrorKind::Timeout, Some(ms(1000))));
    streams.next().await.0.closed().await;
}

async fn a_body_that_is_sent_whole_fires_no_signal(version: Version) {
    for headers in [&[][..], &[("content-length", "1")]] {
        let (server, streams) = streaming(covering(), headers).await;
        let response = send(version, get(server)).await;
        let (_, signal) = streams.next().await;
        assert_eq!(summary(response).await, (200, "a".to_owned()));
        advance(5000).await;
        assert!(!signal.is_fired(), "{headers:?}: {signal:?}");
    }
}

async fn an_answer_to_head_fires_no_signal(version: Version) {
    let (server, streams) = streaming(covering(), &[]).await;
    assert_eq!(send(version, request("HEAD", server, "/")).await.status(), 200);
    let (writer, signal) = streams.next().await;
    writer.closed().await;
    assert!(!signal.is_fired());
}

async fn a_caller_who_leaves_during_the_body_fires_the_signal(version: Version) {
    let (server, streams) = streaming(covering(), &[]).await;
    drop(send(version, get(server)).await);
    let (_writer, signal) = streams.next().await;
    assert!(matches!(signal.fired().await, Reason::CallerLeft));
}

async fn the_signal_fires_though_the_reader_has_stalled(version: Version) {
    let (server, streams) = streaming(covering(), &[]).await;
    let mut body = send(version, get(server)).await.into_body();
    let (writer, signal) = streams.next().await;
    assert_eq!(chunk(&mut body).await, "a");
    // A gibibyte, far more than the buffers on the way can hold.
    let mebibyte = Bytes::from(vec![0; 1 << 20]);
    (0..1024).for_each(|_| writer.send(Ok(Frame::data(mebibyte.clone()))).unwrap());
    chunk(&mut body).await;
    let waiting = tokio::spawn(signal.fired());
    advance(1001).await;
    assert!(waiting.await.unwrap().is_timeout());
    assert!(body.collect().await.is_err());
}

async fn a_breaker_counts_a_body_that_breaks(version: Version) {
    let (server, streams) = streaming(DeadlineLayer::unlimited(), &[]).await;
    let breaker = CircuitBreakerLayer::new().consecutive_failures(1).cover_body();
    let response = breaker.layer(transport(version)).oneshot(get(server)).await.unwrap();
    assert_eq!(breaker.handle().state(), BreakerState::Closed);
    streams.next().await.0.send(Err(io::Error::other("the disk failed"))).unwrap();
    assert!(response.into_body().collect().await.is_err());
    assert_eq!(breaker.handle().state(), BreakerState::Open);
}

async fn tonics_body_can_be_covered(version: Version) {
    let inner = tower::service_fn(async |_: http::Request<Body>| {
        let endless = futures_util::stream::pending::<io::Result<Bytes>>();
        io::Result::Ok(Response::new(tonic::body::Body::new(Body::from_stream(endless))))
    });
    let guarded = CircuitBreakerLayer::new().cover_body().layer(inner);
    let server = serve(Router::new().route_service("/", covering().layer(guarded))).await;
    let response = send(version, get(server)).await;
    advance(1000).await;
    assert!(response.into_body().collect().await.is_err());
}

#[test]
fn a_grpc_stream_ends_with_status_4_at_the_callers_deadline() {
    frozen(async {
        let grpc = &[("content-type", "application/grpc")];
        let (server, streams) = streaming(DeadlineLayer::new(ms(1000)), grpc).await;
        let request = post(server).header(grpc[0].0, grpc[0].1).header("grpc-timeout", "3S");
        let mut body = send(Version::Http2, request).await.into_body();
        let (writer, _) = streams.next().await;
        advance(2999).await;
        feed(&writer, "b");
        assert_eq!([chunk(&mut body).await, chunk(&mut body).await], ["a", "b"]);
        advance(1).await;
        assert_eq!(body.collect().await.unwrap().trailers().unwrap()["grpc-status"], "4");
    });
}
