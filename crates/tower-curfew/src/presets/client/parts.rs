//! The layers that a client preset is made of.

use std::time::Duration;

use crate::layers::breaker::CircuitBreakerLayer;
use crate::layers::bulkhead::BulkheadLayer;
use crate::layers::fallback::FallbackLayer;
use crate::layers::hedge::HedgeLayer;
use crate::layers::last_good::LastGoodLayer;
use crate::layers::propagate::PropagateLayer;
use crate::layers::rate_limit::RateLimitLayer;
use crate::layers::replay::ReplayLayer;
use crate::layers::retry::RetryLayer;
use crate::layers::timeout::TimeoutLayer;
use crate::presets::labelling::{Labelling, Part};

const TOTAL_LIMIT: Duration = Duration::from_secs(30);
/// Four attempts and their waits fit the total.
const ATTEMPT_LIMIT: Duration = Duration::from_secs(7);

/// Outermost first, before keys, a classifier and body cover are added.
#[derive(Clone, Debug)]
pub(crate) struct ClientParts {
    pub(crate) name: String,
    pub(crate) idempotency_key: bool,
    pub(crate) replay: ReplayLayer,
    /// Its source is among the builder's hooks.
    pub(crate) fallback: Option<FallbackLayer<()>>,
    pub(crate) last_good: Option<LastGoodLayer>,
    pub(crate) total: TimeoutLayer,
    pub(crate) retry: Option<RetryLayer>,
    pub(crate) hedge: Option<HedgeLayer>,
    pub(crate) breaker: Option<CircuitBreakerLayer>,
    pub(crate) rate_limit: Option<RateLimitLayer>,
    pub(crate) bulkhead: Option<BulkheadLayer>,
    pub(crate) attempt: TimeoutLayer,
    pub(crate) propagate: Option<PropagateLayer>,
    /// Whether the total timeout goes on to the end of the response body.
    pub(crate) covers_body: bool,
}

impl ClientParts {
    pub(super) fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            idempotency_key: false,
            replay: ReplayLayer::default(),
            fallback: None,
            last_good: None,
            total: TimeoutLayer::new(TOTAL_LIMIT),
            retry: Some(RetryLayer::default()),
            hedge: None,
            breaker: Some(CircuitBreakerLayer::new()),
            rate_limit: None,
            bulkhead: Some(BulkheadLayer::default()),
            attempt: TimeoutLayer::new(ATTEMPT_LIMIT),
            propagate: Some(PropagateLayer::new()),
            covers_body: false,
        }
    }
}

impl Part for ClientParts {
    fn join(&mut self, preset: &mut Labelling) {
        // Errors and metrics must tell the two timeouts apart.
        let unnamed = TimeoutLayer::default();
        for (timeout, name) in [(&mut self.total, "total"), (&mut self.attempt, "attempt")] {
            if timeout.label().layer() == unnamed.label().layer() {
                timeout.label_mut().set_layer(name);
            }
        }
        if let Some(budget) = self.retry.as_ref().and_then(|retry| retry.settings().budget.as_ref())
        {
            self.hedge = self.hedge.take().map(|hedge| hedge.or_budget(budget));
        }
        self.replay.join(preset);
        self.fallback.join(preset);
        self.last_good.join(preset);
        self.total.join(preset);
        self.retry.join(preset);
        self.hedge.join(preset);
        self.breaker.join(preset);
        self.rate_limit.join(preset);
        self.bulkhead.join(preset);
        self.attempt.join(preset);
        self.propagate.join(preset);
    }
}
