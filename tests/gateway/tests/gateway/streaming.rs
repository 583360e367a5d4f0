//! Bodies pass as they come, both ways.

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::BodyExt;
use http_body_util::channel::Channel;
use hyper::body::Incoming;
use tests_gateway::{Caller, Gateway, PATIENCE, Upstream, eventually};
use tokio::time::timeout;
use tower_curfew::{Body, BoxError};

use crate::gateway_to;

const POLICY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/gateway/policy.toml");

async fn echo(request: Request<Incoming>) -> Result<Response<Body>, BoxError> {
    Ok(Response::new(Body::new(request.into_body())))
}

async fn next_data(body: &mut Incoming) -> Option<hyper::Result<Bytes>> {
    let frame = timeout(PATIENCE, body.frame()).await.expect("the gateway held the body back");
    frame.map(|frame| frame.map(|frame| frame.into_data().unwrap()))
}

async fn is_idle(gateway: &Gateway) -> bool {
    gateway.scrape().await.sum("curfew_in_flight", &[]) == Some(0.0)
}

#[tokio::test]
async fn each_chunk_makes_the_round_trip_before_the_next_is_written() {
    let upstream = Upstream::start(echo).await;
    for flags in [&[][..], &["--policy", POLICY]] {
        let gateway = gateway_to(&upstream, flags).await;
        let mut caller = Caller::connect(gateway.address).await.unwrap();
        let (mut sender, body) = Channel::<Bytes>::new(1);
        let response = caller.send(Request::put("/").body(Body::new(body)).unwrap()).await;
        let mut echoed = response.unwrap().into_body();
        for word in ["one", "two", "three"] {
            sender.send_data(word.into()).await.unwrap();
            assert_eq!(next_data(&mut echoed).await.unwrap().unwrap(), word);
        }
        drop(sender);
        assert!(next_data(&mut echoed).await.is_none());
    }
}

#[tokio::test]
async fn a_body_far_past_the_replay_limit_arrives_whole() {
    let upstream = Upstream::start(echo).await;
    let gateway = gateway_to(&upstream, &[]).await;
    let mut data = vec![0; 5 << 20];
    fastrand::Rng::with_seed(1).fill(&mut data);
    let mut caller = Caller::connect(gateway.address).await.unwrap();
    let response = caller.send(Request::put("/").body(data.clone().into()).unwrap()).await;
    assert!(response.unwrap().collect().await.unwrap().to_bytes() == data);
}

#[tokio::test]
async fn request_trailers_arrive() {
    let upstream = Upstream::start(|request: Request<Incoming>| async {
        let body = request.collect().await?;
        Ok(Response::new(format!("{:?}", body.trailers()).into()))
    })
    .await;
    let gateway = gateway_to(&upstream, &[]).await;
    let (mut sender, body) = Channel::<Bytes>::new(2);
    sender.send_data("data".into()).await.unwrap();
    let trailers = HeaderMap::from_iter([("x-sum".parse().unwrap(), 7.into())]);
    sender.send_trailers(trailers).await.unwrap();
    let request = Request::put("/").header("trailer", "x-sum").body(Body::new(body)).unwrap();
    let mut caller = Caller::connect(gateway.address).await.unwrap();
    let seen = tests_gateway::text(caller.send(request).await.unwrap().into_body()).await;
    assert_eq!(seen.unwrap(), r#"Some({"x-sum": "7"})"#);
}

#[tokio::test]
async fn a_response_that_breaks_off_does_not_end_cleanly() {
    let upstream = Upstream::start(|request: Request<Incoming>| async {
        let (mut sender, body) = Channel::<Bytes, BoxError>::new(1);
        sender.send_data("half".into()).await?;
        tokio::spawn(async move {
            let _ = request.into_body().frame().await;
            sender.abort("broken".into());
        });
        Ok(Response::new(Body::new(body)))
    })
    .await;
    let gateway = gateway_to(&upstream, &[]).await;
    let mut caller = Caller::connect(gateway.address).await.unwrap();
    let (mut cue, body) = Channel::<Bytes>::new(1);
    let response = caller.send(Request::put("/").body(Body::new(body)).unwrap()).await;
    let mut body = response.unwrap().into_body();
    assert_eq!(next_data(&mut body).await.unwrap().unwrap(), "half");
    cue.send_data("now".into()).await.unwrap();
    assert!(next_data(&mut body).await.unwrap().is_err());
    assert!(eventually(async || is_idle(&gateway).await).await);
}

#[tokio::test]
async fn a_download_holds_its_permit_until_the_caller_leaves() {
    let (senders, mut opened) = tokio::sync::mpsc::unbounded_channel();
    let upstream = Upstream::start(move |_| {
        let (sender, body) = Channel::<Bytes>::new(1);
        senders.send(sender).unwrap();
        async { Ok(Response::new(Body::new(body))) }
    })
    .await;
    let gateway = gateway_to(&upstream, &[]).await;
    let mut caller = Caller::connect(gateway.address).await.unwrap();
    let response = caller.send(Request::get("/").body(Body::empty()).unwrap()).await.unwrap();
    let bulkhead = [("stack", "upstream"), ("layer", "bulkhead")];
    assert_eq!(gateway.scrape().await.sum("curfew_in_flight", &bulkhead), Some(1.0));

    drop((caller, response));
    assert!(eventually(async || is_idle(&gateway).await).await);
    let mut sender = opened.recv().await.unwrap();
    assert!(eventually(async || sender.send_data("more".into()).await.is_err()).await);
}
