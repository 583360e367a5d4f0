//! Servers that note what reaches them, and clients for them.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::StatusCode;
use http::request::Parts;
use tokio::net::{TcpListener, TcpSocket};
use tower_curfew::reqwest_0_13::Client;
use tower_curfew::{Backoff, ClientBuilder, RetryLayer};

pub const SECOND: Duration = Duration::from_secs(1);

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Three attempts with short waits, and no proxy from the environment.
pub fn builder() -> ClientBuilder<Client> {
    let retry = RetryLayer::new(2).backoff(Backoff::constant(ms(10)));
    Client::builder("stock").retry(retry).reqwest(reqwest::ClientBuilder::no_proxy)
}

pub fn client() -> Client {
    builder().build().unwrap()
}

pub async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    (listener, url)
}

/// A port that is ours for as long as the socket lives, and that refuses connections.
pub fn closed_port() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}/", socket.local_addr().unwrap());
    (socket, url)
}

pub async fn serve(app: Router) -> String {
    let (listener, url) = listen().await;
    tokio::spawn(async { axum::serve(listener, app).await });
    url
}

pub struct Server {
    pub url: String,
    arrivals: Arc<Mutex<Vec<(Parts, Bytes)>>>,
}

impl Server {
    /// Reads each request whole, then answers as `answer` says for its number.
    pub async fn answering<F, Fut>(answer: F) -> Self
    where
        F: Fn(usize) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output: IntoResponse> + Send,
    {
        let arrivals = Arc::new(Mutex::new(Vec::new()));
        let noting = Arc::clone(&arrivals);
        let app = Router::new().fallback(move |request: Request| async move {
            let (head, body) = request.into_parts();
            let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
            let number = {
                let mut arrivals = noting.lock().unwrap();
                arrivals.push((head, body));
                arrivals.len()
            };
            answer(number).await.into_response()
        });
        Self { url: serve(app).await, arrivals }
    }

    /// Answers with these statuses in turn, and then with the last.
    pub async fn with_statuses(codes: &'static [u16]) -> Self {
        let status = |number: usize| StatusCode::from_u16(codes[number.min(codes.len()) - 1]);
        Self::answering(move |number| std::future::ready(status(number).unwrap())).await
    }

    pub async fn hanging() -> Self {
        Self::answering(|_| std::future::pending::<Response>()).await
    }

    /// Answers at once, with a byte every 100 ms.
    pub async fn dripping(bytes: usize) -> Self {
        let drip = move || {
            stream::iter(0..bytes).then(|_| async {
                tokio::time::sleep(ms(100)).await;
                Ok::<_, std::io::Error>(".")
            })
        };
        Self::answering(move |_| std::future::ready(axum::body::Body::from_stream(drip()))).await
    }

    pub async fn redirecting(code: u16, to: &str) -> Self {
        let answer = (StatusCode::from_u16(code).unwrap(), [("location", to.to_owned())]);
        Self::answering(move |_| std::future::ready(answer.clone())).await
    }

    pub fn heads(&self) -> Vec<Parts> {
        self.arrivals.lock().unwrap().iter().map(|(head, _)| head.clone()).collect()
    }

    pub fn bodies(&self) -> Vec<Bytes> {
        self.arrivals.lock().unwrap().iter().map(|(_, body)| body.clone()).collect()
    }

    pub fn count(&self) -> usize {
        self.bodies().len()
    }

    /// The time that each request said was left, in milliseconds.
    pub fn promised(&self) -> Vec<u64> {
        let read = |head: &Parts| head.headers["x-request-timeout-ms"].to_str().ok()?.parse().ok();
        self.heads().iter().map(|head| read(head).unwrap()).collect()
    }
}
