//! The instant by which a call must be over.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::time::Duration;

use tokio::time::Instant;

use super::clock::{Span, Tick};
use super::error::Error;
use super::frame::Frame;
use super::scope::Scoped;

/// The instant by which a call must be over.
///
/// It is the value in a request's extensions, and it is [current](Self::current) while a layer
/// polls the work beneath it. Layers only ever move it earlier.
///
/// ```
/// use std::time::Duration;
/// use tower_curfew::Deadline;
///
/// let deadline = Deadline::after(Duration::from_secs(1));
/// assert!(deadline.check(Duration::from_secs(5)).is_err());
/// assert!(deadline.reserve(Duration::from_millis(100)) < deadline);
/// ```
#[derive(Clone, Copy)]
pub struct Deadline {
    pub(crate) at: Tick,
    /// Half of the limit, if a local `TimeoutLayer` set this deadline.
    pub(crate) half_limit: HalfLimit,
    /// The owner waits for the work to settle, so inner layers must not drop it.
    pub(crate) cooperative: bool,
}

impl Deadline {
    /// The deadline that is `duration` from now. One that is centuries away never passes.
    pub fn after(duration: Duration) -> Self {
        Self::bare(Tick::now().plus(Span::of(duration)))
    }

    /// The deadline at `instant`.
    pub fn at(instant: Instant) -> Self {
        Self::bare(Tick::of(instant))
    }

    /// The deadline of the call being polled, if it has one.
    pub fn current() -> Option<Self> {
        Frame::current().deadline()
    }

    /// When this deadline passes.
    pub fn instant(&self) -> Instant {
        self.at.instant()
    }

    /// The time left; zero once the deadline has passed.
    pub fn remaining(&self) -> Duration {
        self.at.since(Tick::now()).duration()
    }

    /// Whether no time is left.
    pub fn is_expired(&self) -> bool {
        self.at <= Tick::now()
    }

    /// Checks that a step which takes `needed` still fits.
    ///
    /// # Errors
    ///
    /// [`DeadlineExceeded`](crate::ErrorKind::DeadlineExceeded) if less is left, or nothing.
    pub fn check(&self, needed: Duration) -> Result<(), Error> {
        let remaining = self.remaining();
        if remaining.is_zero() || remaining < needed {
            return Err(Error::too_little_time(remaining, needed));
        }
        Ok(())
    }

    /// A deadline that is `reserve` earlier, which leaves the caller that long to answer in.
    #[must_use]
    pub fn reserve(&self, reserve: Duration) -> Self {
        Self::bare(self.at.minus(Span::of(reserve)))
    }

    /// Makes this deadline current while `work` is polled, unless an earlier one already is.
    ///
    /// Calls made inside `work` inherit it. `work` itself is not cut. A layer reads the scope in
    /// `call`, so make the call inside: `deadline.scope(async { client.call(request).await })`.
    pub fn scope<F: Future>(self, work: F) -> Scoped<F> {
        Scoped::until(self, work)
    }

    pub(crate) const fn bare(at: Tick) -> Self {
        Self { at, half_limit: HalfLimit::NONE, cooperative: false }
    }
}

impl fmt::Debug for Deadline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Deadline").field("remaining", &self.remaining()).finish()
    }
}

impl PartialEq for Deadline {
    fn eq(&self, other: &Self) -> bool {
        self.at == other.at
    }
}

impl Eq for Deadline {}

impl PartialOrd for Deadline {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Deadline {
    fn cmp(&self, other: &Self) -> Ordering {
        self.at.cmp(&other.at)
    }
}

impl Hash for Deadline {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.at.hash(state);
    }
}

/// Half of a local limit in whole milliseconds, so that it packs beside a deadline.
/// Halves over a minute count as none.
#[derive(Clone, Copy, Debug)]
pub(crate) struct HalfLimit(pub(super) u16);

impl HalfLimit {
    pub(crate) const NONE: Self = Self(u16::MAX);

    #[inline]
    pub(crate) fn of(limit: Span) -> Self {
        u16::try_from(limit.0 / (2 * Span::MILLISECOND.0)).map_or(Self::NONE, Self)
    }

    pub(crate) fn span(self) -> Span {
        match self.0 {
            u16::MAX => Span::UNLIMITED,
            millis => Span(i64::from(millis) * Span::MILLISECOND.0),
        }
    }
}
