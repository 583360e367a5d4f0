//! What every layer keeps for one call: its deadline, its signal, and how its request relates
//! to the one that the layer outside is handling.

use std::mem::ManuallyDrop;
use std::task::{Context, Poll};

use super::BoxError;
use super::clock::{Now, Tick};
use super::deadline::Deadline;
use super::error::{Delivery, Error, Origin};
use super::frame::{self, Frame, flag};
use super::grpc;
use super::label::Label;
use super::marks::{Attempt, OperationKey, Seen};
use super::recording::Recording;
use super::request::{Repeat, Request};
use super::signal::{Fired, Reason, Signal};
use super::trace::{CallSpan, Cause, SpanKind};

/// Dropping a context before [`settle`](Self::settle) tells the work that its caller left, so
/// futures declare it before the inner future.
#[derive(Debug)]
pub(crate) struct CallContext {
    pub(crate) frame: Frame,
    extras: Option<Box<Extras>>,
}

/// What most calls do without. Apart, so that a stack's future is small and quick to move.
#[derive(Debug, Default)]
struct Extras {
    signal: Option<Signal>,
    key: Option<OperationKey>,
    span: CallSpan,
    upload: Option<Recording>,
}

impl Extras {
    fn with(signal: Signal) -> Box<Self> {
        Box::new(Self { signal: Some(signal), ..Self::default() })
    }
}

impl CallContext {
    /// Reads the current scope and the request. Layers do this once, in `call`.
    #[inline(always)]
    pub(crate) fn open<R: Request>(request: &mut R) -> (Self, Now) {
        let outer = Frame::current();
        Frame::note(|outer| outer.set(flag::HANDING_OFF | flag::GAVE_UP, false));
        let mut context = Self::under(outer);
        let carried = request.carried();
        let handed = outer.has(flag::HANDING_OFF);
        if let Some(deadline) = carried.deadline {
            context.frame.shorten(deadline);
        }
        context.set_key(carried.key.cloned());
        context.frame.set(flag::LONG_STREAM, carried.is_long_stream);
        if let Some(signal) = carried.signal {
            context.follow(signal);
        }
        if handed && (carried.seen || !R::IS_HTTP) {
            context.frame.take_request_of(outer);
            return (context, frame::shared_clock());
        }
        let seen = carried.seen;
        context.meet(request, seen, handed);
        (context, Now::UNREAD)
    }

    /// A context for work that is no request, inheriting from `outer`.
    #[inline(always)]
    pub(crate) fn under(outer: Frame) -> Self {
        let has_signal = outer.has(flag::HAS_SIGNAL);
        let extras = if has_signal { frame::nearest_signal().map(Extras::with) } else { None };
        Self { frame: outer.child(), extras }
    }

    /// A context that shows `signal` as its own but never fires it.
    pub(crate) fn sharing(deadline: Option<Deadline>, signal: Signal) -> Self {
        let mut frame = Frame::OUTSIDE.child();
        frame.set(flag::HAS_SIGNAL | flag::OWNS_SIGNAL | flag::SETTLED, true);
        if let Some(deadline) = deadline {
            frame.shorten(deadline);
        }
        Self { frame, extras: Some(Extras::with(signal)) }
    }

    fn extras_mut(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }

    #[inline]
    pub(crate) fn key(&self) -> Option<&OperationKey> {
        self.extras.as_ref()?.key.as_ref()
    }

    #[inline]
    pub(crate) fn set_key(&mut self, key: Option<OperationKey>) {
        if key.is_some() {
            self.extras_mut().key = key;
        }
    }

    /// Keeps hold of a streamed request body, for [`awaits_upload`](Self::awaits_upload).
    #[inline]
    pub(crate) fn watch_upload<R: Request>(&mut self, request: &R) {
        if let Some(recording) = request.extension::<Recording>() {
            self.extras_mut().upload = Some(recording.clone());
        }
    }

