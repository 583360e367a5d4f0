//! Extending a layer's hold on a call from the response head to the end of the body.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Buf;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, Response, StatusCode};
use http_body::{Body, Frame, SizeHint};
use pin_project::pin_project;

use super::BoxError;
use super::answer::Answer;
use super::error::Error;
use super::marks::LongStream;
use super::{grpc, headers};

/// The layer is done with a call at the response head.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct HeadOnly;

/// The layer stays with a call until the response body ends, fails or is dropped.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct CoverBody;

/// How a watched response ended.
#[derive(Clone, Copy, Debug)]
pub enum BodyEnd<'a> {
    /// At the head, or after the last data frame.
    Complete,
    /// With trailers.
    Trailers(&'a HeaderMap),
    /// With an error.
    Failed(&'a Error),
}

/// What a layer holds for one call. If it is dropped without `end`, the caller left.
pub trait Watch {
    /// Whether it needs to hear of [`delivered`](Self::delivered).
    const COUNTS_BYTES: bool = false;

    fn end(&mut self, end: BodyEnd<'_>);

    /// The promised length has been read. hyper drops a body then, without asking for its end.
    fn delivered(&mut self) {}

    /// Whether the call is exempt from having its body covered.
    fn is_long_stream(&self) -> bool;

    /// Polls the body.
    fn around<T>(&mut self, poll: impl FnOnce() -> T) -> T {
        poll()
    }

    /// Whether the body must be cut now. `stalled` says that it has just given no frame.
    fn must_cut(&mut self, stalled: bool, cx: &mut Context<'_>) -> bool {
        let _ = (stalled, cx);
        false
    }

    /// The error to cut the body with, and whether to send it as gRPC trailers.
    fn poll_cut(&mut self, cx: &mut Context<'_>) -> Poll<(Error, bool)> {
        let _ = cx;
        Poll::Pending
    }
}

/// How far a layer follows a response.
#[diagnostic::on_unimplemented(
    message = "`cover_body()` needs an `http::Response` with a body, not `{Res}`"
)]
pub trait Coverage<Res, W> {
    type Response;

    /// Ends `watch`, or moves it into the body.
    fn cover(response: Res, watch: &mut Option<W>) -> Self::Response;
}

impl<Res, W: Watch> Coverage<Res, W> for HeadOnly {
    type Response = Res;

    #[inline]
    fn cover(response: Res, watch: &mut Option<W>) -> Res {
        finish(watch, BodyEnd::Complete);
        response
    }
}

impl<B: Body, W: Watch> Coverage<Response<B>, W> for CoverBody {
    type Response = Response<Covered<B, W>>;

    #[inline]
    fn cover(response: Response<B>, watch: &mut Option<W>) -> Self::Response {
        if !watch.as_ref().is_some_and(|watch| covers(watch, &response)) {
            finish(watch, BodyEnd::Complete);
        }
        Covered::wrap(response, watch.take())
    }
}

/// Whether `cover_body()` has anything to follow in `response`.
#[inline]
pub(crate) fn covers<B: Body>(watch: &impl Watch, response: &Response<B>) -> bool {
    !(response.body().is_end_stream() || watch.is_long_stream() || is_open_ended(response))
}

#[inline(always)]
fn finish<W: Watch>(watch: &mut Option<W>, end: BodyEnd<'_>) {
    if let Some(watch) = watch {
        watch.end(end);
    }
    *watch = None;
}

/// Whether the response is an upgrade, an event stream or marked as a long stream.
pub(crate) fn is_open_ended<B>(response: &Response<B>) -> bool {
    const EVENT_STREAM: &[u8] = b"text/event-stream";
    let content_type = response.headers().get(CONTENT_TYPE);
    let media_type = content_type.and_then(|value| value.as_bytes().get(..EVENT_STREAM.len()));
    response.status() == StatusCode::SWITCHING_PROTOCOLS
        || media_type.is_some_and(|media_type| media_type.eq_ignore_ascii_case(EVENT_STREAM))
        || response.extensions().get::<LongStream>().is_some()
}

/// A response body that a layer follows to its end.
#[pin_project]
pub struct Covered<B, W> {
    watch: Option<W>,
    /// What is left of the promised length; zero if there is none to count.
    unread: u64,
    /// `None` for an answer of our own, and once the body has been cut.
    #[pin]
    body: Option<B>,
}

impl<B: Body, W: Watch> Covered<B, W> {
    #[inline]
    pub(crate) fn wrap(response: Response<B>, watch: Option<W>) -> Response<Self> {
        let length = if W::COUNTS_BYTES && watch.is_some() { length_of(&response) } else { None };
        response.map(|body| Self { watch, unread: length.unwrap_or(0), body: Some(body) })
    }
}

fn length_of<B: Body>(response: &Response<B>) -> Option<u64> {
    let declared = || headers::digits(response.headers().get(CONTENT_LENGTH)?.as_bytes());
    response.body().size_hint().exact().or_else(declared)
}

/// An empty body.
impl<B, W> Default for Covered<B, W> {
    fn default() -> Self {
        Self { watch: None, unread: 0, body: None }
    }
}

impl<B, W> Body for Covered<B, W>
where
    B: Body<Error: Into<BoxError>>,
    W: Watch,
{
    type Data = B::Data;
    type Error = Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, Error>>> {
        let mut this = self.project();
        let adopt = |error: B::Error| Error::from_inner(error.into());
        let Some(watch) = this.watch else {
            let body = this.body.as_pin_mut();
            return body.map_or(Poll::Ready(None), |body| body.poll_frame(cx).map_err(adopt));
        };
        if let Some(mut body) = this.body.as_mut().as_pin_mut()
            && !watch.must_cut(false, cx)
        {
            let polled = watch.around(|| body.as_mut().poll_frame(cx)).map_err(adopt);
            let stalled = matches!(polled, Poll::Pending | Poll::Ready(Some(Err(_))));
            if !(stalled && watch.must_cut(true, cx)) {
                let frame = ready!(polled);
                if *this.unread > 0
                    && let Some(Ok(frame)) = &frame
                    && let Some(data) = frame.data_ref()
                {
                    *this.unread = this.unread.saturating_sub(data.remaining() as u64);
                    if *this.unread == 0 {
                        watch.delivered();
                    }
                }
                let end = match &frame {
                    None => Some(BodyEnd::Complete),
                    Some(Err(error)) => Some(BodyEnd::Failed(error)),
                    Some(Ok(frame)) => match frame.trailers_ref() {
                        Some(trailers) => Some(BodyEnd::Trailers(trailers)),
                        None => body.is_end_stream().then_some(BodyEnd::Complete),
                    },
                };
                if let Some(end) = end {
                    finish(this.watch, end);
                }
                return Poll::Ready(frame);
            }
        }
        this.body.set(None);
        let (error, as_trailers) = ready!(watch.poll_cut(cx));
        *this.watch = None;
        if !as_trailers {
            return Poll::Ready(Some(Err(error)));
        }
        let (answer, mut trailers) = (Answer::to(error.kind()), HeaderMap::new());
        grpc::write_status(&mut trailers, answer.grpc, answer.message);
        Poll::Ready(Some(Ok(Frame::trailers(trailers))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().map_or(self.watch.is_none(), B::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        match &self.body {
            Some(body) => body.size_hint(),
            // An exact zero would let a cut pass for a clean end.
            None if self.watch.is_some() => SizeHint::new(),
            None => SizeHint::with_exact(0),
        }
    }
}

impl<B, W> fmt::Debug for Covered<B, W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Covered").field("watched", &self.watch.is_some()).finish_non_exhaustive()
    }
}
