use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project::pin_project;

use crate::base::BoxError;
use crate::base::body::{Coverage, Covered, HeadOnly};
use crate::base::error::Error;
use crate::base::timed::{TimeWatch, Timed};

/// A response body that ends in an error, or in `grpc-status: 4`, when its deadline passes.
pub type TimeoutBody<B> = Covered<B, TimeWatch>;

/// The future of [`Timeout`](super::Timeout).
#[pin_project]
#[derive(Debug)]
#[must_use = "futures do nothing unless polled"]
pub struct TimeoutFuture<F, B = HeadOnly> {
    #[pin]
    timed: Timed<F>,
    coverage: PhantomData<B>,
}

impl<F, B> TimeoutFuture<F, B> {
    #[inline(always)]
    pub(super) fn new(timed: Timed<F>) -> Self {
        Self { timed, coverage: PhantomData }
    }
}

impl<F, B, Res, E> Future for TimeoutFuture<F, B>
where
    F: Future<Output = Result<Res, E>>,
    E: Into<BoxError>,
    B: Coverage<Res, TimeWatch>,
{
    type Output = Result<B::Response, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut timed = self.project().timed;
        let response = ready!(timed.as_mut().poll(cx))?;
        let watch = timed.watch();
        if let Some(watch) = watch {
            watch.keep_stream_deadline();
        }
        Poll::Ready(Ok(B::cover(response, watch)))
    }
}
