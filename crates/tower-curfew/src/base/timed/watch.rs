//! The limit of one call, from `call` to the end of its response.

use std::fmt;
use std::pin::Pin;
use std::sync::{Mutex, PoisonError};
use std::task::{Context, Poll, ready};

use super::{HookFuture, Mode, SharedSettings};
use crate::base::body::{BodyEnd, Watch};
use crate::base::clock::{Span, Tick};
use crate::base::context::CallContext;
use crate::base::deadline::{Deadline, HalfLimit};
use crate::base::error::{Delivery, Error};
use crate::base::event::{Ending, EventKind};
use crate::base::frame::flag;
use crate::base::label::{Label, Reporter};
use crate::base::marks::StreamDeadline;
use crate::base::request::Request;
use crate::base::signal::{Signal, TimeoutInfo};
use crate::base::timer::Timer;
use crate::base::trace::SpanKind;

pub struct TimeWatch {
    pub(crate) context: CallContext,
    settings: SharedSettings,
    started: Tick,
    limit: Span,
    rare: Option<Box<Rare>>,
    /// This layer's limit set the deadline.
    owns_deadline: bool,
    signal_is_named: bool,
    /// `Finished` has been reported, or must not be.
    reported: bool,
}

/// What only a call that is ending badly, whose body stalls, or that is a long stream, needs.
#[derive(Default)]
struct Rare {
    error: Option<Error>,
    // In a mutex only so that bodies stay `Sync`.
    hook: Option<Mutex<HookFuture>>,
    body_timer: Option<Pin<Box<Timer>>>,
    /// The caller's deadline for a long gRPC stream.
    stream_deadline: Option<Tick>,
}

impl TimeWatch {
    /// Applies `limit`, counted from `now`, to the call and its request.
    #[inline(always)]
    pub(crate) fn start<R: Request>(
        settings: SharedSettings,
        mut context: CallContext,
        now: Tick,
        limit: Span,
        request: &mut R,
    ) -> Self {
        let chosen = settings.get();
        let owns_deadline = context.shorten(Deadline {
            at: now.plus(limit),
            half_limit: if chosen.is_local { HalfLimit::of(limit) } else { HalfLimit::NONE },
            cooperative: chosen.mode.cooperative,
        });
        // Cooperative work needs the signal in any case, and this way its reason is named early.
        let wants_signal = chosen.mode.cooperative || chosen.signal_extension;
        if chosen.mode.cooperative {
            context.frame.set(flag::COOPERATIVE, true);
        }
        if let Some(deadline) = context.frame.deadline() {
            request.carry_deadline(deadline);
        }
        context.open_span(SpanKind::Call, &chosen.label);
        let mut watch = Self {
            context,
            settings,
            started: now,
            limit,
            rare: None,
            owns_deadline,
            signal_is_named: false,
            reported: false,
        };
        if wants_signal {
            watch.make_signal(request);
        }
        if watch.context.is_long_stream() && watch.context.is_grpc() {
            let callers = request.extension().map(|&StreamDeadline(at)| at);
            watch.rare.get_or_insert_default().stream_deadline =
                callers.filter(|&at| at != Tick::NEVER);
        }
        watch
    }

    #[cold]
    fn make_signal<R: Request>(&mut self, request: &mut R) {
        let signal = self.context.signal();
        self.name_signal();
        if self.settings.get().signal_extension
            && let Some(extensions) = request.extensions_mut()
        {
            extensions.insert(signal);
        }
    }

    #[inline]
    pub(crate) fn label(&self) -> &Label {
        &self.settings.get().label
    }

    #[inline]
    pub(super) fn mode(&self) -> Mode {
        self.settings.get().mode
    }

    /// Whether a cooperative layer outside owns the deadline. Then the signal fires by itself,
    /// and this layer acts only on its own limit.
    #[inline]
    fn defers_to_owner(&self) -> bool {
        !self.owns_deadline && self.context.frame.has(flag::COOPERATIVE) && !self.mode().cooperative
    }

    /// When this layer acts.
    #[inline(always)]
    pub(super) fn cut_at(&self) -> Tick {
        if self.defers_to_owner() { self.started.plus(self.limit) } else { self.context.deadline() }
    }

    /// Replaces the limit of a call that has its response head by one for the whole stream.
    pub(crate) fn extend_to(&mut self, limit: Span) {
        self.limit = limit;
        self.context.frame.at = self.started.plus(limit);
        self.owns_deadline = true;
        self.signal_is_named = false;
        if let Some(signal) = self.context.own_signal() {
            signal.expire_at(self.context.deadline());
        }
        self.name_signal();
    }

    /// Once a long gRPC stream has its head, leaves it with its caller's deadline alone. The
    /// protocol makes that one cover any stream, and a plain tonic server does not enforce it.
    #[inline(always)]
    pub(crate) fn keep_stream_deadline(&mut self) {
        if let Some(at) = self.rare.as_ref().and_then(|rare| rare.stream_deadline) {
            self.context.frame.set(flag::LONG_STREAM, false);
            self.extend_to(at.since(self.started));
            self.owns_deadline = false;
        }
    }

    fn info(&self) -> TimeoutInfo {
        TimeoutInfo {
            label: self.label().clone(),
            limit: self.limit,
            key: self.context.key().cloned(),
        }
    }

    /// Gives a signal that the work has just asked for this layer's name and limit.
    #[inline(always)]
    pub(super) fn name_signal(&mut self) {
        if !self.signal_is_named
            && let Some(signal) = self.context.own_signal()
        {
            self.give_name_to(signal);
            self.signal_is_named = true;
        }
    }

