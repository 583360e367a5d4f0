//! The calling side. The gRPC and reqwest clients are this one with another transport.

mod assembly;
mod builder;
mod fallback;
mod keys;
mod parts;
mod transport;

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::{Request, Response, Uri};
use tower::Service;

pub use builder::ClientBuilder;
pub(crate) use builder::{HttpPreset, Preset};
pub(crate) use parts::ClientParts;
pub use transport::Transport;

use super::body::Body;
use super::erased::{self, BoxFuture, Erased};
use crate::base::BoxError;
use crate::base::error::Error;
use crate::base::label::SettingError;

/// An HTTP client with every protection on, around a transport such as hyper-util's client.
///
/// A call gets 30 s in all, or less if the current [`Deadline`](crate::Deadline) says so, and
/// 7 s for each attempt. It is retried where that is safe, and passes a circuit breaker and a
/// bulkhead for its host. Clones share all of these, so keep one in your application's state.
///
/// ```no_run
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), tower_curfew::Error> {
/// use hyper_util::client::legacy::Client;
/// use hyper_util::rt::TokioExecutor;
/// use tower_curfew::HttpClient;
///
/// let stock = HttpClient::new("stock", Client::builder(TokioExecutor::new()).build_http());
/// let response = stock.get("http://127.0.0.1:9000/items/7").await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct HttpClient(Arc<Assembled>);

struct Assembled {
    stack: Erased<Request<Body>, Response<Body>>,
    parts: ClientParts,
}

impl HttpClient {
    /// The default stack around `transport`. Errors, events and metrics carry `name`.
    pub fn new(name: &str, transport: impl Transport) -> Self {
        Self::builder(name).assemble(transport, Body::from)
    }

    /// Starts from the defaults, to change some of them.
    pub fn builder(name: &str) -> ClientBuilder {
        ClientBuilder::new(name)
    }

    /// Sends `request`. The current deadline is read now, not when the future is first polled.
    #[inline]
    pub fn request<B>(&self, request: Request<B>) -> ClientFuture
    where
        B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
    {
        ClientFuture(self.0.stack.send(request.map(Body::new)))
    }

    /// Sends a GET. A `uri` that cannot be parsed fails the call as not sent.
    pub fn get(&self, uri: impl TryInto<Uri, Error: Into<http::Error>>) -> ClientFuture {
        match Request::get(uri).body(Body::empty()) {
            Ok(request) => self.request(request),
            Err(invalid) => {
                ClientFuture(erased::failing(Error::of_bad_request(invalid).leave_as_nested()))
            }
        }
    }

    pub(crate) fn parts(&self) -> &ClientParts {
        &self.0.parts
    }
}

impl Preset for HttpClient {
    type Options = ();
}

impl HttpPreset for HttpClient {}

impl ClientBuilder<HttpClient> {
    /// Puts the stack around `transport`.
    ///
    /// # Errors
    ///
    /// The first setting that one of the parts refused.
    pub fn build(mut self, transport: impl Transport) -> Result<HttpClient, SettingError> {
        let client = self.assemble(transport, Body::from);
        self.labelling.vouch_for(client)
    }
}

impl<B> Service<Request<B>> for HttpClient
where
    B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = Error;
    type Future = ClientFuture;

    /// Always ready: the wait for the transport counts against the timeouts.
    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Request<B>) -> ClientFuture {
        self.request(request)
    }
}

impl fmt::Debug for HttpClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpClient").field("name", &self.parts().name).finish_non_exhaustive()
    }
}

/// A call through a client preset.
#[must_use = "futures do nothing unless polled"]
pub struct ClientFuture(pub(crate) BoxFuture<Response<Body>>);

impl Future for ClientFuture {
    type Output = Result<Response<Body>, Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.as_mut().poll(cx)
    }
}

impl fmt::Debug for ClientFuture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientFuture").finish_non_exhaustive()
    }
}
