//! A client preset's fallback and last good response.

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Frame;
use http_body_util::BodyExt;
use tokio::time::Instant;
use tower_curfew::future::ClientFuture;
use tower_curfew::{
    Body, BreakerState, CircuitBreakerLayer, Class, ClientBuilder, Deadline, ErrorKind, Event,
    EventKind, FallbackInfo, FallbackLayer, HttpClient, LastGoodLayer, Stale,
};

use crate::upstream::*;

fn stock() -> ClientBuilder {
    HttpClient::builder("stock").retry(steady_retry(1))
}

fn with_default_answer() -> ClientBuilder {
    stock().fallback(FallbackLayer::value(Response::new("default")))
}

async fn text(call: ClientFuture) -> Bytes {
    call.await.unwrap().collect().await.unwrap().to_bytes()
}

#[tokio::test(start_paused = true)]
async fn a_fallback_answers_only_once_the_retries_have_failed() {
    let upstream = Upstream::default();
    let client = with_default_answer().build(upstream.statuses(&[503, 200, 503])).unwrap();
    assert_eq!((text(client.get(URL)).await, upstream.count()), ("".into(), 2));
    assert_eq!((text(client.get(URL)).await, upstream.count()), ("default".into(), 4));
}

#[tokio::test(start_paused = true)]
async fn a_fallback_runs_after_the_total_or_in_time_kept_back_from_the_callers_deadline() {
    for (total, deadline, takes, expected) in [
        (SECOND, 9 * SECOND, ms(500), Ok(ms(1500))),
        (9 * SECOND, SECOND, ms(99), Ok(ms(999))),
        (9 * SECOND, SECOND, ms(101), Err(ErrorKind::DeadlineExceeded)),
    ] {
        let fallback = FallbackLayer::new(move |_| async move {
            tokio::time::sleep(takes).await;
            Ok(status(204))
        });
        let client = stock().timeout(total).fallback(fallback);
        let (client, started) = (client.build(Upstream::default().hanging()), Instant::now());
        let result =
            Deadline::after(deadline).scope(async { client.unwrap().get(URL).await }).await;
        assert_eq!(result.map(|_| started.elapsed()).map_err(|error| error.kind()), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn an_optional_call_with_too_little_time_is_not_sent() {
    let upstream = Upstream::default();
    let optional = FallbackLayer::value(Response::new(b"none".to_vec())).skip_below(ms(50));
    let client = stock().fallback(optional).build(upstream.hanging()).unwrap();
    let answer = Deadline::after(ms(49)).scope(async { text(client.get(URL)).await }).await;
    assert_eq!((answer, upstream.count()), ("none".into(), 0));
}

#[tokio::test(start_paused = true)]
async fn a_hang_behind_a_fallback_still_opens_the_breaker() {
    let (upstream, breaker) =
        (Upstream::default(), CircuitBreakerLayer::new().consecutive_failures(1));
    let handle = breaker.handle();
    let client = with_default_answer().timeout(ms(200)).breaker(breaker);
    let client = client.build(upstream.hanging()).unwrap();
    for _ in 0..2 {
        assert_eq!(text(client.get(URL)).await, "default");
    }
    assert_eq!((handle.state_of("stock.test"), upstream.count()), (BreakerState::Open, 1));
}

#[tokio::test(start_paused = true)]
async fn a_fallback_can_send_the_whole_request_elsewhere() {
    let second = Upstream::default();
    let standby = HttpClient::new("standby", second.statuses(&[201]));
    let fail_over = FallbackLayer::with_request(move |request: Request<Body>, _: FallbackInfo| {
        let call = standby.request(request);
        async { Ok(call.await?) }
    });
    let client = stock().fallback(fail_over).build(Upstream::default().statuses(&[503])).unwrap();
    let streamed = of_frames(vec![Frame::data("ab".into()), Frame::data("cd".into())]);
    for body in [Body::from("abcd"), streamed] {
        let response = client.request(Request::put(URL).body(body).unwrap()).await.unwrap();
        assert_eq!(response.status(), 201);
        assert_eq!(second.arrivals().last().unwrap().data, "abcd");
    }
}

#[tokio::test(start_paused = true)]
async fn a_last_good_response_comes_before_the_fallback_and_only_to_its_caller() {
    let once_fresh = Upstream::default().answering(|number| async move {
        if number == 1 { Response::new(Body::from("fresh")) } else { status(503) }
    });
    let stood_in = Arc::new(Mutex::new(Vec::new()));
    let noting = Arc::clone(&stood_in);
    let client = with_default_answer()
        .last_good(LastGoodLayer::new(|request| request.headers.get("user").cloned()))
        .listener(move |event: &Event<'_>| {
            if matches!(event.kind(), EventKind::FellBack { .. }) {
                noting.lock().unwrap().push(format!("{:?} {}", event.stack(), event.layer()));
            }
        });
    let client = client.build(once_fresh).unwrap();
    for (user, expected, is_stale) in
        [("a", "fresh", false), ("a", "fresh", true), ("b", "default", false)]
    {
        let request = Request::get(URL).header("user", user).body(Body::empty()).unwrap();
        let response = client.request(request).await.unwrap();
        assert_eq!(response.extensions().get::<Stale>().is_some(), is_stale);
        assert_eq!(response.collect().await.unwrap().to_bytes(), expected);
    }
    assert_eq!(
        *stood_in.lock().unwrap(),
        [r#"Some("stock") last_good"#, r#"Some("stock") fallback"#]
    );
}

#[tokio::test(start_paused = true)]
async fn the_clients_classifier_decides_for_both() {
    let missing_fails = |builder: ClientBuilder| {
        let builder = builder.classify(|got| (got.ok()?.status() == 404).then_some(Class::Failure));
        builder.build(Upstream::default().statuses(&[200, 404])).unwrap()
    };
    for builder in [with_default_answer(), stock().last_good(LastGoodLayer::new(|_| Some("")))] {
        let client = missing_fails(builder);
        for _ in 0..2 {
            assert_eq!(client.get(URL).await.unwrap().status(), 200);
        }
    }
}

#[test]
fn a_bad_setting_of_the_store_is_refused_by_build() {
    let builder = stock().last_good(LastGoodLayer::new(|_| Some("")).max_entries(0));
    assert_eq!(builder.build(Upstream::default().hanging()).unwrap_err().setting(), "max_entries");
}