    #[cold]
    fn give_name_to(&self, signal: &Signal) {
        let reporter = Reporter::of(self.label(), &self.context);
        signal.name(reporter, self.owns_deadline.then(|| self.info()));
    }

    /// Whether the work has seen its signal say that this layer's time is up.
    #[inline(always)]
    pub(super) fn work_saw_expiry(&self) -> bool {
        self.context.own_signal().is_some_and(|signal| signal.was_seen_expired())
            && self.cut_at() <= Tick::now()
    }

    /// Makes the signal's reason final, before dropping the work could give it another.
    pub(super) fn fire_signal(&self) {
        if let Some(signal) = self.context.own_signal() {
            signal.firing();
        }
    }

    #[inline(always)]
    pub(super) fn report(&mut self, ending: Ending) {
        if !std::mem::replace(&mut self.reported, true) && self.label().is_observed() {
            self.emit_finished(ending);
        }
    }

    #[inline(never)]
    fn emit_finished(&self, ending: Ending) {
        let elapsed = Tick::now().since(self.started).duration();
        self.emit(EventKind::Finished { elapsed, ending, limit: self.limit.limited() });
    }

    /// For a call that never started, and so has no latency.
    pub(super) fn skip_report(&mut self) {
        self.reported = true;
    }

    pub(super) fn emit(&self, kind: EventKind<'_>) {
        self.label().emit(Some(&self.context), kind);
    }

    /// Ends the call for lack of time. `inner` is the work's own error, if it gave one.
    #[cold]
    pub(super) fn expire(&mut self, inner: Option<Error>) {
        self.fire_signal();
        self.report(Ending::Cut);
        let unsent = self.context.frame.has(flag::UNSENT);
        let delivery = if unsent { Delivery::NotSent } else { Delivery::Unknown };
        if let Some(reason) = self.context.cancelled() {
            return self.fail(Error::cancelled(&reason, self.label()).with_delivery(delivery));
        }
        // Under a cooperative owner, a call is refused for the owner's deadline and cut for ours.
        let is_own = self.owns_deadline || (self.defers_to_owner() && self.cut_at() <= Tick::now());
        let at = if is_own { self.cut_at() } else { self.context.deadline() };
        let own_limit = is_own.then_some(self.limit);
        let known = inner
            .unwrap_or_else(|| Error::deadline_exceeded(at, self.label()).with_delivery(delivery));
        self.fail(known.into_expiry(at, own_limit, self.label()));
        if let Some(limit) = own_limit {
            self.emit(EventKind::TimedOut { limit: limit.duration() });
            let hook = self.settings.get().on_timeout.as_ref().map(|hook| (hook.0)(self.info()));
            self.rare.get_or_insert_default().hook = hook.map(Mutex::new);
        }
    }

    /// Ends the call with `error`, which [`poll_error`](Self::poll_error) then gives.
    pub(super) fn fail(&mut self, error: Error) {
        self.rare.get_or_insert_default().error = Some(error);
    }

    /// Awaits the hook, outside the expired scope, and then gives the error.
    #[cold]
    pub(super) fn poll_error(&mut self, cx: &mut Context<'_>) -> Poll<Error> {
        let Some(rare) = &mut self.rare else { return Poll::Pending };
        if let Some(hook) = &mut rare.hook {
            ready!(hook.get_mut().unwrap_or_else(PoisonError::into_inner).as_mut().poll(cx));
            rare.hook = None;
        }
        rare.error.take().map_or(Poll::Pending, |error| Poll::Ready(self.context.fail(error)))
    }
}

impl Watch for TimeWatch {
    const COUNTS_BYTES: bool = true;

    fn delivered(&mut self) {
        self.context.settle();
    }

    #[inline]
    fn end(&mut self, _: BodyEnd<'_>) {
        self.context.settle();
    }

    fn is_long_stream(&self) -> bool {
        self.context.is_long_stream()
    }

    #[inline(always)]
    fn around<T>(&mut self, poll: impl FnOnce() -> T) -> T {
        let output = self.context.enter(poll);
        self.name_signal();
        output
    }

    fn must_cut(&mut self, stalled: bool, cx: &mut Context<'_>) -> bool {
        let at = self.cut_at();
        // A frame that is ready exactly at the deadline wins, as a response does.
        let is_due = match stalled {
            _ if at == Tick::NEVER => false,
            false => at < Tick::now(),
            true => {
                let timer = self
                    .rare
                    .get_or_insert_default()
                    .body_timer
                    .get_or_insert_with(|| Box::pin(Timer::default()));
                timer.as_mut().poll_until(at, cx).is_ready()
            }
        };
        if is_due {
            self.expire(None);
        }
        is_due
    }

    fn poll_cut(&mut self, cx: &mut Context<'_>) -> Poll<(Error, bool)> {
        self.poll_error(cx).map(|error| (error, self.context.is_grpc()))
    }
}

impl Drop for TimeWatch {
    #[inline]
    fn drop(&mut self) {
        if !self.reported {
            let out_of_time = self.label().is_observed() && self.cut_at() <= Tick::now();
            self.report(if out_of_time { Ending::Cut } else { Ending::Dropped });
        }
    }
}

impl fmt::Debug for TimeWatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TimeWatch").field("limit", &self.limit.limited()).finish_non_exhaustive()
    }
}
