//! `DeadlineLayer` and the extractor on an axum server.

use std::io;
use std::net::SocketAddr;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::routing::any;
use http::{Response, StatusCode};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tower::limit::GlobalConcurrencyLimitLayer;
use tower::{ServiceBuilder, service_fn};
use tower_curfew::{CircuitBreakerLayer, Deadline, DeadlineLayer, Error, Reason, Signal};

use crate::support::*;

on_both_versions!(
    the_extractor_gives_what_the_caller_or_the_server_allows,
    a_route_without_a_deadline_says_what_is_missing,
    a_route_can_have_a_limit_of_its_own,
    a_handler_can_return_our_error,
    a_handler_that_overruns_gets_504,
    the_wait_behind_a_concurrency_limit_counts,
    a_request_that_has_expired_never_reaches_the_handler,
    all_connections_share_one_breaker,
    the_text_of_an_inner_error_is_not_sent,
    spawned_and_blocking_work_hear_that_the_caller_left,
);

fn limited(app: Router) -> Router {
    app.layer(DeadlineLayer::new(ms(5000)))
}

fn telling_the_time() -> Router {
    Router::new().route("/", any(async |deadline: Deadline| left(deadline).to_string()))
}

/// A handler that notes its signal, and hangs with the request unread.
fn hanging() -> (Router, Notes<Signal>) {
    let (signals, noting) = Notes::pair();
    let handler = async move |_unread: Request| {
        noting.add(Signal::current());
        hang().await;
    };
    (Router::new().route("/", any(handler)), signals)
}

async fn the_extractor_gives_what_the_caller_or_the_server_allows(version: Version) {
    let server = serve(limited(telling_the_time())).await;
    let cases = [
        (get(server), "5000"),
        (get(server).allowing(250), "250"),
        (get(server).allowing(60_000), "5000"),
        (get(server).header("grpc-timeout", "99999999H"), "5000"),
        (get(server).header("x-envoy-expected-rq-timeout-ms", "0"), "5000"),
        (get(server).allowing(900).header("connect-timeout-ms", "800"), "800"),
        (get(server).header("x-request-timeout-ms", "soon"), "5000"),
    ];
    for (request, left) in cases {
        assert_eq!(summary(send(version, request).await).await, (200, left.to_owned()));
    }
}

async fn a_route_without_a_deadline_says_what_is_missing(version: Version) {
    let optional = any(async |deadline: Option<Deadline>| format!("{:?}", deadline.map(left)));
    let app = telling_the_time().route("/optional", optional);
    let server = serve(app.layer(DeadlineLayer::unlimited())).await;
    let hint = "this route has no deadline: add a `DeadlineLayer` with a limit";
    let optional = || request("GET", server, "/optional");
    let cases = [
        (get(server), 500, hint),
        (optional(), 200, "None"),
        (optional().allowing(70), 200, "Some(70)"),
    ];
    for (request, status, text) in cases {
        assert_eq!(summary(send(version, request).await).await, (status, text.to_owned()));
    }
}

async fn a_route_can_have_a_limit_of_its_own(version: Version) {
    let by_path = DeadlineLayer::per_call(|request: &Request, _| {
        Some(ms(if request.uri().path() == "/export" { 120_000 } else { 5000 }))
    });
    let app = telling_the_time()
        .nest("/export", telling_the_time())
        .nest("/quick", telling_the_time().layer(DeadlineLayer::new(ms(100))));
    let server = serve(app.layer(by_path)).await;
    for (path, left) in [("/", "5000"), ("/export", "120000"), ("/quick", "100")] {
        assert_eq!(summary(send(version, request("GET", server, path)).await).await.1, left);
    }
}

async fn a_handler_can_return_our_error(version: Version) {
    let handler = async |deadline: Deadline| -> Result<(), Error> { deadline.check(ms(400)) };
    let server = serve(limited(Router::new().route("/", any(handler)))).await;
    assert_eq!(send(version, get(server).allowing(400)).await.status(), 200);
    assert_eq!(send(version, get(server).allowing(399)).await.status(), 504);
}

async fn a_handler_that_overruns_gets_504(version: Version) {
    let (app, signals) = hanging();
    let caller = tokio::spawn(send(version, get(serve(limited(app)).await)));
    let signal = signals.next().await;
    advance(5000).await;
    assert_eq!(summary(caller.await.unwrap()).await, (504, String::new()));
    assert!(matches!(signal.reason(), Some(Reason::Timeout(info)) if info.limit() == ms(5000)));
}

