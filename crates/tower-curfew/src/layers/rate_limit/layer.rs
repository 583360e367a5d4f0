use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use tower_layer::Layer;

use super::waiter::Gate;
use super::{Rate, RateLimit};
use crate::base::clock::{Span, Tick};
use crate::base::error::Error;
use crate::base::keyed::{self, DEFAULT_MAX_KEYS, KeyedMap, PerAuthority, PerKey, Unkeyed};
use crate::base::label::{Label, label_options};

/// Keeps calls to a rate. One that finds no token is rejected with the time to the next, or waits
/// for it where [`max_wait`](Self::max_wait) and its deadline allow.
///
/// The layer, its clones and their services share one bucket, which starts full.
///
/// ```
/// use std::time::Duration;
/// use tower_curfew::RateLimitLayer;
///
/// let layer = RateLimitLayer::new(100, Duration::from_secs(1))
///     .burst(10)
///     .max_wait(Duration::from_millis(500));
/// ```
#[derive(Clone, Debug)]
pub struct RateLimitLayer<K = Unkeyed> {
    settings: Arc<Settings>,
    pub(super) keying: K,
}

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) label: Label,
    pub(crate) rate: Rate,
    pub(crate) max_wait: Span,
    pub(crate) queue: usize,
    pub(crate) max_keys: usize,
    pub(super) whole: Arc<Gate>,
    by_key: Arc<KeyedMap<Gate>>,
}

impl Settings {
    pub(super) fn gate_for(&self, key: &str, now: Tick) -> Result<Arc<Gate>, Error> {
        let is_idle = |gate: &Gate| gate.bucket().is_idle(now);
        let gate = self.by_key.get_or_make(key, self.max_keys, |_| Gate::new(self.rate), is_idle);
        gate.ok_or_else(|| keyed::too_many_keys(&self.label, self.max_keys))
    }
}

const ABOVE_ZERO: &str = "must be above zero";

impl RateLimitLayer {
    /// Gains `calls` tokens in each `per`, evenly spread.
    pub fn new(calls: u32, per: Duration) -> Self {
        let mut label = Label::new("rate_limit");
        label.require(calls > 0, "calls", ABOVE_ZERO);
        label.require(!per.is_zero(), "per", ABOVE_ZERO);
        let rate = Rate { calls, per: Span::of(per), burst: calls };
        let settings = Settings {
            label,
            rate,
            max_wait: Span::ZERO,
            queue: 10_000,
            max_keys: DEFAULT_MAX_KEYS,
            whole: Arc::new(Gate::new(rate)),
            by_key: Arc::new(KeyedMap::new()),
        };
        Self { settings: Arc::new(settings), keying: Unkeyed }
    }
}

impl<K> RateLimitLayer<K> {
    /// The tokens that the bucket holds, and so the most calls at once. The default is `calls`;
    /// 1 spaces calls evenly. This makes a new bucket.
    #[must_use]
    pub fn burst(mut self, tokens: u32) -> Self {
        let settings = self.edit();
        settings.label.require(tokens > 0, "burst", ABOVE_ZERO);
        settings.rate.burst = tokens;
        settings.whole = Arc::new(Gate::new(settings.rate));
        settings.by_key = Arc::new(KeyedMap::new());
        self
    }

    /// Lets a call wait its turn if that is at most `longest` away, and at most half of the time
    /// that the call has left. The default is zero.
    #[must_use]
    pub fn max_wait(mut self, longest: Duration) -> Self {
        self.edit().max_wait = Span::of(longest);
        self
    }

    /// The most calls that wait for one bucket. The default is 10,000.
    #[must_use]
    pub fn queue(mut self, calls: usize) -> Self {
        self.edit().queue = calls;
        self
    }

    /// One bucket for each host and port.
    #[must_use]
    pub fn per_authority(self) -> RateLimitLayer<PerAuthority> {
        self.in_modes(PerAuthority)
    }

    /// One bucket for each key that `key` gives.
    #[must_use]
    pub fn per_key<F, Req, Key>(self, key: F) -> RateLimitLayer<PerKey<F>>
    where
        F: Fn(&Req) -> Key,
        Key: Into<Cow<'static, str>>,
    {
        self.in_modes(PerKey(Arc::new(key)))
    }

    /// The most keys that have a bucket at once. Only a full bucket is forgotten to make room.
    /// The default is 100,000.
    #[must_use]
    pub fn max_keys(mut self, count: usize) -> Self {
        self.label_mut().require(count > 0, "max_keys", ABOVE_ZERO);
        self.edit().max_keys = count;
        self
    }

    label_options!();

    pub(crate) fn in_modes<K2>(self, keying: K2) -> RateLimitLayer<K2> {
        RateLimitLayer { settings: self.settings, keying }
    }

    /// Takes over `old`'s buckets, which go on at this layer's rate.
    #[cfg_attr(not(feature = "serde"), allow(dead_code))]
    pub(crate) fn keep_state_of(&mut self, old: &Self) {
        let (settings, now) = (self.edit(), Tick::now());
        settings.whole = Arc::clone(&old.settings.whole);
        settings.by_key = Arc::clone(&old.settings.by_key);
        for gate in settings.by_key.values().iter().chain([&settings.whole]) {
            gate.bucket().reconfigure(settings.rate, now);
        }
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.settings
    }

    fn edit(&mut self) -> &mut Settings {
        Arc::make_mut(&mut self.settings)
    }

    pub(crate) fn label(&self) -> &Label {
        &self.settings.label
    }

    pub(crate) fn label_mut(&mut self) -> &mut Label {
        &mut self.edit().label
    }
}

impl<S, K: Clone> Layer<S> for RateLimitLayer<K> {
    type Service = RateLimit<S, K>;

    fn layer(&self, inner: S) -> RateLimit<S, K> {
        RateLimit { inner, layer: self.clone() }
    }
}
