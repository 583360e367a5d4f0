//! 1 GiB up and 1 GiB down, checked byte by byte.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::{Method, Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Incoming;
use tests_gateway::{Caller, Gateway, Upstream, text};
use tokio::time::Instant;
use tower_curfew::{Body, BoxError};

use crate::{Report, mebibytes};

const SIZE: usize = 1 << 30;
const CHUNK: usize = 64 << 10;
const MOST_KIBIBYTES: u64 = 32 << 10;
/// A reader this late leaves the gateway time to fill up, if it were to buffer.
const STALL: Duration = Duration::from_secs(2);

pub(crate) async fn run() -> Result<Report, BoxError> {
    let upstream = Upstream::start(answer).await;
    let gateway = Gateway::start(std::env::current_exe()?, upstream.address, &[]).await;
    let mut caller = Caller::connect(gateway.address).await?;
    let mut report = Report::default();
    // PUT may be retried, so the gateway records it until it passes the replay limit.
    let trips = [
        ("upload, with a length", Request::put("/check").header(CONTENT_LENGTH, SIZE), payload()),
        ("upload, chunked", Request::put("/check"), payload()),
        ("download", Request::get("/"), Body::empty()),
        ("both ways at once", Request::post("/echo"), payload()),
    ];
    for (name, request, body) in trips {
        let (request, started) = (request.body(body)?, Instant::now());
        let is_upload = request.method() == Method::PUT;
        let body = caller.send(request).await?.into_body();
        let outcome = if is_upload { text(body).await? } else { check(body).await };
        let seconds = (started.elapsed().saturating_sub(STALL)).as_secs_f64();
        report.check(outcome == "intact", format_args!("1 GiB {name}: {outcome}, {seconds:.1} s"));
    }
    let peak = gateway.peak_memory();
    let finding = format!("peak memory {:.1} MiB; the target is under 32", mebibytes(peak));
    report.check(peak < MOST_KIBIBYTES, finding);
    Ok(report)
}

async fn answer(request: Request<Incoming>) -> Result<Response<Body>, BoxError> {
    Ok(Response::new(match request.uri().path() {
        "/check" => check(request.into_body()).await.into(),
        "/echo" => Body::new(request.into_body()),
        _ => payload(),
    }))
}

/// Random bytes that never repeat, so that a chunk out of place shows.
fn chunks() -> impl Iterator<Item = Bytes> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..SIZE / CHUNK).map(move |_| {
        let mut chunk = vec![0; CHUNK];
        random.fill(&mut chunk);
        chunk.into()
    })
}

fn payload() -> Body {
    let frames = chunks().map(|chunk| Ok::<_, Infallible>(Frame::data(chunk)));
    Body::new(StreamBody::new(futures_util::stream::iter(frames)))
}

async fn check(body: Incoming) -> String {
    tokio::time::sleep(STALL).await;
    compare(body).await.map_or_else(|fault| fault.to_string(), |()| "intact".into())
}

async fn compare(mut body: Incoming) -> Result<(), BoxError> {
    let (mut expected, mut due, mut seen) = (chunks(), Bytes::new(), 0);
    while let Some(frame) = body.frame().await {
        let mut data = frame?.into_data().unwrap_or_default();
        while !data.is_empty() {
            if due.is_empty() {
                due = expected.next().ok_or("too long")?;
            }
            let length = due.len().min(data.len());
            if data.split_to(length) != due.split_to(length) {
                return Err(format!("differs after byte {seen}").into());
            }
            seen += length;
        }
    }
    if seen == SIZE { Ok(()) } else { Err(format!("ends at byte {seen}").into()) }
}
