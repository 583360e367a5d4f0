//! The callers: most wait for their answer and check it, and the rest walk away.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Method, Request, StatusCode};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tests_gateway::Caller;
use tokio::time::timeout;
use tower_curfew::{Body, BoxError};

/// Far beyond every limit in the policies.
const HUNG: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Outcome {
    /// A 200 with the right body.
    Served,
    /// A 502, 503 or 504.
    Refused(u16),
    /// The response broke off, and said so.
    Broken,
    /// The caller did not stay for the end.
    Left,
    /// Another status, or a clean end with the wrong body.
    Wrong,
    Hung,
}

pub(super) async fn call(gateway: SocketAddr, id: u64) -> Outcome {
    let mut random = fastrand::Rng::with_seed(id);
    let method = [Method::GET, Method::PUT, Method::POST][random.usize(..3)].clone();
    let size = match random.u32(..100) {
        _ if method == Method::GET => 0,
        0 => 200_000, // past the replay limit
        _ => random.usize(1..4000),
    };
    let mut data = vec![0; size];
    random.fill(&mut data);
    let path = format!("/{id}");
    let echo = [path.as_bytes(), &data].concat();

    let mut request = Request::builder().method(&method).uri(path);
    if method == Method::POST {
        request = request.header("idempotency-key", id);
    }
    let (mut body, mut patience) = (Body::from(data), HUNG);
    match random.u32(..100) {
        0..3 => patience = Duration::from_micros(random.u64(..3000)),
        3..6 => patience = Duration::from_millis(random.u64(..100)),
        6..8 if size > 0 => (body, patience) = (never_ending(), Duration::from_millis(30)),
        8..13 => request = request.header("x-request-timeout-ms", random.u32(..50)),
        _ => {}
    }
    let request = request.body(body).expect("a valid request");
    match timeout(patience, outcome_of(gateway, request, &echo)).await {
        Ok(outcome) => outcome.unwrap_or(Outcome::Broken),
        Err(_) if patience == HUNG => Outcome::Hung,
        Err(_) => Outcome::Left,
    }
}

async fn outcome_of(
    gateway: SocketAddr,
    request: Request<Body>,
    echo: &[u8],
) -> Result<Outcome, BoxError> {
    let mut caller = Caller::connect(gateway).await?;
    let (head, body) = caller.send(request).await?.into_parts();
    let body = body.collect().await?.to_bytes();
    Ok(match head.status.as_u16() {
        status @ 502..=504 => Outcome::Refused(status),
        _ if head.status == StatusCode::OK && body == echo => Outcome::Served,
        _ => Outcome::Wrong,
    })
}

fn never_ending() -> Body {
    let start = Ok::<_, BoxError>(Frame::data(Bytes::from_static(b"and then")));
    Body::new(StreamBody::new(stream::iter([start]).chain(stream::pending())))
}
