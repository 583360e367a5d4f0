//! Racing the work against its deadline, up to the response head.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project::pin_project;

use super::TimeWatch;
use crate::base::body::Watch;
use crate::base::clock::{Now, Tick};
use crate::base::error::{Error, ErrorKind};
use crate::base::event::{Ending, EventKind};
use crate::base::timer::{Timer, Watched};
use crate::base::{BoxError, causes, context};

#[pin_project(project = Parts)]
#[derive(Debug)]
pub(crate) struct Timed<F> {
    /// Still here after a response, for the layer to end or to move into the body.
    watch: Option<TimeWatch>,
    /// `None` once the call has failed.
    #[pin]
    work: Option<F>,
    #[pin]
    timer: Timer,
    /// The deadline has passed and a cooperative layer is waiting for the work.
    settling: bool,
}

impl<F> Timed<F> {
    /// Makes the call, unless it must not start.
    #[inline(always)]
    pub(crate) fn begin<S: Clone>(
        mut watch: TimeWatch,
        mut now: Now,
        inner: &mut S,
        call: impl FnOnce(&mut S) -> F,
    ) -> Self {
        if let Some(refusal) = watch.context.refusal(watch.label(), &mut now) {
            context::release(inner);
            return Self::refused(watch, refusal);
        }
        if watch.label().is_observed() {
            watch.emit(EventKind::Started);
        }
        let work = watch.context.hand_off(now, || call(inner));
        watch.name_signal();
        Self { watch: Some(watch), work: Some(work), timer: Timer::default(), settling: false }
    }

    #[cold]
    #[inline(never)]
    fn refused(mut watch: TimeWatch, refusal: Error) -> Self {
        refuse(&mut watch, refusal);
        watch.name_signal();
        Self { watch: Some(watch), work: None, timer: Timer::default(), settling: false }
    }

    #[inline]
    pub(crate) fn watch(self: Pin<&mut Self>) -> &mut Option<TimeWatch> {
        self.project().watch
    }
}

#[cold]
fn refuse(watch: &mut TimeWatch, refusal: Error) {
    watch.skip_report();
    if refusal.kind() == ErrorKind::DeadlineExceeded {
        watch.expire(Some(refusal));
    } else {
        watch.fail(refusal);
    }
}

impl<F, Res, E> Future for Timed<F>
where
    F: Future<Output = Result<Res, E>>,
    E: Into<BoxError>,
{
    type Output = Result<Res, Error>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Parts { watch, mut work, mut timer, settling } = self.project();
        let Some(watch) = watch else { return Poll::Pending };
        if let Some(future) = work.as_mut().as_pin_mut() {
            let watched = Watched::new(&*future);
            // The work goes first, so a response wins a tie with the timer.
            match watch.around(|| future.poll(cx)) {
                Poll::Ready(Ok(response)) if !*settling && !is_late(watch) => {
                    watch.report(Ending::Answered);
                    watch.context.pass_notes_up();
                    return Poll::Ready(Ok(response));
                }
                Poll::Ready(result) => {
                    let result = result.map_err(|error| watch.context.adopt(error));
                    if let Some(response) = judge(watch, result, *settling) {
                        return Poll::Ready(Ok(response));
                    }
                    work.set(None);
                }
                Poll::Pending => {
                    if !*settling {
                        let at = watch.cut_at();
                        if watched.wakes_by(at, cx) {
                            return Poll::Pending;
                        }
                        ready!(timer.as_mut().poll_until(at, cx));
                        watch.fire_signal();
                        timer.as_mut().clear();
                        *settling = watch.mode().cooperative;
                    }
                    if *settling {
                        ready!(timer.poll_until(watch.cut_at().plus(watch.mode().grace), cx));
                        report_overrun(watch);
                    }
                    // Inside the scope, so that inner layers can leave word of how far they got.
                    watch.around(|| work.set(None));
                    watch.expire(None);
                }
            }
        }
        watch.poll_error(cx).map(Err)
    }
}

/// Whether a result that came before the timer was polled is too late all the same.
#[inline(always)]
fn is_late(watch: &TimeWatch) -> bool {
    // Past the deadline, a gRPC response may be the peer's own timer saying CANCELLED.
    let strict = watch.context.is_grpc() || watch.mode().cooperative;
    (strict && watch.cut_at() < Tick::now()) || watch.work_saw_expiry()
}

/// Decides on an error or a late response. Without a response, the watch holds the error.
#[cold]
fn judge<Res>(watch: &mut TimeWatch, result: Result<Res, Error>, settling: bool) -> Option<Res> {
    if settling {
        report_overrun(watch);
    }
    let caller_cancelled = watch.context.cancelled().is_some();
    match result {
        Ok(response) if caller_cancelled || watch.mode().keep_late_result => {
            watch.report(Ending::Answered);
            return Some(response);
        }
        Ok(_) => watch.expire(None),
        Err(error) if !caller_cancelled && (settling || is_expiry(watch, &error)) => {
            watch.expire(Some(error));
        }
        Err(error) => {
            watch.report(if error.is_timeout() { Ending::Cut } else { Ending::Failed });
            watch.fail(error);
        }
    }
    None
}

/// Whether `error` is this layer's deadline, as a layer or a transport inside saw it.
fn is_expiry(watch: &TimeWatch, error: &Error) -> bool {
    let at = watch.cut_at();
    let is_timer = || watch.context.is_grpc() || causes::is_timeout(error);
    error.is_for_deadline(at) || (at <= Tick::now() && is_timer()) || is_late(watch)
}

fn report_overrun(watch: &TimeWatch) {
    watch.emit(EventKind::Overran { duration: Tick::now().since(watch.cut_at()).duration() });
}
