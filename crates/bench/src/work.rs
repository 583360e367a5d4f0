//! The requests, and the service beneath every stack.

use std::hint::black_box;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::header::{ACCEPT, ACCEPT_ENCODING, AUTHORIZATION, CONTENT_TYPE, HOST, USER_AGENT};
use http::{HeaderValue, Request, Response};
use http_body_util::Full;
use tower::Service;

pub type Http = Request<Full<Bytes>>;

/// A kind of request. Making one is part of every timed call.
pub trait Work: Clone + Send + Sync + 'static {
    type Response: Send + Sync + 'static;

    fn request() -> Self;
    fn response() -> Self::Response;
}

impl Work for u64 {
    type Response = u64;

    fn request() -> Self {
        black_box(7)
    }

    fn response() -> u64 {
        black_box(8)
    }
}

impl Work for Http {
    type Response = Response<Full<Bytes>>;

    fn request() -> Self {
        let mut request = Request::new(Full::new(Bytes::from_static(b"{}")));
        for (name, value) in [
            (HOST, "orders.test"),
            (USER_AGENT, "bench"),
            (ACCEPT, "application/json"),
            (ACCEPT_ENCODING, "gzip"),
            (CONTENT_TYPE, "application/json"),
            (AUTHORIZATION, "Bearer token"),
        ] {
            request.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        request
    }

    fn response() -> Self::Response {
        Response::new(Full::default())
    }
}

/// The innermost service. It drops the request, and answers as its variant says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inner {
    Ready,
    PendingOnce,
    Hung,
}

impl<W: Work> Service<W> for Inner {
    type Response = W::Response;
    type Error = std::io::Error;
    type Future = Answer<W>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: W) -> Answer<W> {
        drop(black_box(request));
        Answer(*self, PhantomData)
    }
}

#[derive(Debug)]
pub struct Answer<W>(Inner, PhantomData<fn() -> W>);

impl<W: Work> Future for Answer<W> {
    type Output = std::io::Result<W::Response>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match self.0 {
            Inner::Ready => return Poll::Ready(Ok(W::response())),
            Inner::PendingOnce => {
                self.0 = Inner::Ready;
                cx.waker().wake_by_ref();
            }
            Inner::Hung => {}
        }
        Poll::Pending
    }
}
