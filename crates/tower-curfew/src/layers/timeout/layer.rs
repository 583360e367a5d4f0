use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use tower_layer::Layer;

use super::{AsyncLimit, Timeout};
use crate::base::body::{CoverBody, HeadOnly};
use crate::base::clock::Span;
use crate::base::deferred::{CoverReadiness, PassReadiness};
use crate::base::label::{Hook, Label, label_options};
use crate::base::limit::{FixedLimit, PerCallLimit};
use crate::base::marks::OperationKey;
use crate::base::signal::TimeoutInfo;
use crate::base::timed::{Settings, SharedSettings};

/// Limits the time of whatever is inside it: all attempts outside a retry, each one inside.
///
/// The limit becomes the call's [`Deadline`](crate::Deadline), unless it already has an earlier
/// one. By default the work is dropped when time is up.
///
/// ```
/// use std::time::Duration;
/// use tower_curfew::TimeoutLayer;
///
/// let layer = TimeoutLayer::new(Duration::from_secs(2))
///     .name("attempt")
///     .on_timeout(|info| eprintln!("no answer within {:?}", info.limit()));
///
/// let refused = TimeoutLayer::new(Duration::ZERO).validate().unwrap_err();
/// assert!(refused.to_string().starts_with("`limit` must be above zero"));
/// ```
#[derive(Clone, Debug)]
pub struct TimeoutLayer<L = FixedLimit, R = PassReadiness, B = HeadOnly> {
    pub(crate) limit: L,
    pub(crate) settings: SharedSettings,
    modes: PhantomData<(R, B)>,
}

impl TimeoutLayer {
    /// The same limit for every call. Zero is refused: see [`validate`](Self::validate).
    pub fn new(limit: Duration) -> Self {
        let mut layer = Self::with(FixedLimit(Span::of(limit)));
        if limit.is_zero() {
            let requirement = "must be above zero; use `TimeoutLayer::unlimited()` for no limit";
            layer.label_mut().require(false, "limit", requirement);
        }
        layer
    }

    /// No limit of its own. An inherited deadline is still enforced.
    pub fn unlimited() -> Self {
        Self::new(Duration::MAX)
    }

    /// A limit that `choose` picks for each call. `None` is no limit, and zero has expired.
    pub fn per_call<F, Req>(choose: F) -> TimeoutLayer<PerCallLimit<F>>
    where
        F: Fn(&Req, Option<&OperationKey>) -> Option<Duration>,
    {
        Self::with(PerCallLimit(Arc::new(choose)))
    }

    /// Like [`per_call`](Self::per_call), for a limit that must be awaited. The limit starts when
    /// it is known; only an inherited deadline covers the wait for it.
    pub fn per_call_async<F, Req, Fut>(choose: F) -> TimeoutLayer<AsyncLimit<F>>
    where
        F: Fn(&Req, Option<&OperationKey>) -> Fut,
        Fut: Future<Output = Option<Duration>>,
    {
        Self::with(AsyncLimit(Hook(Arc::new(choose))))
    }

    fn with<L>(limit: L) -> TimeoutLayer<L> {
        TimeoutLayer { limit, settings: SharedSettings::default(), modes: PhantomData }
    }
}

impl From<Duration> for TimeoutLayer {
    fn from(limit: Duration) -> Self {
        Self::new(limit)
    }
}

/// A limit of 30 s.
impl Default for TimeoutLayer {
    fn default() -> Self {
        Self::new(Duration::from_secs(30))
    }
}

impl<L, R, B> TimeoutLayer<L, R, B> {
    /// When time is up, fires the [`Signal`](crate::Signal), waits for the work to end, and then
    /// fails. Without a [`grace`](Self::grace) period, work that ignores the signal is never cut.
    #[must_use]
    pub fn cooperative(mut self) -> Self {
        self.settings.edit().mode.cooperative = true;
        self
    }

    /// [Cooperative](Self::cooperative), but drops work that has not ended `grace` after the signal.
    #[must_use]
    pub fn grace(mut self, grace: Duration) -> Self {
        self.settings.edit().mode.grace = Span::of(grace);
        self.cooperative()
    }

    /// [Cooperative](Self::cooperative), and returns a response that comes after the deadline.
    #[must_use]
    pub fn keep_late_result(mut self) -> Self {
        self.settings.edit().mode.keep_late_result = true;
        self.cooperative()
    }

    /// Runs `hook` when this layer's own limit passes, before the error is returned.
    #[must_use]
    pub fn on_timeout(self, hook: impl Fn(TimeoutInfo) + Send + Sync + 'static) -> Self {
        self.on_timeout_async(move |info| {
            hook(info);
            std::future::ready(())
        })
    }

    /// Like [`on_timeout`](Self::on_timeout), and awaits the hook. The expired deadline is not
    /// current in it, so it can make calls of its own.
    #[must_use]
    pub fn on_timeout_async<F, Fut>(mut self, hook: F) -> Self
    where
        F: Fn(TimeoutInfo) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = ()> + Send + 'static,
    {
        self.settings.edit().on_timeout = Some(Hook(Arc::new(move |info| Box::pin(hook(info)))));
        self
    }

    /// Puts the call's signal in the request's extensions, so that it crosses a `Buffer`.
    #[must_use]
    pub fn signal_extension(mut self) -> Self {
        self.settings.edit().signal_extension = true;
        self
    }

    /// Counts the wait for the inner service's readiness too. This hides its backpressure.
    #[must_use]
    pub fn cover_readiness(self) -> TimeoutLayer<L, CoverReadiness, B> {
        self.in_modes()
    }

    /// Extends the limit to the end of the response body. Upgrades, event streams and
    /// [long streams](crate::LongStream) go on.
    #[must_use]
    pub fn cover_body(self) -> TimeoutLayer<L, R, CoverBody> {
        self.in_modes()
    }

    label_options!();

    pub(crate) fn in_modes<R2, B2>(self) -> TimeoutLayer<L, R2, B2> {
        TimeoutLayer { limit: self.limit, settings: self.settings, modes: PhantomData }
    }

    pub(crate) fn settings(&self) -> &Settings {
        self.settings.get()
    }

    pub(crate) fn label(&self) -> &Label {
        &self.settings().label
    }

    pub(crate) fn label_mut(&mut self) -> &mut Label {
        &mut self.settings.edit().label
    }
}

impl<S, L: Clone, R: Clone, B: Clone> Layer<S> for TimeoutLayer<L, R, B> {
    type Service = Timeout<S, L, R, B>;

    fn layer(&self, inner: S) -> Self::Service {
        Timeout { inner, layer: self.clone() }
    }
}
