//! `ReplayLayer` with the bodies of axum, hyper and tonic.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Router;
use axum::body::Body;
use axum::routing::any;
use bytes::Bytes;
use http::{HeaderMap, Request, Response, StatusCode};
use http_body::Frame;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use tower::{Service, ServiceBuilder, ServiceExt};
use tower_curfew::{BoxError, Error, ReplayLayer, Withheld};

use crate::support::*;

const LIMIT: usize = 64 * 1024;

on_both_versions!(
    axums_body_is_replayed_with_its_trailers,
    tonics_body_is_replayed_with_its_trailers,
    hypers_body_is_replayed_by_a_proxy,
    a_body_of_known_length_keeps_it,
    a_body_that_comes_after_a_refusal_is_read_once,
    a_body_over_the_limit_is_sent_once_and_whole,
    a_body_that_breaks_never_arrives_as_if_whole,
);

#[derive(Clone, Debug, PartialEq)]
struct Upload {
    data: Bytes,
    length: Option<String>,
    sum: Option<String>,
}

/// A server that reads each body, and answers 503 to the first. A broken body is noted as `None`.
async fn failing_once() -> (SocketAddr, Notes<Option<Upload>>) {
    let ((uploads, noting), has_failed) = (Notes::pair(), Arc::new(AtomicBool::new(false)));
    let text = |headers: &HeaderMap, name| Some(headers.get(name)?.to_str().ok()?.to_owned());
    let handler = async move |headers: HeaderMap, body: Body| {
        noting.add(body.collect().await.ok().map(|all| Upload {
            length: text(&headers, "content-length"),
            sum: all.trailers().and_then(|trailers| text(trailers, "sum")),
            data: all.to_bytes(),
        }));
        let is_first = !has_failed.swap(true, Ordering::Relaxed);
        if is_first { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK }
    };
    (serve(Router::new().route("/", any(handler))).await, uploads)
}

fn replaying<B>(
    version: Version,
) -> impl Service<Request<B>, Response = Response<Incoming>, Error = Error, Future: Send> + Clone + Send
where
    B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    let stack = ServiceBuilder::new().layer(ReplayLayer::new(LIMIT)).layer(retrying(3));
    stack.service(transport(version))
}

/// HTTP/1.1 sends only the trailers that the head announces.
fn put<B>(server: SocketAddr, body: B) -> Request<B> {
    request("PUT", server, "/").header("trailer", "sum").map(|_| body)
}

fn abc_with_a_sum() -> Body {
    let (writer, body) = pipe();
    feed(&writer, "a");
    feed(&writer, "bc");
    let trailers = HeaderMap::from_iter([("sum".parse().unwrap(), 3.into())]);
    writer.send(Ok(Frame::trailers(trailers))).unwrap();
    body
}

fn assert_abc_came_twice(response: &Response<Incoming>, uploads: &Notes<Option<Upload>>) {
    let upload = Upload { data: "abc".into(), length: None, sum: Some("3".into()) };
    assert_eq!((response.status(), uploads.take()), (StatusCode::OK, vec![Some(upload); 2]));
}

async fn axums_body_is_replayed_with_its_trailers(version: Version) {
    let (server, uploads) = failing_once().await;
    let response = replaying(version).oneshot(put(server, abc_with_a_sum())).await;
    assert_abc_came_twice(&response.unwrap(), &uploads);
}

async fn tonics_body_is_replayed_with_its_trailers(version: Version) {
    let (server, uploads) = failing_once().await;
    let body = tonic::body::Body::new(abc_with_a_sum());
    assert_abc_came_twice(&replaying(version).oneshot(put(server, body)).await.unwrap(), &uploads);
}

async fn hypers_body_is_replayed_by_a_proxy(version: Version) {
    let ((server, uploads), (listener, proxy)) = (failing_once().await, listen().await);
    let forward = replaying(version)
        .map_request(move |request: Request<Incoming>| put(server, request.into_body()));
    let serving = async {
        let socket = TokioIo::new(listener.accept().await.unwrap().0);
        let builder = auto::Builder::new(TokioExecutor::new());
        builder.serve_connection(socket, TowerToHyperService::new(forward)).await
    };
    tokio::select! {
        ended = serving => panic!("the proxy's connection ended: {ended:?}"),
        response = transport(version).oneshot(put(proxy, abc_with_a_sum())) => {
            assert_abc_came_twice(&response.unwrap(), &uploads);
        }
    }
}

async fn a_body_of_known_length_keeps_it(version: Version) {
    let (server, uploads) = failing_once().await;
    let data = Bytes::from(vec![7; LIMIT]);
    let response = replaying(version).oneshot(put(server, Body::from(data.clone()))).await;
    assert_eq!(response.unwrap().status(), 200);
    let upload = Upload { data, length: Some(LIMIT.to_string()), sum: None };
    assert!(uploads.take() == vec![Some(upload); 2]);
}

async fn a_body_that_comes_after_a_refusal_is_read_once(version: Version) {
    let ((arrivals, noting), has_refused) = (Notes::pair(), Arc::new(AtomicBool::new(false)));
    let handler = async move |body: Body| {
        noting.add(());
        if !has_refused.swap(true, Ordering::Relaxed) {
            return Err(StatusCode::SERVICE_UNAVAILABLE);
        }
        Ok(body.collect().await.unwrap().to_bytes())
    };
    let server = serve(Router::new().route("/", any(handler))).await;
    let (writer, body) = pipe();
    let writing = async move {
        arrivals.next().await;
        arrivals.next().await;
        feed(&writer, "abc");
    };
    let (response, ()) = tokio::join!(replaying(version).oneshot(put(server, body)), writing);
    assert_eq!(summary(response.unwrap()).await, (200, "abc".to_owned()));
}

async fn a_body_over_the_limit_is_sent_once_and_whole(version: Version) {
    let (server, uploads) = failing_once().await;
    let pieces: Vec<_> = (0..=255).map(|byte| Bytes::from(vec![byte; 40 * 1024])).collect();
    let stream = futures_util::stream::iter(pieces.clone().into_iter().map(io::Result::Ok));
    let response =
        replaying(version).oneshot(put(server, Body::from_stream(stream))).await.unwrap();
    assert_eq!(response.status(), 503);
    assert_eq!(response.extensions().get(), Some(&Withheld::BodyTooLarge));
    assert!(
        uploads.take() == [Some(Upload { data: pieces.concat().into(), length: None, sum: None })]
    );
}

async fn a_body_that_breaks_never_arrives_as_if_whole(version: Version) {
    let (events, noting) = Notes::pair();
    let handler = async move |mut body: Body| {
        noting.add(chunk(&mut body).await == "ab");
        // In a task, since hyper may drop the handler before the body can tell.
        tokio::spawn(async move { noting.add(body.collect().await.is_err()) }).await.unwrap();
        hang().await;
    };
    let server = serve(Router::new().route("/", any(handler))).await;
    let (writer, body) = pipe();
    let writing = async {
        feed(&writer, "ab");
        assert!(events.next().await, "the first piece arrives");
        writer.send(Err(io::Error::other("the disk failed"))).unwrap();
    };
    let (result, ()) = tokio::join!(replaying(version).oneshot(put(server, body)), writing);
    let error = result.unwrap_err();
    assert_eq!((error.attempts(), error.retry_withheld()), (1, Some(Withheld::BodyFailed)));
    assert!(events.next().await, "the server sees an error");
}
