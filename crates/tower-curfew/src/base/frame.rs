//! The thread's view of the call being polled. [`CallContext`](super::context::CallContext)
//! swaps it in and out; inner layers read it, and leave notes in it for the layer around them.

use std::cell::Cell;

use super::clock::{Now, Tick};
use super::deadline::{Deadline, HalfLimit};
use super::signal::Signal;

thread_local! {
    // A word each: loading a whole frame just after storing a part of it stalls the processor.
    static AT: Cell<Tick> = const { Cell::new(Frame::OUTSIDE.at) };
    static BITS: Cell<u64> = const { Cell::new(Frame::OUTSIDE.bits) };
    // Apart from the frame because it has a destructor, which makes every access dearer.
    static SIGNAL: Cell<Option<Signal>> = const { Cell::new(None) };
    // Valid only under `HANDING_OFF`.
    static CLOCK: Cell<Now> = const { Cell::new(Now::UNREAD) };
}

/// What a [`Frame`] can say about its call.
pub(crate) mod flag {
    /// Some call is being polled.
    pub(crate) const ACTIVE: u64 = 1;
    /// The deadline's owner waits for the work to settle.
    pub(crate) const COOPERATIVE: u64 = 1 << 1;
    /// The request is a gRPC call.
    pub(crate) const GRPC: u64 = 1 << 2;
    /// Sending the request again could apply it twice.
    pub(crate) const WRITE: u64 = 1 << 3;
    /// The layer is inside its inner service's `call`: the next layer gets this same request.
    pub(crate) const HANDING_OFF: u64 = 1 << 4;
    /// The call began inside another, whose signal is its parent.
    pub(crate) const NESTED: u64 = 1 << 5;
    /// No layer of ours has seen this request before.
    pub(crate) const FIRST: u64 = 1 << 6;
    /// The layer outside may or may not have been handling this same request.
    pub(crate) const UNSURE: u64 = 1 << 7;
    /// The signal slot is filled, with this call's signal or an ancestor's.
    pub(crate) const HAS_SIGNAL: u64 = 1 << 8;
    /// The signal in the slot is this call's own.
    pub(crate) const OWNS_SIGNAL: u64 = 1 << 9;
    /// Note: the signal was made during this poll and is not yet linked to its parent.
    pub(crate) const NEW_SIGNAL: u64 = 1 << 10;
    /// Note: the last call made inside gave up after retrying.
    pub(crate) const GAVE_UP: u64 = 1 << 11;
    /// Note: the request is still waiting to be sent.
    pub(crate) const UNSENT: u64 = 1 << 12;
    /// Note: a write was dropped in flight inside.
    pub(crate) const DROPPED_WRITE: u64 = 1 << 13;
    /// The request is marked as a long stream.
    pub(crate) const LONG_STREAM: u64 = 1 << 14;
    /// The call is over, so dropping it means nothing.
    pub(crate) const SETTLED: u64 = 1 << 15;
    /// The call has a tracing span.
    pub(crate) const HAS_SPAN: u64 = 1 << 16;
    /// Note: a call for another request failed inside.
    pub(crate) const NESTED_FAILURE: u64 = 1 << 17;
    /// Note: that call was a write of unknown outcome.
    pub(crate) const NESTED_UNKNOWN_WRITE: u64 = 1 << 18;
}

const HALF_LIMIT_SHIFT: u32 = 24;
const HALF_LIMIT_MASK: u64 = 0xFFFF << HALF_LIMIT_SHIFT;
const ATTEMPT_SHIFT: u32 = 40;
const ATTEMPT_MASK: u64 = u64::MAX << ATTEMPT_SHIFT;
const FIRST_ATTEMPT: u64 = 1 << ATTEMPT_SHIFT;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Frame {
    pub(crate) at: Tick,
    /// From the low end: the flags, the deadline's [`HalfLimit`], the attempt.
    bits: u64,
}

impl Frame {
    pub(crate) const OUTSIDE: Self = Self {
        at: Tick::NEVER,
        bits: FIRST_ATTEMPT | (HalfLimit::NONE.0 as u64) << HALF_LIMIT_SHIFT,
    };

    #[inline]
    pub(crate) fn current() -> Self {
        Self { at: AT.get(), bits: BITS.get() }
    }

    #[inline]
    pub(crate) fn install(self) {
        AT.set(self.at);
        BITS.set(self.bits);
    }

    /// Takes in the notes that were left while this frame was current.
    #[inline]
    pub(crate) fn read_notes(&mut self) {
        self.bits = BITS.get();
    }

    /// Leaves a note for the layer around the caller, if there is one. Its deadline stays.
    #[inline]
    pub(crate) fn note(edit: impl FnOnce(&mut Self)) {
        let mut frame = Self::current();
        if frame.has(flag::ACTIVE) {
            edit(&mut frame);
            BITS.set(frame.bits);
        }
    }

    /// The frame of a call that begins inside this one.
    #[inline]
    pub(crate) fn child(self) -> Self {
        let inherited = self.bits & (HALF_LIMIT_MASK | flag::COOPERATIVE | flag::HAS_SIGNAL);
        let nested = if self.has(flag::ACTIVE) { flag::NESTED } else { 0 };
        Self { at: self.at, bits: inherited | nested | flag::ACTIVE | FIRST_ATTEMPT }
    }

    /// Takes over what `outer` knows about the request that it has handed on.
    #[inline]
    pub(crate) fn take_request_of(&mut self, outer: Self) {
        const ABOUT_REQUEST: u64 = ATTEMPT_MASK | flag::GRPC | flag::WRITE;
        self.bits = self.bits & !ABOUT_REQUEST | outer.bits & ABOUT_REQUEST;
    }

    /// Whether any of `flags` is set.
    #[inline]
    pub(crate) fn has(&self, flags: u64) -> bool {
        self.bits & flags != 0
    }

    #[inline]
    pub(crate) fn set(&mut self, flags: u64, on: bool) {
        self.bits = if on { self.bits | flags } else { self.bits & !flags };
    }

    #[inline]
    pub(crate) fn attempt(&self) -> u32 {
        (self.bits >> ATTEMPT_SHIFT) as u32
    }

    /// Saturates at 16,777,215.
    #[inline]
    pub(crate) fn set_attempt(&mut self, attempt: u32) {
        let attempt = u64::from(attempt).min(ATTEMPT_MASK >> ATTEMPT_SHIFT);
        self.bits = self.bits & !ATTEMPT_MASK | attempt << ATTEMPT_SHIFT;
    }

    #[inline]
    pub(crate) fn half_limit(&self) -> HalfLimit {
        HalfLimit((self.bits >> HALF_LIMIT_SHIFT) as u16)
    }

    #[inline]
    pub(crate) fn deadline(&self) -> Option<Deadline> {
        (self.at != Tick::NEVER).then_some(Deadline {
            at: self.at,
            half_limit: self.half_limit(),
            cooperative: self.has(flag::COOPERATIVE),
        })
    }

    /// Takes `deadline` if it is earlier, and says whether it was.
    #[inline]
    pub(crate) fn shorten(&mut self, deadline: Deadline) -> bool {
        let earlier = deadline.at < self.at;
        if earlier {
            self.at = deadline.at;
            let half_limit = u64::from(deadline.half_limit.0) << HALF_LIMIT_SHIFT;
            self.bits = self.bits & !HALF_LIMIT_MASK | half_limit;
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
