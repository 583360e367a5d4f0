use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http::{HeaderValue, Response};
use http_body::Body;
use pin_project::pin_project;
use tower::Service;

use super::layer::Settings;
use crate::base::answer::Answer;
use crate::base::body::{self, Coverage, Covered, HeadOnly};
use crate::base::classify::{self, Class, Verdict};
use crate::base::clock::{Span, Tick};
use crate::base::deferred::Deferred;
use crate::base::error::{Error, ErrorKind};
use crate::base::frame::{Frame, flag};
use crate::base::marks::GaveUp;
use crate::base::request::Head;
use crate::base::timed::{TimeWatch, Timed};
use crate::base::{BoxError, grpc, headers};

/// The handler's response body, or the empty body of the layer's own answer.
pub type DeadlineBody<B> = Covered<B, TimeWatch>;

/// The future of [`DeadlineService`](super::DeadlineService).
#[pin_project]
#[derive(Debug)]
#[must_use = "futures do nothing unless polled"]
pub struct DeadlineFuture<S, Req, F> {
    #[pin]
    pub(super) timed: Timed<Deferred<S, Req, F>>,
    pub(super) terms: Terms,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Terms {
    /// What the caller allowed.
    pub(super) allowed: Span,
    pub(super) settings: Settings,
}

impl<S, Req, F, B, E> Future for DeadlineFuture<S, Req, F>
where
    S: Service<Req, Future = F, Response = Response<B>, Error = E>,
    F: Future<Output = Result<Response<B>, E>>,
    E: Into<BoxError>,
    B: Body,
{
    type Output = Result<Response<DeadlineBody<B>>, Infallible>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let result = ready!(this.timed.as_mut().poll(cx));
        Poll::Ready(Ok(this.terms.respond(result, this.timed.watch())))
    }
}

impl Terms {
    #[inline]
    fn respond<B: Body>(
        self,
        result: Result<Response<B>, Error>,
        watch: &mut Option<TimeWatch>,
    ) -> Response<DeadlineBody<B>> {
        let frame = watch.as_ref().map_or(Frame::OUTSIDE, |w| w.context.frame);
        let is_grpc = frame.has(flag::GRPC);
        let mut gave_up = frame.has(flag::GAVE_UP);
        let mut response = match result {
            Ok(response) => match Verdict::of_head(Head::of(&response), is_grpc).class {
                Class::Success => return self.pass(response, is_grpc, watch),
                _ if is_caused_by_expiry(Head::of(&response), is_grpc, frame.at) => {
                    HeadOnly::cover((), watch);
                    Answer::to(ErrorKind::Timeout).into_response(is_grpc, Covered::default())
                }
                _ => {
                    gave_up |= response.extensions().get::<GaveUp>().is_some();
                    self.pass(response, is_grpc, watch)
                }
            },
            Err(error) => {
                gave_up |= error.gave_up();
                Answer::serving(&error).into_response(is_grpc, Covered::default())
            }
        };
        // A caller that sent no deadline may be outside the system, with reasons of its own.
        if gave_up && self.settings.marks_giving_up && self.allowed != Span::UNLIMITED {
            let (name, value) =
                if is_grpc { (grpc::PUSHBACK, "-1") } else { (headers::SHOULD_RETRY, "false") };
            // A header map that is full loses only the hint.
            let _ = response.headers_mut().try_insert(name, HeaderValue::from_static(value));
        }
        response
    }

    /// Lets the handler's response through, watching its body if a deadline covers that.
    #[inline]
    fn pass<B: Body>(
        self,
        response: Response<B>,
        is_grpc: bool,
        watch: &mut Option<TimeWatch>,
    ) -> Response<DeadlineBody<B>> {
        let is_covered =
            |watch: &TimeWatch| self.settings.covers_body && body::covers(watch, &response);
        match watch {
            Some(own) if is_covered(own) => {}
            // The protocol makes a caller's deadline cover even a long stream. Without one, the
            // watch still tells a spawned producer when the caller leaves.
            Some(own) if is_grpc && !response.body().is_end_stream() => {
                own.extend_to(self.allowed);
            }
            _ => HeadOnly::cover((), watch),
        }
        Covered::wrap(response, watch.take())
    }
}

/// Whether a failure should be reported as the timeout that it follows from. Headers carry whole
/// milliseconds, so the next hop's deadline passes up to one before ours.
fn is_caused_by_expiry(head: Head<'_>, is_grpc: bool, deadline: Tick) -> bool {
    let is_server_error = match grpc::status(head.headers) {
        Some(status) if is_grpc => status != grpc::code::RESOURCE_EXHAUSTED,
        _ => head.status.is_server_error(),
    };
    is_server_error
        && !classify::says_out_of_time(head)
        && deadline.since(Tick::now()) < Span::MILLISECOND
}
