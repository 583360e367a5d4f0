//! The signal that stops work which dropping a future cannot reach.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::sync::futures::OwnedNotified;
use tokio::time::{Sleep, sleep_until};

use super::clock::{Span, Tick};
use super::frame::{self, Frame, flag};
use super::label::{Label, Reporter};
use super::marks::OperationKey;

/// Tells spawned, blocking or remote work to stop, and why.
///
/// Every call has one, made when somebody first asks for it. It fires when the call's deadline
/// passes, when the call is dropped, or with its parent; never because the call completed.
/// Clones are the same signal. A caller can put one of its own in a request's extensions.
///
/// ```
/// use tower_curfew::{Reason, Signal};
///
/// let parent = Signal::new();
/// let child = parent.child();
/// parent.cancel();
/// assert!(matches!(child.reason(), Some(Reason::Cancelled)));
/// ```
#[derive(Clone)]
pub struct Signal(Arc<Node>);

/// Why a [`Signal`] fired.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Reason {
    /// A layer's limit passed.
    Timeout(TimeoutInfo),
    /// A deadline passed that no layer within reach had set.
    DeadlineExceeded,
    /// The call was dropped, as when a client disconnects.
    CallerLeft,
    /// Somebody called [`Signal::cancel`].
    Cancelled,
    /// Another attempt answered first.
    HedgeLost,
}

impl Reason {
    /// Whether time ran out.
    pub fn is_timeout(&self) -> bool {
        matches!(self, Self::Timeout(_) | Self::DeadlineExceeded)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Timeout(info) => write!(f, "timed out after {:?} ({})", info.limit(), info.label),
            Self::DeadlineExceeded => f.write_str("the deadline passed"),
            Self::CallerLeft => f.write_str("the caller left"),
            Self::Cancelled => f.write_str("the caller cancelled"),
            Self::HedgeLost => f.write_str("another attempt answered first"),
        }
    }
}

/// Which limit passed, and on which call.
#[derive(Clone, Debug)]
pub struct TimeoutInfo {
    pub(crate) label: Label,
    pub(crate) limit: Span,
    pub(crate) key: Option<OperationKey>,
}

impl TimeoutInfo {
    /// The limit that passed.
    pub fn limit(&self) -> Duration {
        self.limit.duration()
    }

    /// The name of the layer that set it.
    pub fn layer(&self) -> &str {
        self.label.layer()
    }

    /// The name of that layer's stack.
    pub fn stack(&self) -> Option<&str> {
        self.label.stack()
    }

    /// The request's operation key.
    pub fn operation_key(&self) -> Option<&OperationKey> {
        self.key.as_ref()
    }
}

// Children point at parents and nothing points down, so a long-lived parent never grows.
struct Node {
    state: Mutex<State>,
    changed: Arc<Notify>,
}

struct State {
    fired: Option<(Reason, Tick)>,
    /// The signal reads the clock itself, so it fires even if nobody polls the call.
    expires: Tick,
    owner: Option<TimeoutInfo>,
    /// The nearest layer that reports work which outlives this signal.
    reporter: Option<Reporter>,
    parents: Vec<Signal>,
}

impl Signal {
    /// A signal that fires only when [cancelled](Self::cancel).
    pub fn new() -> Self {
        Self::expiring(Tick::NEVER, None)
    }

    /// The signal of the call being polled. Outside any call, a new one.
    pub fn current() -> Self {
        let current = Frame::current();
        let nearest = if current.has(flag::HAS_SIGNAL) { frame::nearest_signal() } else { None };
        match nearest {
            Some(own) if current.has(flag::OWNS_SIGNAL) => own,
            _ if !current.has(flag::ACTIVE) => Self::new(),
            ancestor => {
                let own = Self::expiring(current.at, ancestor);
                frame::swap_signal(Some(own.clone()));
                Frame::note(|frame| {
                    frame.set(flag::HAS_SIGNAL | flag::OWNS_SIGNAL | flag::NEW_SIGNAL, true);
                });
                own
            }
        }
    }

    /// A signal that fires with this one, and can be cancelled without it.
    #[must_use]
    pub fn child(&self) -> Self {
        Self::expiring(Tick::NEVER, Some(self.clone()))
    }

    /// Fires the signal, unless it has fired already.
    pub fn cancel(&self) {
        self.fire(Reason::Cancelled);
    }

    /// Whether the signal has fired. Works from blocking code.
    pub fn is_fired(&self) -> bool {
        self.firing().is_some()
    }

    /// Why the signal fired, if it has. The first cause stays.
    pub fn reason(&self) -> Option<Reason> {
        self.firing().map(|(reason, _)| reason)
    }

    /// Waits until the signal fires.
    pub fn fired(&self) -> Fired {
        Fired { signal: self.clone(), waiting: None }
    }

    fn expiring(expires: Tick, parent: Option<Self>) -> Self {
        let parents = parent.into_iter().collect();
        let state = State { fired: None, expires, owner: None, reporter: None, parents };
        Self(Arc::new(Node { state: Mutex::new(state), changed: Arc::default() }))
    }

