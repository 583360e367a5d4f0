//! Streamed bodies, in both directions.

use std::io;

use axum::Router;
use axum::extract::Request;
use bytes::Bytes;
use futures_util::{Stream, TryStreamExt, stream};
use http_body::Frame;
use http_body_util::StreamBody;
use tower_curfew::{BreakerState, CircuitBreakerLayer, ReplayLayer, Withheld};

use crate::wiring::*;

fn streamed(
    chunks: impl Stream<Item = io::Result<&'static str>> + Send + Sync + 'static,
) -> reqwest::Body {
    reqwest::Body::wrap(StreamBody::new(chunks.map_ok(|chunk| Frame::data(Bytes::from(chunk)))))
}

fn abcd() -> reqwest::Body {
    streamed(stream::iter([Ok("ab"), Ok("cd")]))
}

#[tokio::test]
async fn a_stream_is_sent_again() {
    let server = Server::with_statuses(&[503, 200]).await;
    assert_eq!(client().put(&server.url).body(abcd()).send().await.unwrap().status(), 200);
    assert_eq!(server.bodies(), ["abcd"; 2]);
}

#[tokio::test]
async fn a_stream_over_the_limit_goes_once_and_whole_and_the_response_says_why() {
    let server = Server::with_statuses(&[503, 200]).await;
    let client = builder().replay(ReplayLayer::new(3)).build().unwrap();
    let response = client.put(&server.url).body(abcd()).send().await.unwrap();
    assert_eq!(response.extensions().get(), Some(&Withheld::BodyTooLarge));
    assert_eq!(server.bodies(), ["abcd"]);
}

#[tokio::test]
async fn neither_direction_waits_for_the_end() {
    let echo = serve(Router::new().fallback(async |request: Request| request.into_body())).await;
    let (sender, mut chunks) = tokio::sync::mpsc::unbounded_channel();
    let body = streamed(stream::poll_fn(move |cx| chunks.poll_recv(cx)));
    let mut response = client().put(echo).body(body).send().await.unwrap();
    for word in ["one", "two"] {
        sender.send(Ok(word)).unwrap();
        assert_eq!(response.chunk().await.unwrap().unwrap(), word);
    }
    drop(sender);
    assert_eq!(response.chunk().await.unwrap(), None);
}

#[tokio::test]
async fn a_stream_that_fails_is_not_retried_and_blames_no_host() {
    let url = serve(Router::new().fallback(async |_: Bytes| ())).await;
    let breaker = CircuitBreakerLayer::new().consecutive_failures(1);
    let handle = breaker.handle();
    let broken = streamed(stream::iter([Ok("ab"), Err(io::Error::other("disk"))]));
    let client = builder().breaker(breaker).build().unwrap();
    assert_eq!(client.put(&url).body(broken).send().await.unwrap_err().attempts(), 1);
    assert_eq!(handle.state_of(&url["http://".len()..url.len() - 1]), BreakerState::Closed);
}

#[tokio::test]
async fn an_axum_body_can_be_forwarded_although_it_is_not_sync() {
    let (back, client) = (Server::with_statuses(&[503, 200]).await, client());
    let url = back.url.clone();
    let front = Router::new().fallback(async move |request: Request| {
        let body = reqwest::Body::wrap(tower_curfew::Body::new(request.into_body()));
        client.put(&url).body(body).send().await.unwrap().status()
    });
    crate::wiring::client().put(serve(front).await).body(abcd()).send().await.unwrap();
    assert_eq!(back.bodies(), ["abcd"; 2]);
}
