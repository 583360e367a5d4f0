//! One deadline through HTTP and gRPC, with one line for each server and each client.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, State};
use axum::routing::get;
use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use tonic::Code;
use tonic::service::Routes;
use tower::util::ThenLayer;
use tower_curfew::tonic_0_14::GrpcClient;
use tower_curfew::{Body, BoxError, Deadline, Error, HttpClient, ServerLayer};

use crate::probe::{Job, Probe, ProbeClient, ProbeServer};
use crate::wiring::*;

const STEP: Duration = Duration::from_millis(100);

fn hyper() -> Client<HttpConnector, Body> {
    Client::builder(TokioExecutor::new()).build_http()
}

async fn front(
    State((middle, address)): State<(HttpClient, SocketAddr)>,
    Path(millis): Path<u32>,
) -> Result<Response<Body>, Error> {
    tokio::time::sleep(STEP).await;
    middle.get(format!("http://{address}/{millis}")).await
}

async fn middle(
    State(mut back): State<ProbeClient<GrpcClient>>,
    Path(millis): Path<u32>,
) -> Result<String, StatusCode> {
    tokio::time::sleep(STEP).await;
    let report = back.work(Job::taking(millis)).await.map_err(|_| StatusCode::BAD_GATEWAY)?;
    Ok(report.into_inner().millis_left.to_string())
}

/// HTTP to HTTP to gRPC. No handler names a deadline; the five numbered lines are all there is.
async fn three_hops() -> (Probe, SocketAddr) {
    let (probe, address) = serve_with!(ServerLayer::new("back", AMPLE)); // 1

    let back = ProbeClient::new(GrpcClient::new("back", channel(address))); // 2
    let app = Router::new().route("/{millis}", get(middle)).with_state(back);
    let address = serve_axum(app.layer(ServerLayer::new("middle", AMPLE))).await; // 3

    let middle = HttpClient::new("middle", hyper()); // 4
    let app = Router::new().route("/{millis}", get(front)).with_state((middle, address));
    (probe, serve_axum(app.layer(ServerLayer::new("front", AMPLE))).await) // 5
}

async fn plain_get(url: String, allowed_millis: u32) -> (StatusCode, String) {
    let request = Request::get(url).header("x-request-timeout-ms", allowed_millis);
    let (head, body) =
        hyper().request(request.body(Body::empty()).unwrap()).await.unwrap().into_parts();
    (head.status, String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap())
}

#[tokio::test]
async fn the_last_hop_gets_what_the_first_two_left() {
    let (status, left) = plain_get(format!("http://{}/0", three_hops().await.1), 5000).await;
    assert_eq!(status, 200);
    assert!((1..=4800).contains(&left.parse().unwrap()), "{left} ms");
}

#[tokio::test]
async fn when_time_runs_out_the_caller_gets_504_and_the_last_hop_stops() {
    let (probe, address) = three_hops().await;
    assert_eq!(plain_get(format!("http://{address}/600000"), 1500).await.0, 504);
    until("the last hop has stopped", || probe.running() == 0).await;
    assert_eq!(probe.count(), 1);
}

#[tokio::test]
async fn when_the_caller_leaves_the_last_hop_stops_before_any_limit() {
    let (probe, address) = three_hops().await;
    tokio::select! {
        ended = plain_get(format!("http://{address}/600000"), 50_000) => panic!("{ended:?}"),
        () = until("the last hop is working", || probe.running() == 1) => {}
    }
    until("the last hop has stopped", || probe.running() == 0).await;
    let call = &probe.calls()[0];
    assert!(call.at.elapsed() < call.left.unwrap());
}

#[tokio::test]
async fn the_deadline_crosses_from_grpc_to_http() {
    let (sender, mut seen) = tokio::sync::mpsc::unbounded_channel();
    let hung = Router::new().fallback(async move |deadline: Deadline| {
        sender.send(deadline.remaining()).unwrap();
        std::future::pending::<()>().await;
    });
    let url = format!("http://{}/", serve_axum(hung.layer(ServerLayer::new("hung", AMPLE))).await);
    let http = HttpClient::new("hung", hyper());
    let then_calls_http =
        ThenLayer::new(move |answer: Result<Response<tonic::body::Body>, Infallible>| {
            let call = http.get(&url);
            async { call.await.map_err(BoxError::from).and(answer.map_err(Into::into)) }
        });
    let mut client = our_client(serve_with!(ServerLayer::new("probe", AMPLE), then_calls_http).1);
    let status = client.work(Job::taking(0).within(SECOND)).await.unwrap_err();
    assert_eq!(status.code(), Code::DeadlineExceeded);
    assert!(seen.recv().await.unwrap() < SECOND);
}

#[tokio::test]
async fn one_layer_on_a_mixed_router_answers_each_protocol_in_its_own_way() {
    let probe = Probe::default();
    let app = Routes::new(ProbeServer::new(probe.clone()))
        .into_axum_router()
        .route("/slow", get(std::future::pending::<()>))
        .layer(ServerLayer::new("mixed", AMPLE));
    let address = serve_axum(app).await;
    assert_eq!(plain_get(format!("http://{address}/slow"), 50).await.0, 504);

    // hyper's client has no timer of its own, so only the server can have ended these calls.
    let h2 = Client::builder(TokioExecutor::new()).http2_only(true).build_http();
    let mut client = ProbeClient::with_origin(h2, format!("http://{address}").parse().unwrap());
    for (limit, handlers_run) in [(Duration::ZERO, 0), (ms(500), 1)] {
        let status = client.work(Job::endless().within(limit)).await.unwrap_err();
        assert_eq!((status.code(), probe.count()), (Code::DeadlineExceeded, handlers_run));
    }
    assert_eq!(probe.running(), 0);
}
