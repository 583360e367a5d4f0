//! Upgrades, event streams and long streams go on, although both ends cover bodies.

use std::convert::Infallible;

use axum::Router;
use axum::extract::Request;
use axum::response::sse::{Event, Sse};
use axum::routing::any;
use bytes::Bytes;
use futures_util::stream;
use http::{Response, StatusCode};
use http_body_util::Full;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tower::{ServiceBuilder, ServiceExt};
use tower_curfew::{
    CircuitBreakerLayer, DeadlineLayer, LongStream, PropagateLayer, Signal, TimeoutLayer,
};

use crate::cover_body::{assert_goes_on, covering, streaming};
use crate::support::*;

on_both_versions!(an_event_stream_goes_on, a_request_marked_as_a_long_stream_goes_on);

async fn send_covered(
    version: Version,
    request: http::Request<Full<Bytes>>,
) -> Response<impl http_body::Body<Data = Bytes, Error = tower_curfew::Error> + Unpin> {
    let stack = ServiceBuilder::new()
        .layer(CircuitBreakerLayer::new().cover_body())
        .layer(TimeoutLayer::new(ms(1000)).cover_body())
        .layer(PropagateLayer::new());
    stack.service(transport(version)).oneshot(request).await.unwrap()
}

async fn an_event_stream_goes_on(version: Version) {
    let (texts, reading) = Notes::<&str>::pair();
    let handler = async move || {
        Sse::new(stream::unfold(reading, |reading| async {
            Some((Ok::<_, Infallible>(Event::default().data(reading.next().await)), reading))
        }))
    };
    let server = serve(Router::new().route("/", any(handler)).layer(covering())).await;
    let mut body = send_covered(version, get(server)).await.into_body();
    for text in ["first", "an hour later"] {
        texts.add(text);
        assert_eq!(chunk(&mut body).await, format!("data: {text}\n\n"));
        advance(3_600_000).await;
    }
}

async fn a_request_marked_as_a_long_stream_goes_on(version: Version) {
    // This server would cut the body at any deadline that the client sent it.
    let (server, streams) = streaming(DeadlineLayer::unlimited().cover_body(), &[]).await;
    let mut request = get(server);
    request.extensions_mut().insert(LongStream::new());
    assert_goes_on(send_covered(version, request).await.into_body(), streams.next().await).await;
}

#[test]
fn an_upgraded_connection_goes_on() {
    frozen(async {
        let (signals, noting) = Notes::pair();
        let echo = async move |request: Request| {
            noting.add(Signal::current());
            tokio::spawn(async {
                let socket = TokioIo::new(hyper::upgrade::on(request).await.unwrap());
                let (mut input, mut output) = tokio::io::split(socket);
                tokio::io::copy(&mut input, &mut output).await
            });
            (StatusCode::SWITCHING_PROTOCOLS, [("connection", "upgrade"), ("upgrade", "echo")])
        };
        let server = serve(Router::new().route("/", any(echo)).layer(covering())).await;
        let request = get(server).header("connection", "upgrade").header("upgrade", "echo");
        let response = send_covered(Version::Http1, request).await;
        let mut socket = TokioIo::new(hyper::upgrade::on(response).await.unwrap());
        advance(3_600_000).await;
        socket.write_u32(42).await.unwrap();
        assert_eq!(socket.read_u32().await.unwrap(), 42);
        assert!(!signals.next().await.is_fired());
    });
}
