//! Requests a second through a real server and client, with the presets and without.

use std::fmt::Debug;
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use http::{Request, Response, StatusCode, Uri};
use http_body_util::BodyExt;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;
use tokio::time::Instant;
use tower_curfew::{Body, HttpClient, ServerLayer};

use crate::report::Report;
use crate::timing::{busy_runtime, median};

const CONNECTIONS: usize = 32;
const CALLS_EACH: usize = 100;
const ROUNDS: usize = 101;

fn serve(runtime: &Runtime, app: Router) -> Uri {
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).expect("a port");
    let uri = format!("http://{}/", listener.local_addr().expect("an address"));
    runtime.spawn(axum::serve(listener, app).into_future());
    uri.parse().expect("a valid URI")
}

fn transport() -> Client<HttpConnector, Body> {
    Client::builder(TokioExecutor::new()).build_http()
}

async fn rate<F, B, E>(uri: &Uri, send: impl Fn(Request<Body>) -> F + Clone + Send + 'static) -> f64
where
    F: Future<Output = Result<Response<B>, E>> + Send,
    B: BodyExt<Data: Send, Error: Debug> + Send,
    E: Debug,
{
    let started = Instant::now();
    let mut callers = JoinSet::new();
    for _ in 0..CONNECTIONS {
        let (uri, send) = (uri.clone(), send.clone());
        callers.spawn(async move {
            for _ in 0..CALLS_EACH {
                let request = Request::get(uri.clone()).body(Body::empty()).expect("a request");
                let response = send(request).await.expect("a response");
                assert_eq!(response.status(), StatusCode::OK);
                response.into_body().collect().await.expect("a body");
            }
        });
    }
    callers.join_all().await;
    (CONNECTIONS * CALLS_EACH) as f64 / started.elapsed().as_secs_f64()
}

pub fn throughput(report: &mut Report) {
    let mut one_worker = Builder::new_multi_thread();
    one_worker.worker_threads(1);
    let (servers, clients) =
        (busy_runtime(one_worker), busy_runtime(Builder::new_current_thread()));
    let app = Router::new().route("/", get(|| async { "hello" }));
    let layer = ServerLayer::new("server", Duration::from_secs(5));
    // `with_state` builds the routes once; without it axum would apply the layer per connection.
    let guarded_uri = serve(&servers, app.clone().layer(layer).with_state(()));
    let bare_uri = serve(&servers, app.with_state(()));
    let (bare, guarded) = (transport(), HttpClient::new("client", transport()));
    let round = |_| {
        let (bare, guarded) = (bare.clone(), guarded.clone());
        let ours = clients.block_on(rate(&guarded_uri, move |request| guarded.request(request)));
        (ours, clients.block_on(rate(&bare_uri, move |request| bare.request(request))))
    };
    let (ours, theirs): (Vec<f64>, Vec<f64>) = (0..ROUNDS).map(round).unzip();
    let ratio = median(ours.iter().zip(&theirs).map(|(ours, theirs)| ours / theirs).collect());
    println!("\nRequests a second over loopback, {CONNECTIONS} connections");
    println!("  {:28}{:9.0}", "both presets", median(ours));
    println!("  {:28}{:9.0}", "bare axum and hyper", median(theirs));
    report.at_least("over bare", ratio, 0.95);
}
