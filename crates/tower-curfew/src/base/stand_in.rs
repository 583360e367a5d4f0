//! What a fallback and a stale response share: when one is needed, and time kept back for it.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project::pin_project;

use super::BoxError;
use super::branch::Branch;
use super::classify::{Class, Verdict};
use super::clock::{Now, Span, Tick};
use super::context::CallContext;
use super::deadline::Deadline;
use super::error::{Error, ErrorKind};
use super::frame::flag;
use super::label::Label;
use super::request::Request;
use super::signal::Reason;
use super::timer::{Timer, Watched};

/// Whether `error` leaves the caller wanting an answer. A stand-in must not hide a mistake in the
/// stack, and is of no use to a caller that cancelled.
pub(crate) fn is_called_for(error: &Error) -> bool {
    use ErrorKind::{Cancelled, InvalidSetting, MissingDeadline};
    !matches!(error.root_kind(), Cancelled | InvalidSetting | MissingDeadline)
        && Verdict::of_error(error).class != Class::Success
}

/// How much of a call's time is kept for its stand-in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reserve {
    /// A tenth of the time left, and at most 100 ms.
    Share,
    Fixed(Span),
}

impl Reserve {
    /// When the dependency must have answered.
    #[inline]
    pub(crate) fn cutoff(self, deadline: Tick, now: &mut Now) -> Tick {
        deadline.minus(match self {
            _ if deadline == Tick::NEVER => Span::ZERO,
            Self::Share => Span((deadline.since(now.get()).0 / 10).min(100 * Span::MILLISECOND.0)),
            Self::Fixed(reserve) => reserve,
        })
    }
}

/// The call to the dependency, which ends by its cutoff.
#[pin_project]
pub(crate) struct Primary<F> {
    #[pin]
    branch: Branch<F>,
    #[pin]
    timer: Timer,
}

impl<F> Primary<F> {
    #[inline]
    pub(crate) fn start<R: Request>(
        call: &mut CallContext,
        cutoff: Tick,
        now: Now,
        mut request: R,
        send: impl FnOnce(R) -> F,
    ) -> Self {
        // The rest stays, so that a breaker inside still knows the limit for a local one.
        let deadline = call.frame.deadline().map(|whole| Deadline { at: cutoff, ..whole });
        if let Some(deadline) = deadline {
            request.carry_deadline(deadline);
        }
        let shorten = |context: &mut CallContext| {
            deadline.map(|deadline| context.shorten(deadline));
        };
        Self {
            branch: Branch::start(call, now, shorten, || send(request)),
            timer: Timer::default(),
        }
    }

    #[inline]
    pub(crate) fn poll<Res, E>(
        self: Pin<&mut Self>,
        call: &mut CallContext,
        label: &Label,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Res, Error>>
    where
        F: Future<Output = Result<Res, E>>,
        E: Into<BoxError>,
    {
        let mut this = self.project();
        let watched = Watched::new(&*this.branch);
        if let Poll::Ready(result) = call.enter(|| this.branch.as_mut().poll(cx)) {
            return Poll::Ready(result);
        }
        let frame = this.branch.context.frame;
        // Under a cooperative owner the signal fires by itself, and the work is waited for.
        if frame.has(flag::COOPERATIVE) || watched.wakes_by(frame.at, cx) {
            return Poll::Pending;
        }
        ready!(this.timer.poll_until(frame.at, cx));
        call.enter(|| this.branch.as_mut().stop(Reason::DeadlineExceeded));
        let dropped = this.branch.context.frame;
        call.frame.set(flag::DROPPED_WRITE, dropped.has(flag::DROPPED_WRITE));
        call.frame.set_attempt(dropped.attempt());
        Poll::Ready(Err(Error::deadline_exceeded(frame.at, label)))
    }
}
