//! The request builder and the response are the ones that reqwest users know.

use std::collections::BTreeMap;

use http::HeaderMap;
use tower_curfew::reqwest_0_13::Client;
use tower_curfew::{BreakerState, CircuitBreakerLayer, Delivery, ErrorKind, ErrorView};

use crate::wiring::*;

#[tokio::test]
async fn everything_that_was_set_reaches_the_server_on_each_attempt() {
    let server = Server::with_statuses(&[503, 200]).await;
    let client = builder().reqwest(|reqwest| reqwest.user_agent("till")).build().unwrap();
    let request = client
        .put(&server.url)
        .query(&[("name", "a&b")])
        .header("tenant", "7")
        .headers(HeaderMap::from_iter([("region".parse().unwrap(), 2.into())]))
        .bearer_auth("token")
        .json(&BTreeMap::from([("count", 3)]));
    tokio::spawn(request.send()).await.unwrap().unwrap().error_for_status().unwrap();
    assert_eq!(server.bodies(), [r#"{"count":3}"#; 2]);
    for head in server.heads() {
        assert_eq!((head.method.as_str(), head.uri.query()), ("PUT", Some("name=a%26b")));
        let names = ["tenant", "region", "authorization", "user-agent", "content-type"];
        let values = names.map(|name| head.headers[name].to_str().unwrap());
        assert_eq!(values, ["7", "2", "Bearer token", "till", "application/json"]);
    }
}

#[tokio::test]
async fn forms_credentials_and_copies_work() {
    let server = Server::with_statuses(&[200]).await;
    let request = client().post(server.url.replace("//", "//ann:secret@")).form(&[("a", "b c")]);
    request.try_clone().unwrap().send().await.unwrap();
    request.send().await.unwrap();
    assert_eq!(server.bodies(), ["a=b+c"; 2]);
    assert_eq!(server.heads()[1].headers["authorization"], "Basic YW5uOnNlY3JldA==");
}

#[tokio::test]
async fn the_response_has_its_url_its_peer_and_its_length() {
    let server = Server::answering(async |_| "[1,2]").await;
    let url = format!("{}items?page=2", server.url);
    let response = client().get(&url).send().await.unwrap();
    assert_eq!((response.url().as_str(), response.content_length()), (&*url, Some(5)));
    assert!(url.contains(&response.remote_addr().unwrap().to_string()));
    assert_eq!(response.json::<Vec<u8>>().await.unwrap(), [1, 2]);
}

#[tokio::test]
async fn a_request_that_was_built_elsewhere_goes_through_the_stack() {
    let server = Server::with_statuses(&[503, 200]).await;
    let request = reqwest::Request::new(http::Method::GET, server.url.parse().unwrap());
    assert_eq!(client().execute(request).await.unwrap().status(), 200);
}

#[tokio::test]
async fn a_request_that_cannot_be_made_is_not_retried_and_blames_no_host() {
    let breaker = CircuitBreakerLayer::new().consecutive_failures(1);
    let handle = breaker.handle();
    let (client, (_socket, url)) = (builder().breaker(breaker).build().unwrap(), closed_port());
    for request in [
        client.get("/relative"),
        client.get(url.replace("http", "gopher")),
        client.get(&url).header("two words", "x"),
    ] {
        let error = request.send().await.unwrap_err();
        assert_eq!((error.delivery(), error.attempts()), (Delivery::NotSent, 1), "{error}");
        assert!(matches!(error.view::<reqwest::Error>(), ErrorView::Inner(e) if e.is_builder()));
    }
    assert_eq!(handle.state_of(&url["http://".len()..url.len() - 1]), BreakerState::Closed);
}

#[test]
fn build_reports_a_bad_setting_of_ours_and_one_of_reqwests() {
    let error = Client::builder("stock").timeout(ms(0)).build().unwrap_err();
    assert_eq!((error.kind(), error.stack()), (ErrorKind::InvalidSetting, Some("stock")));
    assert!(error.to_string().contains("`limit` must be above zero"), "{error}");

    let error = builder().reqwest(|reqwest| reqwest.user_agent("a\nb")).build().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidSetting);
    let cause = std::error::Error::source(&error).unwrap();
    assert!(cause.downcast_ref::<reqwest::Error>().unwrap().is_builder());
}
