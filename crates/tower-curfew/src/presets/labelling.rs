//! Giving every part of a preset its name and its listeners.

use std::fmt;
use std::sync::Arc;

use tower_layer::Identity;

use crate::base::event::Listener;
use crate::base::label::SettingError;
use crate::layers::breaker::CircuitBreakerLayer;
use crate::layers::bulkhead::BulkheadLayer;
use crate::layers::deadline::DeadlineLayer;
use crate::layers::fallback::FallbackLayer;
use crate::layers::grpc_methods::GrpcMethodsLayer;
use crate::layers::hedge::HedgeLayer;
use crate::layers::last_good::LastGoodLayer;
use crate::layers::propagate::PropagateLayer;
use crate::layers::rate_limit::RateLimitLayer;
use crate::layers::replay::ReplayLayer;
use crate::layers::retry::RetryLayer;
use crate::layers::timeout::TimeoutLayer;

/// What the parts of one preset have in common.
pub struct Labelling {
    pub(crate) stack: String,
    pub(crate) listeners: Vec<Arc<dyn Listener>>,
    /// The first setting that a part refused.
    pub(crate) invalid: Option<SettingError>,
}

impl Labelling {
    pub(crate) fn new(stack: &str) -> Self {
        Self { stack: stack.to_owned(), listeners: Vec::new(), invalid: None }
    }

    /// `preset`, unless one of the parts that have joined refused a setting.
    pub(crate) fn vouch_for<T>(self, preset: T) -> Result<T, SettingError> {
        self.invalid.map_or(Ok(preset), Err)
    }
}

impl fmt::Debug for Labelling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.stack.fmt(f)
    }
}

/// A layer that can be part of a preset.
pub trait Part {
    fn join(&mut self, preset: &mut Labelling);
}

/// A part that is left out.
impl Part for Identity {
    fn join(&mut self, _: &mut Labelling) {}
}

impl<P: Part> Part for Option<P> {
    fn join(&mut self, preset: &mut Labelling) {
        if let Some(part) = self {
            part.join(preset);
        }
    }
}

macro_rules! parts {
    ($($layer:ident<$($mode:ident),*>),* $(,)?) => {$(
        impl<$($mode),*> Part for $layer<$($mode),*> {
            fn join(&mut self, preset: &mut Labelling) {
                let label = self.label_mut();
                label.set_stack(&preset.stack);
                for listener in &preset.listeners {
                    label.add_listener(Arc::clone(listener));
                }
                preset.invalid = preset.invalid.take().or_else(|| label.invalid().cloned());
            }
        }
    )*};
}

parts! {
    BulkheadLayer<K, B>,
    CircuitBreakerLayer<C, K, B>,
    DeadlineLayer<L>,
    FallbackLayer<A, C>,
    GrpcMethodsLayer<>,
    HedgeLayer<C>,
    LastGoodLayer<C>,
    PropagateLayer<>,
    RateLimitLayer<K>,
    ReplayLayer<>,
    RetryLayer<C>,
    TimeoutLayer<L, R, B>,
}
