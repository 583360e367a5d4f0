//! Hands a table's keys to a layer's methods, and blames a refused setting on its key.

use std::borrow::Cow;
use std::sync::Arc;

use http::Request;

use super::Surroundings;
use crate::base::keyed::{Keying, PerAuthority};
use crate::base::label::Label;
use crate::policy::table::{FromValue, Result, Table};

pub(super) trait Labelled {
    fn label_mut(&mut self) -> &mut Label;
}

macro_rules! labelled {
    ($($layer:ty),* $(,)?) => {$(
        impl Labelled for $layer {
            fn label_mut(&mut self) -> &mut Label {
                <$layer>::label_mut(self)
            }
        }
    )*};
}

labelled! {
    crate::BulkheadLayer,
    crate::CircuitBreakerLayer,
    crate::DeadlineLayer,
    crate::FallbackLayer<super::stand_in::FixedResponse>,
    crate::GrpcMethodsLayer,
    crate::HedgeLayer,
    crate::IdempotencyKeyLayer,
    crate::LastGoodLayer,
    crate::PropagateLayer,
    crate::RateLimitLayer,
    crate::ReplayLayer,
    crate::RetryLayer,
    crate::TimeoutLayer,
}

/// One layer's table.
pub(super) struct Options<'a> {
    pub(super) table: Table<'a>,
    pub(super) surroundings: &'a Surroundings<'a>,
    pub(super) name: &'a str,
}

/// A layer that is taking its options.
pub(super) struct Setting<'t, 'a, L> {
    table: &'t mut Table<'a>,
    pub(super) layer: L,
}

impl<'a> Options<'a> {
    /// Gives `layer` its names and listeners. A setting that it has refused is blamed on the key
    /// of the same name.
    pub(super) fn on<L: Labelled>(&mut self, mut layer: L) -> Result<Setting<'_, 'a, L>> {
        let label = layer.label_mut();
        label.set_layer(self.name);
        label.set_stack(self.surroundings.stack);
        for listener in self.surroundings.listeners {
            label.add_listener(Arc::clone(listener));
        }
        Setting { table: &mut self.table, layer }.checked(None)
    }
}

impl<L: Labelled> Setting<'_, '_, L> {
    /// Calls `method` with the value of `key`, if the file has it.
    pub(super) fn set<T: FromValue>(
        mut self,
        key: &'static str,
        method: impl FnOnce(L, T) -> L,
    ) -> Result<Self> {
        if let Some(value) = self.table.get(key)? {
            self.layer = method(self.layer, value);
        }
        self.checked(Some(key))
    }

    /// Calls `method` if `key` is `true`.
    pub(super) fn flag(self, key: &'static str, method: impl FnOnce(L) -> L) -> Result<Self> {
        self.set(key, |layer, on| if on { method(layer) } else { layer })
    }

    fn checked(mut self, key: Option<&str>) -> Result<Self> {
        match self.layer.label_mut().invalid() {
            Some(refused) => {
                Err(self.table.error(key.unwrap_or(refused.setting()), refused.requirement()))
            }
            None => Ok(self),
        }
    }
}

/// One state per host or one for all, as the file's `per_authority` says.
#[derive(Clone, Copy, Debug)]
pub(super) struct Keys {
    pub(super) per_authority: bool,
}

impl Keys {
    pub(super) fn read(table: &mut Table<'_>) -> Result<Self> {
        Ok(Self { per_authority: table.flag("per_authority")? })
    }
}

impl<B> Keying<Request<B>> for Keys {
    fn key<'a>(&self, request: &'a Request<B>) -> Option<Cow<'a, str>> {
        if self.per_authority { PerAuthority.key(request) } else { None }
    }
}