    /// A body goes on being recorded for as long as anybody holds it.
    #[inline]
    pub(crate) fn forget_upload(&mut self) {
        if let Some(extras) = &mut self.extras {
            extras.upload = None;
        }
    }

    /// Whether the transport is waiting for more of the request body.
    pub(crate) fn awaits_upload(&self) -> bool {
        let upload = self.extras.as_ref().and_then(|extras| extras.upload.as_ref());
        upload.is_some_and(|recording| recording.0.is_starved())
    }

    /// This call's signal or its nearest ancestor's.
    #[inline]
    fn nearest_signal(&self) -> Option<&Signal> {
        self.extras.as_ref()?.signal.as_ref()
    }

    /// Tells this call's span, if it has one, how the call failed.
    pub(crate) fn record_failure(&self, cause: Option<Cause>) {
        if let Some(extras) = &self.extras {
            extras.span.record_failure(cause);
        }
    }

    /// Learns about a request that did not come straight from another of our layers.
    #[inline(always)]
    fn meet<R: Request>(&mut self, request: &mut R, seen: bool, handed: bool) {
        let is_grpc = request.headers().is_some_and(grpc::is_grpc);
        self.frame.set(flag::GRPC, is_grpc);
        self.frame.set(flag::WRITE, matches!(request.repeat(), Repeat::Never | Repeat::WithKey));
        if seen {
            self.frame.set_attempt(request.extensions().map_or(1, |all| Attempt::of(all).number()));
            // Outside any scope it crossed a `Buffer`. Inside one, a handler may be forwarding it
            // after doing something else.
            self.frame.set(flag::UNSURE, self.frame.has(flag::NESTED));
            return;
        }
        self.frame.set(if handed || !R::IS_HTTP { flag::UNSURE } else { flag::FIRST }, true);
        if let Some(extensions) = request.extensions_mut() {
            extensions.insert(Seen);
        }
    }

    /// [`open`](Self::open) for the calling side, where a `grpc-timeout` that the caller set is
    /// the total, and the deadline of a long stream is fixed before any layer adds its limit.
    #[inline(always)]
    pub(crate) fn open_outbound<R: Request>(request: &mut R) -> (Self, Now) {
        let (mut context, mut now) = Self::open(request);
        if R::IS_HTTP && context.frame.has(flag::FIRST | flag::UNSURE) {
            grpc::take_caller_limits(request, &mut context.frame, &mut now);
        }
        (context, now)
    }

    /// Makes this call's signal fire with `signal`, which the caller passed.
    #[cold]
    fn follow(&mut self, signal: &Signal) {
        match self.nearest_signal() {
            None => {
                self.extras_mut().signal = Some(signal.clone());
                self.frame.set(flag::HAS_SIGNAL, true);
            }
            Some(inherited) if inherited.descends_from(signal) => {}
            Some(_) => self.signal().link(signal.clone()),
        }
    }

    /// Moves the deadline earlier, and says whether it moved.
    #[inline]
    pub(crate) fn shorten(&mut self, deadline: Deadline) -> bool {
        let moved = self.frame.shorten(deadline);
        if moved && let Some(signal) = self.own_signal() {
            signal.expire_at(deadline.at);
        }
        moved
    }

    #[inline]
    pub(crate) fn deadline(&self) -> Tick {
        self.frame.at
    }

    #[inline]
    pub(crate) fn is_grpc(&self) -> bool {
        self.frame.has(flag::GRPC)
    }

    #[inline]
    pub(crate) fn is_long_stream(&self) -> bool {
        self.frame.has(flag::LONG_STREAM)
    }

    /// Why the call must not start, if it must not.
    #[inline(always)]
    pub(crate) fn refusal(&self, label: &Label, now: &mut Now) -> Option<Error> {
        let is_expired = self.frame.at != Tick::NEVER && self.frame.at <= now.get();
        let is_clear = !is_expired && self.extras.is_none() && label.invalid().is_none();
        if is_clear { None } else { self.find_refusal(label, is_expired) }
    }

