//! A call that waits for a token.
//!
//! Nothing is reserved for a waiter. Only the first in line watches the bucket, and it takes its
//! token at the moment it is sent, so one that leaves or is slow to wake cannot upset the rate.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use sync_wrapper::SyncWrapper;
use tokio::sync::OwnedMutexGuard;
use tower::Service;

use super::bucket::{Bucket, Rate};
use crate::base::BoxError;
use crate::base::clock::{Now, Span, Tick};
use crate::base::context::CallContext;
use crate::base::error::Error;
use crate::base::event::EventKind;
use crate::base::label::Label;
use crate::base::signal::Fired;
use crate::base::sync::{Mutex, MutexGuard, lock};
use crate::base::timer::Timer;

/// A bucket and the line in front of it.
#[derive(Debug)]
pub(super) struct Gate {
    bucket: Mutex<Bucket>,
    /// Held by the first in line. Tokio's mutex is fair.
    front: Arc<tokio::sync::Mutex<()>>,
}

impl Gate {
    pub(super) fn new(rate: Rate) -> Self {
        Self { bucket: Mutex::new(Bucket::new(rate)), front: Arc::default() }
    }

    #[inline]
    pub(super) fn bucket(&self) -> MutexGuard<'_, Bucket> {
        lock(&self.bucket)
    }
}

/// One of a bucket's `waiting`, which it gives back when dropped.
pub(super) struct Place {
    gate: Arc<Gate>,
    label: Label,
}

impl Place {
    /// Takes charge of a place that the bucket has already counted.
    pub(super) fn new(gate: Arc<Gate>, label: Label) -> Self {
        let place = Self { gate, label };
        place.announce(1);
        place
    }

    fn announce(&self, queued: i8) {
        self.label.emit(None, EventKind::Occupancy { in_flight_change: 0, queued_change: queued });
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.gate.bucket().waiting -= 1;
        self.announce(-1);
    }
}

enum Line {
    Behind(SyncWrapper<Pin<Box<dyn Future<Output = OwnedMutexGuard<()>> + Send>>>),
    First { _front: OwnedMutexGuard<()> },
}

pub(super) struct Waiter<S, Req> {
    /// Not ready, so that the wait holds nothing of the inner service's.
    pub(super) service: S,
    pub(super) request: Req,
    place: Place,
    line: Line,
    timer: Pin<Box<Timer>>,
    timer_at: Tick,
    cancellation: Option<Fired>,
}

impl<S, Req> Waiter<S, Req> {
    pub(super) fn new(place: Place, service: S, request: Req) -> Self {
        let line =
            Line::Behind(SyncWrapper::new(Box::pin(Arc::clone(&place.gate.front).lock_owned())));
        let (timer, timer_at) = (Box::pin(Timer::default()), Tick::NEVER);
        Self { service, request, place, line, timer, timer_at, cancellation: None }
    }
}

impl<S: Service<Req, Error: Into<BoxError>>, Req> Waiter<S, Req> {
    /// Resolves once the token is taken and the service is ready.
    pub(super) fn poll_turn(
        &mut self,
        call: &mut CallContext,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Now, Error>> {
        // Only for the wake-up; `refusal` sees the signal.
        let _ = call.poll_cancelled(&mut self.cancellation, cx);
        loop {
            let mut now = Now::UNREAD;
            if let Some(refusal) = call.refusal(&self.place.label, &mut now) {
                return Poll::Ready(Err(refusal));
            }
            let mut wake_at = call.deadline();
            if self.is_first(cx) {
                let wait = self.place.gate.bucket().wait(0, now.get());
                if wait != Span::ZERO {
                    wake_at = wake_at.min(now.get().plus(wait));
                } else if let Poll::Ready(readiness) = call.enter(|| self.service.poll_ready(cx)) {
                    readiness.map_err(Error::unready_for_call)?;
                    self.place.gate.bucket().take();
                    return Poll::Ready(Ok(now));
                }
            }
            if std::mem::replace(&mut self.timer_at, wake_at) != wake_at {
                self.timer.as_mut().clear();
            }
            ready!(self.timer.as_mut().poll_until(wake_at, cx));
            self.timer.as_mut().clear();
        }
    }

    fn is_first(&mut self, cx: &mut Context<'_>) -> bool {
        if let Line::Behind(turn) = &mut self.line {
            let Poll::Ready(_front) = turn.get_mut().as_mut().poll(cx) else { return false };
            self.line = Line::First { _front };
        }
        true
    }
}
