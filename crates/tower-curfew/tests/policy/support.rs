use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::{HeaderMap, Request, Response};
use http_body_util::BodyExt;
use tower::{Layer, service_fn};
use tower_curfew::policy::{Policy, Stack, StackService};
use tower_curfew::{Body, Error};

pub const VERSION_1: &str = include_str!("fixtures/version-1.toml");
pub const SECOND: Duration = Duration::from_secs(1);

/// A policy with the stack `s`, whose layers stand on line 4.
pub fn text(layers: &str) -> String {
    format!("version = 1\n[stacks.s]\nlayers = [\n{layers}\n]\n")
}

pub fn policy(layers: &str) -> Policy {
    text(layers).parse().unwrap()
}

pub fn stack(layers: &str) -> Stack {
    policy(layers).stack("s").unwrap()
}

pub fn described(policy: &Policy) -> String {
    policy.stacks().iter().map(|stack| format!("{stack}\n")).collect()
}

pub fn get(path: &str) -> Request<Body> {
    Request::get(format!("http://dependency{path}")).body(Body::empty()).unwrap()
}

pub async fn status(client: &StackService, path: &str) -> Result<u16, Error> {
    Ok(client.request(get(path)).await?.status().as_u16())
}

pub async fn body_of(response: Response<Body>) -> String {
    String::from_utf8(response.into_body().collect().await.unwrap().to_bytes().into()).unwrap()
}

/// Answers `/STATUS/SECONDS` with that status after that time, unless it is down.
#[derive(Clone, Default)]
pub struct Dependency {
    pub seen: Arc<Mutex<Vec<(HeaderMap, String)>>>,
    pub down: Arc<Mutex<bool>>,
}

impl Dependency {
    pub fn behind<L: Layer<Transport>>(layer: &L) -> (L::Service, Self) {
        let dependency = Self::default();
        let served = dependency.clone();
        let transport = Transport::new(service_fn(move |request| served.clone().answer(request)));
        (layer.layer(transport), dependency)
    }

    pub fn attempts(&self) -> usize {
        self.seen.lock().unwrap().len()
    }

    async fn answer(self, request: Request<Body>) -> Result<Response<Body>, Infallible> {
        let (head, body) = request.into_parts();
        let mut numbers = head.uri.path().split('/').filter_map(|part| part.parse::<u16>().ok());
        let (status, seconds) = (numbers.next().unwrap_or(200), numbers.next().unwrap_or(0));
        let body = body_of(Response::new(body)).await;
        self.seen.lock().unwrap().push((head.headers, body));
        tokio::time::sleep(SECOND * seconds.into()).await;
        let status = if *self.down.lock().unwrap() { 503 } else { status };
        let body = Body::from(format!("answer {}", self.attempts()));
        Ok(Response::builder().status(status).body(body).unwrap())
    }
}

pub type Transport = tower::util::BoxCloneSyncService<Request<Body>, Response<Body>, Infallible>;

/// A file of this test run's own.
pub fn file(name: &str, content: impl AsRef<[u8]>) -> PathBuf {
    let path = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(format!("policy-{name}.toml"));
    std::fs::write(&path, content).unwrap();
    path
}