    #[cold]
    fn find_refusal(&self, label: &Label, is_expired: bool) -> Option<Error> {
        if let Some(invalid) = label.invalid() {
            return Some(Error::invalid_setting(invalid.clone(), label));
        }
        if let Some(reason) = self.cancelled() {
            return Some(Error::cancelled(&reason, label).with_delivery(Delivery::NotSent));
        }
        is_expired.then(|| {
            Error::deadline_exceeded(self.frame.at, label).with_delivery(Delivery::NotSent)
        })
    }

    /// Puts the rest of this call's work in a tracing span, if a subscriber wants one.
    #[inline]
    pub(crate) fn open_span(&mut self, kind: SpanKind, label: &Label) {
        if kind.may_be_wanted() {
            self.set_span(CallSpan::open(kind, label, self));
        }
    }

    #[cold]
    fn set_span(&mut self, span: CallSpan) {
        if span.is_open() {
            self.extras_mut().span = span;
            self.frame.set(flag::HAS_SPAN, true);
        }
    }

    /// Runs `work` with this call current.
    #[inline(always)]
    pub(crate) fn enter<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let outer = Frame::current();
        self.frame.install();
        let outer_signal = if self.has_extras(outer) { self.put_extras_in(outer) } else { None };
        let _leave =
            Entered { context: self, outer, outer_signal: ManuallyDrop::new(outer_signal) };
        work()
    }

    /// Whether entering this call from `outer` involves a signal or a span.
    #[inline(always)]
    fn has_extras(&self, outer: Frame) -> bool {
        self.frame.has(flag::HAS_SIGNAL | flag::HAS_SPAN) | outer.has(flag::HAS_SIGNAL)
    }

    /// Gives the outer call's signal.
    #[cold]
    fn put_extras_in(&mut self, outer: Frame) -> Option<Signal> {
        self.extras.iter().for_each(|extras| extras.span.enter());
        let any_signal = self.frame.has(flag::HAS_SIGNAL) || outer.has(flag::HAS_SIGNAL);
        let signal = self.extras.as_mut().and_then(|extras| extras.signal.take());
        if any_signal { frame::swap_signal(signal) } else { None }
    }

    #[cold]
    fn take_extras_out(&mut self, outer: Frame, outer_signal: Option<Signal>) {
        self.extras.iter().for_each(|extras| extras.span.exit());
        if (self.frame.has(flag::HAS_SIGNAL) || outer.has(flag::HAS_SIGNAL))
            && let Some(signal) = frame::swap_signal(outer_signal)
        {
            self.extras_mut().signal = Some(signal);
        }
        // The parent of a new signal was out of reach until now. Asking for it makes that one new
        // in turn, so the whole chain is linked as the stack unwinds.
        if let Some(signal) = self.nearest_signal()
            && self.frame.has(flag::NEW_SIGNAL)
            && self.frame.has(flag::NESTED)
            && outer.has(flag::ACTIVE)
        {
            signal.link(Signal::current());
        }
        self.frame.set(flag::NEW_SIGNAL, false);
    }

    /// Runs the inner service's `call`, telling the next layer that the request is this one.
    #[inline(always)]
    pub(crate) fn hand_off<T>(&mut self, now: Now, call: impl FnOnce() -> T) -> T {
        frame::share_clock(now);
        self.frame.set(flag::HANDING_OFF, true);
        self.enter(call)
    }

    /// This call's own signal, made if need be.
    pub(crate) fn signal(&mut self) -> Signal {
        self.enter(Signal::current)
    }

    /// This call's own signal, if somebody has asked for it.
    #[inline]
    pub(crate) fn own_signal(&self) -> Option<&Signal> {
        self.nearest_signal().filter(|_| self.frame.has(flag::OWNS_SIGNAL))
    }

    /// Why the caller no longer wants this call, if something other than time says so.
    pub(crate) fn cancelled(&self) -> Option<Reason> {
        self.nearest_signal()?.reason().filter(|reason| !reason.is_timeout())
    }

    /// Resolves when the caller cancels. `waiting` holds the registration between polls.
    #[inline]
    pub(crate) fn poll_cancelled(
        &self,
        waiting: &mut Option<Fired>,
        cx: &mut Context<'_>,
    ) -> Poll<Reason> {
        let Some(signal) = self.nearest_signal() else { return Poll::Pending };
        match waiting.get_or_insert_with(|| signal.fired()).poll_reason(cx) {
            Poll::Ready(reason) if !reason.is_timeout() => Poll::Ready(reason),
            _ => Poll::Pending,
        }
    }

    /// Turns the inner service's error into ours.
    #[cold]
    pub(crate) fn adopt(&self, error: impl Into<BoxError>) -> Error {
        Error::from_inner(error.into()).heeding_notes(self.frame)
    }

    /// Ends the call normally: its signal will not fire for it any more.
    #[inline(always)]
    pub(crate) fn settle(&mut self) {
        if self.frame.has(flag::SETTLED) {
            return;
        }
        self.frame.set(flag::SETTLED, true);
        if let Some(signal) = self.own_signal() {
            signal.disarm();
        }
        self.pass_notes_up();
    }

    /// Tells the layer outside whether this call gave up.
    #[inline]
    pub(crate) fn pass_notes_up(&self) {
        // The outer note was cleared when this call opened, but a sibling may have set it since.
        Frame::note(|outer| outer.set(flag::GAVE_UP, self.frame.has(flag::GAVE_UP)));
    }

    /// Ends the call with `error`, made fit to leave this layer.
    #[cold]
    pub(crate) fn fail(&mut self, mut error: Error) -> Error {
        self.settle();
        let origin = if self.frame.has(flag::FIRST) {
            Origin::OtherRequest
        } else if self.frame.has(flag::UNSURE) {
            Origin::Unsure
        } else {
            Origin::SameRequest
        };
        self.record_failure(Some(Cause::Error(error.kind())));
        error.leave_layer(origin, self.frame);
        error
    }

    /// [`settle`](Self::settle) or [`fail`](Self::fail), as `result` says.
    #[inline]
    pub(crate) fn conclude<T>(&mut self, result: Result<T, Error>) -> Result<T, Error> {
        self.settle();
        result.map_err(|error| self.fail(error))
    }

    #[cold]
    fn abandon(&mut self) {
        if let Some(signal) = self.own_signal() {
            signal.fire(Reason::CallerLeft);
        }
        let sent_write = self.frame.has(flag::WRITE) && !self.frame.has(flag::UNSENT);
        Frame::note(|outer| {
            if self.frame.has(flag::DROPPED_WRITE) {
                outer.set(flag::DROPPED_WRITE, true);
            }
            if !self.frame.has(flag::FIRST | flag::UNSURE) {
                outer.set_attempt(outer.attempt().max(self.frame.attempt()));
            } else if sent_write {
                outer.set(flag::DROPPED_WRITE, true);
            }
        });
    }
}

impl Drop for CallContext {
    #[inline]
    fn drop(&mut self) {
        if !self.frame.has(flag::SETTLED) {
            self.abandon();
        }
    }
}

/// Puts the outer call back, also when the work panics.
struct Entered<'a> {
    context: &'a mut CallContext,
    outer: Frame,
    /// `drop` takes it whenever it is `Some`. With no destructor of its own, `drop` is inlined.
    outer_signal: ManuallyDrop<Option<Signal>>,
}

impl Drop for Entered<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.context.frame.read_notes();
        self.context.frame.set(flag::HANDING_OFF, false);
        self.outer.install();
        if self.context.has_extras(self.outer) {
            self.context.take_extras_out(self.outer, self.outer_signal.take());
        }
    }
}

/// Gives back whatever `service` reserved in `poll_ready`, for a call that will not reach it.
#[cold]
pub(crate) fn release<S: Clone>(service: &mut S) {
    *service = service.clone();
}
