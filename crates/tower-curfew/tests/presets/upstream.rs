//! A transport that notes what reaches it.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::time::sleep;
use tower_curfew::{Backoff, Body, ClientBuilder, HttpClient, RetryLayer, Transport};

pub const URL: &str = "http://stock.test/items";
pub const SECOND: Duration = Duration::from_secs(1);

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

#[derive(Clone, Debug)]
pub struct Arrival {
    pub headers: HeaderMap,
    pub data: Bytes,
    pub trailers: Option<HeaderMap>,
}

#[derive(Clone, Default)]
pub struct Upstream(Arc<Mutex<Vec<Arrival>>>);

impl Upstream {
    /// A transport that reads each request whole, then answers as `answer` says for its number.
    pub fn answering<F, Fut>(&self, answer: F) -> impl Transport + use<F, Fut>
    where
        F: Fn(usize) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Response<Body>> + Send + 'static,
    {
        let arrivals = Arc::clone(&self.0);
        tower::service_fn(move |request: Request<Body>| {
            let (arrivals, answer) = (Arc::clone(&arrivals), answer.clone());
            async move {
                let (head, body) = request.into_parts();
                let body = body.collect().await?;
                let trailers = body.trailers().cloned();
                let number = {
                    let mut arrivals = arrivals.lock().unwrap();
                    arrivals.push(Arrival {
                        headers: head.headers,
                        data: body.to_bytes(),
                        trailers,
                    });
                    arrivals.len()
                };
                Ok::<_, tower_curfew::Error>(answer(number).await)
            }
        })
    }

    /// Answers with these statuses in turn, and then with the last.
    pub fn statuses(&self, codes: &'static [u16]) -> impl Transport + use<> {
        self.answering(move |number| async move { status(codes[number.min(codes.len()) - 1]) })
    }

    pub fn hanging(&self) -> impl Transport + use<> {
        self.answering(|_| std::future::pending())
    }

    /// Answers at once, with a body of one byte a second.
    pub fn dripping(&self, bytes: usize) -> impl Transport + use<> {
        self.answering(move |_| async move { Response::new(drip(bytes)) })
    }

    pub fn arrivals(&self) -> Vec<Arrival> {
        self.0.lock().unwrap().clone()
    }

    pub fn count(&self) -> usize {
        self.0.lock().unwrap().len()
    }

    pub fn header(&self, name: &str) -> Vec<Option<String>> {
        let text = |arrival: &Arrival| Some(arrival.headers.get(name)?.to_str().ok()?.to_owned());
        self.arrivals().iter().map(text).collect()
    }
}

pub fn status(code: u16) -> Response<Body> {
    Response::builder().status(code).body(Body::empty()).unwrap()
}

pub fn drip(bytes: usize) -> Body {
    Body::new(StreamBody::new(stream::iter(0..bytes).then(|_| async {
        sleep(SECOND).await;
        Ok::<_, Infallible>(Frame::data(Bytes::from_static(b".")))
    })))
}

pub fn of_frames(frames: Vec<Frame<Bytes>>) -> Body {
    Body::new(StreamBody::new(stream::iter(frames).map(Ok::<_, Infallible>)))
}

pub fn steady_retry(retries: u32) -> RetryLayer {
    RetryLayer::new(retries).backoff(Backoff::constant(ms(100)))
}

/// The default parts in both ways that they are assembled: an option that changes nothing makes
/// the builder take them one by one.
pub fn both_assemblies() -> [ClientBuilder; 2] {
    [HttpClient::builder("stock"), HttpClient::builder("stock").classify(|_| None)]
}
