//! The stack's limits, the current deadline, and reqwest's own `timeout`.

use axum::Router;
use tower_curfew::{Deadline, ErrorKind, ServerLayer, is_timeout};

use crate::wiring::*;

#[tokio::test]
async fn a_call_from_a_handler_gets_what_is_left_of_the_handlers_deadline() {
    let (back, client) = (Server::with_statuses(&[200]).await, client());
    let url = back.url.clone();
    let front = Router::new().fallback(async move || {
        tokio::time::sleep(ms(100)).await;
        client.get(&url).send().await.unwrap().status()
    });
    let front = serve(front.layer(ServerLayer::new("front", 5 * SECOND))).await;
    assert_eq!(crate::wiring::client().get(front).send().await.unwrap().status(), 200);
    assert!(matches!(back.promised()[..], [1..=4900]), "{:?}", back.promised());
}

#[tokio::test]
async fn the_deadline_is_read_at_send_and_not_at_the_first_poll() {
    let server = Server::hanging().await;
    let call = Deadline::after(ms(200)).scope(async { Some(client().get(&server.url).send()) });
    let error = tokio::spawn(call.await.unwrap()).await.unwrap().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::DeadlineExceeded);
}

#[tokio::test]
async fn a_requests_timeout_is_the_total_and_is_sent() {
    let server = Server::with_statuses(&[503]).await;
    client().get(&server.url).timeout(5 * SECOND).send().await.unwrap();
    let promised = server.promised();
    assert!(promised.len() == 3 && promised[0] <= 5000, "{promised:?}");
    assert!(promised.is_sorted_by(|earlier, later| *earlier >= later + 10), "{promised:?}");
}

#[tokio::test]
async fn a_requests_timeout_is_our_error_whichever_timer_fires_first() {
    let (server, client) = (Server::hanging().await, client());
    for micros in (5000..10_000).step_by(100) {
        let request = client.get(&server.url).timeout(std::time::Duration::from_micros(micros));
        assert_eq!(request.send().await.unwrap_err().kind(), ErrorKind::DeadlineExceeded);
    }
}

#[tokio::test]
async fn a_requests_timeout_does_not_lengthen_a_deadline_that_it_carries() {
    let server = Server::with_statuses(&[200]).await;
    let request = client().get(&server.url).extension(Deadline::after(3 * SECOND));
    request.timeout(6 * SECOND).send().await.unwrap();
    assert!(server.promised()[0] <= 3000);
}

#[tokio::test]
async fn only_a_requests_timeout_or_cover_body_limits_the_body() {
    let server = Server::dripping(15).await;
    let limited = || builder().timeout(SECOND);
    let text = async |request: tower_curfew::reqwest_0_13::RequestBuilder| {
        request.send().await.unwrap().text().await
    };
    let (head_only, own_timeout, covered) = tokio::join!(
        text(limited().build().unwrap().get(&server.url)),
        text(client().get(&server.url).timeout(SECOND)),
        text(limited().cover_body().build().unwrap().get(&server.url)),
    );
    assert_eq!(head_only.unwrap().len(), 15);
    assert!(own_timeout.unwrap_err().is_timeout());
    assert!(covered.unwrap_err().is_timeout());
}

#[tokio::test]
async fn reqwests_own_client_timeout_limits_each_attempt_and_is_known_as_a_timeout() {
    let client = builder().reqwest(|reqwest| reqwest.timeout(ms(50))).build().unwrap();
    let error = client.get(Server::hanging().await.url).send().await.unwrap_err();
    assert!(is_timeout(&error), "{error:?}");
    assert_eq!(error.attempts(), 3);
}

#[tokio::test]
async fn a_short_timeout_that_cuts_a_body_does_not_open_the_breaker() {
    let breaker = tower_curfew::CircuitBreakerLayer::new().consecutive_failures(1);
    let client = builder().breaker(breaker.cut_fails_after(60 * SECOND)).build().unwrap();
    let server = Server::dripping(600).await;
    for _ in 0..2 {
        let response = client.get(&server.url).timeout(SECOND).send().await.unwrap();
        assert!(response.text().await.unwrap_err().is_timeout());
    }
}
