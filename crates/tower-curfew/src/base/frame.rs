//! The thread's view of the call being polled. [`CallContext`](super::context::CallContext)
//! swaps it in and out; inner layers read it, and leave notes in it for the layer around them.

use std::cell::Cell;

use super::clock::{Now, Tick};
use super::deadline::{Deadline, HalfLimit};
use super::signal::Signal;

thread_local! {
    static FRAME: Cell<Frame> = const { Cell::new(Frame::OUTSIDE) };
    // Apart from the frame because it has a destructor, which makes every access dearer.
    static SIGNAL: Cell<Option<Signal>> = const { Cell::new(None) };
    // Valid only under `HANDING_OFF` or `CLOCK_READ`.
    static CLOCK: Cell<Now> = const { Cell::new(Now::UNREAD) };
}

/// The bits of [`Frame::flags`].
pub(crate) mod flag {
    /// Some call is being polled.
    pub(crate) const ACTIVE: u16 = 1;
    /// The deadline's owner waits for the work to settle.
    pub(crate) const COOPERATIVE: u16 = 1 << 1;
    /// The request is a gRPC call.
    pub(crate) const GRPC: u16 = 1 << 2;
    /// Sending the request again could apply it twice.
    pub(crate) const WRITE: u16 = 1 << 3;
    /// The layer is inside its inner service's `call`: the next layer gets this same request.
    pub(crate) const HANDING_OFF: u16 = 1 << 4;
    /// The call began inside another, whose signal is its parent.
    pub(crate) const NESTED: u16 = 1 << 5;
    /// No layer of ours has seen this request before.
    pub(crate) const FIRST: u16 = 1 << 6;
    /// The layer outside may or may not have been handling this same request.
    pub(crate) const UNSURE: u16 = 1 << 7;
    /// The signal slot is filled, with this call's signal or an ancestor's.
    pub(crate) const HAS_SIGNAL: u16 = 1 << 8;
    /// The signal in the slot is this call's own.
    pub(crate) const OWNS_SIGNAL: u16 = 1 << 9;
    /// Note: the signal was made during this poll and is not yet linked to its parent.
    pub(crate) const NEW_SIGNAL: u16 = 1 << 10;
    /// Note: the last call made inside gave up after retrying.
    pub(crate) const GAVE_UP: u16 = 1 << 11;
    /// Note: the request is still waiting to be sent.
    pub(crate) const UNSENT: u16 = 1 << 12;
    /// Note: a write was dropped in flight inside.
    pub(crate) const DROPPED_WRITE: u16 = 1 << 13;
    /// Note: an inner layer read the clock as it finished.
    pub(crate) const CLOCK_READ: u16 = 1 << 14;
    /// The call is over, so dropping it means nothing.
    pub(crate) const SETTLED: u16 = 1 << 15;
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Frame {
    pub(crate) at: Tick,
    pub(crate) attempt: u32,
    pub(crate) half_limit: HalfLimit,
    pub(crate) flags: u16,
}

impl Frame {
    pub(crate) const OUTSIDE: Self =
        Self { at: Tick::NEVER, attempt: 1, half_limit: HalfLimit::NONE, flags: 0 };

    #[inline]
    pub(crate) fn current() -> Self {
        FRAME.get()
    }

    /// Makes this frame current and returns the one that was.
    #[inline]
    pub(crate) fn install(self) -> Self {
        FRAME.replace(self)
    }

    /// Leaves a note for the layer around the caller, if there is one.
    #[inline]
    pub(crate) fn note(edit: impl FnOnce(&mut Self)) {
        let mut frame = FRAME.get();
        if frame.has(flag::ACTIVE) {
            edit(&mut frame);
            FRAME.set(frame);
        }
    }

    /// Whether any of `flags` is set.
    #[inline]
    pub(crate) fn has(&self, flags: u16) -> bool {
        self.flags & flags != 0
    }

    #[inline]
    pub(crate) fn set(&mut self, flags: u16, on: bool) {
        self.flags = if on { self.flags | flags } else { self.flags & !flags };
    }

    #[inline]
    pub(crate) fn deadline(&self) -> Option<Deadline> {
        (self.at != Tick::NEVER).then_some(Deadline {
            at: self.at,
            half_limit: self.half_limit,
            cooperative: self.has(flag::COOPERATIVE),
        })
    }

    /// Takes `deadline` if it is earlier, and says whether it was.
    #[inline]
    pub(crate) fn shorten(&mut self, deadline: Deadline) -> bool {
        let earlier = deadline.at < self.at;
        if earlier {
            self.at = deadline.at;
            self.half_limit = deadline.half_limit;
            self.set(flag::COOPERATIVE, deadline.cooperative);
        }
        earlier
    }
}

pub(crate) fn swap_signal(signal: Option<Signal>) -> Option<Signal> {
    // The slot is gone only while the thread exits, when nothing is left to signal.
    SIGNAL.try_with(|slot| slot.replace(signal)).ok().flatten()
}

/// The current call's signal or its nearest ancestor's, without making one.
pub(crate) fn nearest_signal() -> Option<Signal> {
    let signal = swap_signal(None);
    swap_signal(signal.clone());
    signal
}

#[inline]
pub(crate) fn share_clock(now: Now) {
    CLOCK.set(now);
}

#[inline]
pub(crate) fn shared_clock() -> Now {
    CLOCK.get()
}