async fn the_wait_behind_a_concurrency_limit_counts(version: Version) {
    let ((app, started), (arrived, noting)) = (hanging(), Notes::pair());
    let layers = ServiceBuilder::new()
        .map_request(move |request: Request| {
            noting.add(());
            request
        })
        .layer(DeadlineLayer::new(ms(200)))
        .layer(GlobalConcurrencyLimitLayer::new(1));
    let server = serve(app.layer(layers)).await;
    let callers = [(); 6].map(|()| tokio::spawn(send(version, get(server))));
    for _ in &callers {
        arrived.next().await;
    }
    started.next().await;
    advance(200).await;
    for caller in callers {
        assert_eq!(caller.await.unwrap().status(), 504);
    }
    assert_eq!(started.take().len(), 0);
}

async fn a_request_that_has_expired_never_reaches_the_handler(version: Version) {
    let (app, started) = hanging();
    let server = serve(limited(app)).await;
    assert_eq!(send(version, get(server).allowing(0)).await.status(), 504);
    let grpc = post(server).header("content-type", "application/grpc").header("grpc-timeout", "0n");
    let response = send(version, grpc).await;
    assert_eq!(response.status(), 200);
    assert_eq!(response.headers()["grpc-status"], "4");
    assert_eq!(started.take().len(), 0);
}

async fn all_connections_share_one_breaker(version: Version) {
    let layers = ServiceBuilder::new()
        .layer(DeadlineLayer::default())
        .layer(CircuitBreakerLayer::new().consecutive_failures(3).open_for(ms(2500)));
    let failing = Router::new().route("/", any(StatusCode::BAD_GATEWAY));
    let server = serve(failing.layer(layers)).await;
    for _ in 0..3 {
        assert_eq!(send(version, get(server)).await.status(), 502);
    }
    let rejection = send(version, get(server)).await;
    assert_eq!(rejection.status(), 503);
    assert_eq!(rejection.headers()["retry-after"], "3");
}

async fn the_text_of_an_inner_error_is_not_sent(version: Version) {
    let failing = ServiceBuilder::new().layer(DeadlineLayer::default()).service(service_fn(
        async |_: Request| Err::<Response<Body>, _>(io::Error::other("the password is wrong")),
    ));
    let server = serve(Router::new().route_service("/", failing)).await;
    assert_eq!(summary(send(version, get(server)).await).await, (500, String::new()));
}

async fn spawned_and_blocking_work_hear_that_the_caller_left(version: Version) {
    let (events, noting) = Notes::pair();
    let handler = async move || {
        let work = async move {
            noting.add(format!("{:?} left", Deadline::current().map(left)));
            let reason = Signal::current().fired().await;
            noting.add(reason.to_string());
            tower_curfew::spawn_blocking(move || {
                noting.add(Signal::current().is_fired().to_string())
            });
        };
        tower_curfew::spawn(work).await.unwrap();
    };
    let server = serve(limited(Router::new().route("/", any(handler)))).await;
    let caller = tokio::spawn(send(version, get(server)));
    assert_eq!(events.next().await, "Some(5000) left");
    caller.abort();
    assert_eq!([events.next().await, events.next().await], ["the caller left", "true"]);
}

async fn write_raw(server: SocketAddr, text: &str) -> TcpStream {
    let mut socket = TcpStream::connect(server).await.unwrap();
    socket.write_all(text.as_bytes()).await.unwrap();
    socket
}

#[test]
fn a_header_is_read_in_any_letter_case_and_with_spaces_around_it() {
    frozen(async {
        let head = "GET / HTTP/1.1\r\nHost: a\r\nConnection: close\r\nX-Request-Timeout-MS: \t 250 \r\n\r\n";
        let mut socket = write_raw(serve(limited(telling_the_time())).await, head).await;
        let mut response = String::new();
        socket.read_to_string(&mut response).await.unwrap();
        assert!(response.ends_with("\r\n\r\n250"), "{response}");
    });
}

/// On HTTP/1.1, hyper does not see a disconnect that lies behind a body which nobody reads.
#[test]
fn the_deadline_stops_a_handler_whose_caller_left_unseen() {
    frozen(async {
        let (app, signals) = hanging();
        let head = "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 200000\r\n\r\n";
        let text = format!("{head}{}", "x".repeat(50_000));
        let socket = write_raw(serve(limited(app)).await, &text).await;
        let signal = signals.next().await;
        drop(socket);
        advance(5000).await;
        assert!(signal.fired().await.is_timeout());
    });
}
