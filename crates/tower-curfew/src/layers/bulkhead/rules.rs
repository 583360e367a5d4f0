use crate::base::clock::Span;

/// The settings that decide who gets a permit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rules {
    pub(crate) limit: usize,
    pub(crate) queue: usize,
    pub(crate) max_wait: Span,
    pub(crate) sheds: bool,
    pub(crate) codel: Option<CoDel>,
    pub(crate) adaptive: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct CoDel {
    /// The longest wait in a standing queue.
    pub(crate) target: Span,
    /// A queue that has not been empty for this long is standing. Also the longest wait in any.
    pub(crate) interval: Span,
}

impl Rules {
    pub(super) fn with_limit(limit: usize) -> Self {
        let max_wait = Span::UNLIMITED;
        Self { limit, queue: 10_000, max_wait, sheds: true, codel: None, adaptive: false }
    }
}

/// What a call that held a permit says about the service, with the time to its response head.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Succeeded(Span),
    /// It had a fair time, and that was not enough.
    TimedOut(Span),
    /// Its caller's deadline was too short to blame the service.
    Cut(Span),
    /// It failed, was shed further on, or was dropped.
    Other(Span),
}

impl Outcome {
    pub(super) const UNSENT: Self = Self::Other(Span::ZERO);
}
