//! A fallback and a last good response reach the caller as a `reqwest::Response`.

use http::StatusCode;
use tower_curfew::{FallbackLayer, LastGoodLayer, Stale};

use crate::wiring::*;

#[tokio::test]
async fn a_fallbacks_response_has_the_requested_url() {
    let (_socket, url) = closed_port();
    let client = builder().fallback(FallbackLayer::value(http::Response::new("[7]")));
    let response = client.build().unwrap().get(&url).send().await.unwrap();
    assert_eq!(response.url().as_str(), url);
    assert_eq!(response.json::<Vec<u8>>().await.unwrap(), [7]);
}

#[tokio::test]
async fn a_last_good_response_is_marked_as_stale() {
    let server = Server::answering(async |number| match number {
        1 => Ok("fresh"),
        _ => Err(StatusCode::SERVICE_UNAVAILABLE),
    })
    .await;
    let client = builder().last_good(LastGoodLayer::new(|_| Some(""))).build().unwrap();
    for is_stale in [false, true] {
        let response = client.get(&server.url).send().await.unwrap();
        assert_eq!(response.extensions().get::<Stale>().is_some(), is_stale);
        assert_eq!(response.headers().contains_key("age"), is_stale);
        assert_eq!(response.text().await.unwrap(), "fresh");
    }
    assert_eq!(server.count(), 4);
}
