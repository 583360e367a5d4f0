//! Values that ride in a request's extensions.

use std::fmt;
use std::sync::Arc;

use http::Extensions;

use super::clock::Tick;
use super::frame::Frame;

/// A caller's name for what a request does, such as `"export"`.
///
/// Per-call limits, hooks and events see it. It never becomes a metric label.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
// Boxed twice so that it is one word in every layer's future.
pub struct OperationKey(Arc<Box<str>>);

impl OperationKey {
    /// A key with this name. Clones are cheap.
    pub fn new(name: impl Into<String>) -> Self {
        Self(Arc::new(name.into().into_boxed_str()))
    }

    /// The name.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<&str> for OperationKey {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}

impl From<String> for OperationKey {
    fn from(name: String) -> Self {
        Self::new(name)
    }
}

impl fmt::Display for OperationKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// Says whether a request may be sent twice, overriding its method and its `Idempotency-Key`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Idempotent {
    /// Sending it twice does no harm.
    Yes,
    /// It is repeated only when it provably was not sent.
    No,
}

/// Marks a request, or a response, as a stream that may outlast any limit.
///
/// The stack's own limits then cover the response head alone, and are not propagated.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct LongStream;

impl LongStream {
    /// The mark.
    pub const fn new() -> Self {
        Self
    }
}

/// Which try of a request this is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Attempt(pub(crate) u32);

impl Attempt {
    /// The attempt being called or polled.
    pub fn current() -> Self {
        Self(Frame::current().attempt())
    }

    /// The attempt that a request with these extensions is. This crosses a `Buffer`.
    pub fn of(extensions: &Extensions) -> Self {
        extensions.get().copied().unwrap_or(Self(1))
    }

    /// 1 for the first attempt, 2 for the first retry.
    pub fn number(self) -> u32 {
        self.0
    }
}

/// One of our layers has handled this request. Zero-sized, so that it costs no allocation.
#[derive(Clone, Copy)]
pub(crate) struct Seen;

/// The deadline that a long stream came with, before the stack added limits of its own.
#[derive(Clone, Copy)]
pub(crate) struct StreamDeadline(pub(crate) Tick);

/// On a response: a `RetryLayer` in this process gave up on it.
#[derive(Clone, Copy)]
pub(crate) struct GaveUp;