    // Locks are always taken from child to parent, so they cannot deadlock.
    fn state(&self) -> std::sync::MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Why and when the signal fired.
    pub(crate) fn firing(&self) -> Option<(Reason, Tick)> {
        Self::settle_cause(&mut self.state())
    }

    fn settle_cause(state: &mut State) -> Option<(Reason, Tick)> {
        if state.fired.is_none() {
            // Read before the parents, so that one which shares the deadline has expired too.
            let expired = state.expires != Tick::NEVER && state.expires <= Tick::now();
            let inherited = state.parents.iter().filter_map(Self::firing).min_by_key(|(_, at)| *at);
            state.fired = match inherited {
                Some((_, at)) if at <= state.expires => inherited,
                _ if expired => {
                    let own = state.owner.clone().map_or(Reason::DeadlineExceeded, Reason::Timeout);
                    Some((own, state.expires))
                }
                _ => inherited,
            };
        }
        state.fired.clone()
    }

    pub(crate) fn fire(&self, reason: Reason) {
        let mut state = self.state();
        if Self::settle_cause(&mut state).is_none() {
            state.fired = Some((reason, Tick::now()));
        }
        drop(state);
        self.0.changed.notify_waiters();
    }

    /// Whether anybody has seen this signal fire for lack of time.
    pub(crate) fn was_seen_expired(&self) -> bool {
        self.state().fired.as_ref().is_some_and(|(reason, _)| reason.is_timeout())
    }

    /// Stops the clock from firing this signal, unless it is too late for that.
    pub(crate) fn disarm(&self) {
        let mut state = self.state();
        if state.expires < Tick::now() {
            Self::settle_cause(&mut state);
        }
        state.expires = Tick::NEVER;
    }

    pub(crate) fn expire_at(&self, at: Tick) {
        self.state().expires = at;
        self.0.changed.notify_waiters();
    }

    /// Names the layer whose call this is, and its limit if it set the deadline.
    pub(crate) fn name(&self, reporter: Reporter, owner: Option<TimeoutInfo>) {
        let mut state = self.state();
        state.reporter = Some(reporter);
        state.owner = owner;
    }

    pub(crate) fn reporter(&self) -> Option<Reporter> {
        let state = self.state();
        let own = state.reporter.clone();
        own.or_else(|| state.parents.iter().find_map(Self::reporter))
    }

    pub(crate) fn link(&self, parent: Self) {
        let mut state = self.state();
        state.parents.retain(|known| !parent.descends_from(known));
        state.parents.push(parent);
        drop(state);
        self.0.changed.notify_waiters();
    }

    pub(crate) fn descends_from(&self, ancestor: &Self) -> bool {
        Arc::ptr_eq(&self.0, &ancestor.0)
            || self.state().parents.iter().any(|parent| parent.descends_from(ancestor))
    }

    /// Listens for changes to this signal and its ancestors; returns their earliest expiry.
    fn listen(&self, changes: &mut Vec<Pin<Box<OwnedNotified>>>) -> Tick {
        changes.push(Box::pin(Arc::clone(&self.0.changed).notified_owned()));
        let state = self.state();
        state.parents.iter().map(|parent| parent.listen(changes)).fold(state.expires, Tick::min)
    }
}

impl Default for Signal {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Not `reason()`: printing must not count as the work having seen the signal.
        f.debug_struct("Signal").field("fired", &self.state().fired).finish_non_exhaustive()
    }
}

/// The future of [`Signal::fired`].
#[derive(Debug)]
#[must_use = "futures do nothing unless polled"]
pub struct Fired {
    signal: Signal,
    waiting: Option<Box<Waiting>>,
}

#[derive(Debug)]
struct Waiting {
    changes: Vec<Pin<Box<OwnedNotified>>>,
    expiry: Option<Pin<Box<Sleep>>>,
}

impl Fired {
    /// Like `poll`, and may be called again after it is ready.
    pub(crate) fn poll_reason(&mut self, cx: &mut Context<'_>) -> Poll<Reason> {
        loop {
            if let Some(waiting) = &mut self.waiting {
                let changed = waiting.changes.iter_mut().any(|c| c.as_mut().poll(cx).is_ready());
                let expired =
                    waiting.expiry.as_mut().is_some_and(|e| e.as_mut().poll(cx).is_ready());
                if !changed && !expired {
                    return Poll::Pending;
                }
            }
            // Listen before looking, so that a firing in between is not missed.
            let mut changes = Vec::new();
            let expires = self.signal.listen(&mut changes);
            if let Some(reason) = self.signal.reason() {
                self.waiting = None;
                return Poll::Ready(reason);
            }
            let expiry = (expires != Tick::NEVER).then(|| Box::pin(sleep_until(expires.instant())));
            self.waiting = Some(Box::new(Waiting { changes, expiry }));
        }
    }
}

impl Future for Fired {
    type Output = Reason;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Reason> {
        self.get_mut().poll_reason(cx)
    }
}
