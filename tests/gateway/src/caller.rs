use std::net::SocketAddr;

use http::header::HOST;
use http::{HeaderValue, Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::AbortHandle;
use tower_curfew::{Body, BoxError};

use crate::PATIENCE;

/// One HTTP/1.1 connection, which is cut when this is dropped.
#[derive(Debug)]
pub struct Caller {
    sender: SendRequest<Body>,
    connection: AbortHandle,
}

impl Caller {
    /// Connects to `address`.
    pub async fn connect(address: SocketAddr) -> Result<Self, BoxError> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        Ok(Self { sender, connection: tokio::spawn(connection).abort_handle() })
    }

    /// Sends `request`, and waits for the response head.
    pub async fn send(&mut self, mut request: Request<Body>) -> hyper::Result<Response<Incoming>> {
        request.headers_mut().entry(HOST).or_insert(HeaderValue::from_static("shop.test"));
        self.sender.ready().await?;
        self.sender.send_request(request).await
    }

    /// Gets `path` from `address` on a connection of its own, with the whole body.
    pub async fn get(address: SocketAddr, path: &str) -> Result<Response<String>, BoxError> {
        let mut caller = Self::connect(address).await?;
        let (head, body) = caller.send(Request::get(path).body(Body::empty())?).await?.into_parts();
        Ok(Response::from_parts(head, text(body).await?))
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        self.connection.abort();
    }
}

/// The whole of `body`.
pub async fn text(body: Incoming) -> Result<String, BoxError> {
    Ok(String::from_utf8(body.collect().await?.to_bytes().into())?)
}

/// Writes `request` as it stands, and reads until the other side closes.
pub async fn exchange(address: SocketAddr, request: &str) -> String {
    let mut stream = TcpStream::connect(address).await.expect("a connection");
    stream.write_all(request.as_bytes()).await.expect("a write");
    let mut answer = String::new();
    let reading = tokio::time::timeout(PATIENCE, stream.read_to_string(&mut answer));
    // A reset after the answer is a close like any other.
    let _ = reading.await.expect("the connection stayed open");
    answer
}
