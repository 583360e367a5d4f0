//! One live timer for a whole stack.
//!
//! Registering a timer is the dearest thing a healthy call does. A layer skips its own when the
//! future that it has just polled is certain to wake it in time: that future holds a registered
//! timer, no later than ours, for the same waker, inside our own pinned memory. From there the
//! timer cannot be moved away, and dropping it withdraws the claim.

use std::cell::Cell;
use std::ops::Range;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use pin_project::{pin_project, pinned_drop};
use tokio::task::coop::unconstrained;
use tokio::time::{Sleep, sleep_until};

use super::clock::Tick;

thread_local! {
    static ARMED: Cell<Armed> = const { Cell::new(Armed::NONE) };
}

/// The timer that was last left pending on this thread.
#[derive(Clone, Copy)]
struct Armed {
    address: usize,
    waker: (usize, usize),
    at: Tick,
}

impl Armed {
    const NONE: Self = Self { address: 0, waker: (0, 0), at: Tick::NEVER };
}

#[inline]
fn waker_identity(cx: &Context<'_>) -> (usize, usize) {
    (cx.waker().data().addr(), std::ptr::from_ref(cx.waker().vtable()).addr())
}

/// The memory of a future that is about to be polled.
pub(crate) struct Watched(Range<usize>);

impl Watched {
    #[inline]
    pub(crate) fn new<F>(future: &F) -> Self {
        ARMED.set(Armed::NONE);
        let start = std::ptr::from_ref(future).addr();
        Self(start..start + size_of::<F>())
    }

    /// Whether the poll since [`new`](Self::new) left a timer that wakes `cx` by `at`.
    #[inline]
    pub(crate) fn wakes_by(&self, at: Tick, cx: &Context<'_>) -> bool {
        let armed = ARMED.get();
        armed.at <= at && self.0.contains(&armed.address) && armed.waker == waker_identity(cx)
    }
}

/// A timer that is made on first use.
#[pin_project(PinnedDrop)]
#[derive(Debug, Default)]
pub(crate) struct Timer {
    #[pin]
    sleep: Option<Sleep>,
}

impl Timer {
    /// Waits for `at`, which must not change until [`clear`](Self::clear).
    #[inline(always)]
    pub(crate) fn poll_until(self: Pin<&mut Self>, at: Tick, cx: &mut Context<'_>) -> Poll<()> {
        if at == Tick::NEVER {
            return Poll::Pending;
        }
        let mut slot = self.project().sleep;
        let address = std::ptr::from_ref(&*slot).addr();
        if slot.is_none() {
            slot.set(Some(sleep_until(at.instant())));
        }
        let Some(sleep) = slot.as_pin_mut() else { return Poll::Pending };
        // Work that always spends the task's whole budget must not starve its own timeout.
        let poll = pin!(unconstrained(sleep)).poll(cx);
        let pending = Armed { address, waker: waker_identity(cx), at };
        ARMED.set(if poll.is_pending() { pending } else { Armed::NONE });
        poll
    }

    #[inline]
    pub(crate) fn clear(self: Pin<&mut Self>) {
        let mut slot = self.project().sleep;
        if slot.is_some() {
            ARMED.set(Armed::NONE);
            slot.set(None);
        }
    }
}

#[pinned_drop]
impl PinnedDrop for Timer {
    #[inline]
    fn drop(self: Pin<&mut Self>) {
        self.clear();
    }
}
