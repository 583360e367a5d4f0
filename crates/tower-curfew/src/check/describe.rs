//! From layers and presets to their outlines.

use tower_layer::Identity;

use super::outline::{Hedges, Retries};
use super::{Outline, Role, Step};
use crate::base::keyed::{PerAuthority, PerKey, Unkeyed};
use crate::base::label::Label;
use crate::base::limit::FixedLimit;
use crate::layers::rate_limit::Rate;
use crate::presets::client::ClientParts;
use crate::{
    BulkheadLayer, CircuitBreakerLayer, DeadlineLayer, FallbackLayer, GrpcMethodsLayer, HedgeLayer,
    HttpClient, IdempotencyKeyLayer, LastGoodLayer, PropagateLayer, RateLimitLayer, ReplayLayer,
    RetryLayer, ServerLayer, TimeoutLayer,
};

/// What a [`Check`](super::Check) takes: a preset, a stack from a policy, one of this crate's
/// layers, or a tuple of those with the outermost first. A limit must be fixed, not per call.
pub trait Checkable: Sealed {}

impl<T: Sealed> Checkable for T {}

pub trait Sealed {
    fn outline(&self) -> Outline;
}

/// One layer.
pub(crate) trait Describe {
    fn role(&self) -> Role;
}

fn single(label: &Label, role: Role) -> Outline {
    let steps = vec![Step { name: label.layer().to_owned(), line: None, role }];
    Outline { stack: label.stack().map(str::to_owned), steps, ..Outline::default() }
}

macro_rules! layers {
    ($([$($modes:tt)*] $layer:ty),* $(,)?) => {$(
        impl<$($modes)*> Sealed for $layer {
            fn outline(&self) -> Outline {
                single(self.label(), self.role())
            }
        }
    )*};
}

layers! {
    [K: KeyMode, B] BulkheadLayer<K, B>,
    [C, K: KeyMode, B] CircuitBreakerLayer<C, K, B>,
    [] DeadlineLayer,
    [A, C] FallbackLayer<A, C>,
    [] GrpcMethodsLayer,
    [C] HedgeLayer<C>,
    [] IdempotencyKeyLayer,
    [C] LastGoodLayer<C>,
    [] PropagateLayer,
    [K: KeyMode] RateLimitLayer<K>,
    [] ReplayLayer,
    [C] RetryLayer<C>,
    [R, B] TimeoutLayer<FixedLimit, R, B>,
}

impl Sealed for Identity {
    fn outline(&self) -> Outline {
        Outline::default()
    }
}

impl<T: Sealed> Sealed for Option<T> {
    fn outline(&self) -> Outline {
        self.as_ref().map(T::outline).unwrap_or_default()
    }
}

fn joined<const N: usize>(parts: [Outline; N]) -> Outline {
    let mut whole = Outline::default();
    for part in parts {
        whole.stack = part.stack.or(whole.stack);
        whole.steps.extend(part.steps);
        whole.allowed.extend(part.allowed);
        if part.facts != super::Facts::default() {
            whole.facts = part.facts;
        }
    }
    whole
}

macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<$first: Sealed, $($rest: Sealed),*> Sealed for ($first, $($rest),*) {
            #[allow(non_snake_case)]
            fn outline(&self) -> Outline {
                let ($first, $($rest),*) = self;
                joined([$first.outline(), $($rest.outline()),*])
            }
        }
        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H I J K L);

pub trait KeyMode {
    const IS_KEYED: bool = true;
}

impl KeyMode for PerAuthority {}
impl<F> KeyMode for PerKey<F> {}
impl KeyMode for Unkeyed {
    const IS_KEYED: bool = false;
}

impl<R, B> Describe for TimeoutLayer<FixedLimit, R, B> {
    fn role(&self) -> Role {
        Role::Timeout { limit: self.limit.0, mode: self.settings().mode }
    }
}

impl Describe for DeadlineLayer {
    fn role(&self) -> Role {
        Role::Deadline { limit: self.limit.0 }
    }
}

/// Layers of which the rules need to know only where they stand.
macro_rules! fixed_roles {
    ($([$($modes:tt)*] $layer:ty => $role:ident),* $(,)?) => {$(
        impl<$($modes)*> Describe for $layer {
            fn role(&self) -> Role {
                Role::$role
            }
        }
    )*};
}

fixed_roles! {
    [A, C] FallbackLayer<A, C> => StandIn,
    [] GrpcMethodsLayer => GrpcMethods,
    [] IdempotencyKeyLayer => IdempotencyKey,
    [C] LastGoodLayer<C> => StandIn,
    [] PropagateLayer => Propagate,
}

impl Describe for ReplayLayer {
    fn role(&self) -> Role {
        Role::Replay(self.limit)
    }
}

impl<C> Describe for RetryLayer<C> {
    fn role(&self) -> Role {
        let settings = self.settings();
        let retries = Retries {
            most: settings.retries,
            backoff: settings.backoff.clone(),
            max_retry_after: settings.max_retry_after,
            budget: settings.budget.clone(),
        };
        Role::Retry(retries)
    }
}

impl<C> Describe for HedgeLayer<C> {
    fn role(&self) -> Role {
        let settings = self.settings();
        let hedges = Hedges {
            most: settings.max_hedges,
            min_delay: settings.min_delay,
            percentile: settings.percentile,
            budget: settings.budget.clone(),
        };
        Role::Hedge(hedges)
    }
}

impl<C, K: KeyMode, B> Describe for CircuitBreakerLayer<C, K, B> {
    fn role(&self) -> Role {
        Role::Breaker { rules: self.settings().rules, is_keyed: K::IS_KEYED }
    }
}

impl<K: KeyMode, B> Describe for BulkheadLayer<K, B> {
    fn role(&self) -> Role {
        let rules = self.settings().rules;
        let max_wait =
            rules.codel.map_or(rules.max_wait, |codel| codel.interval.min(rules.max_wait));
        let (limit, queue, is_keyed) = (rules.limit, rules.queue, K::IS_KEYED);
        Role::Bulkhead { limit, queue, max_wait, is_keyed }
    }
}

impl<K: KeyMode> Describe for RateLimitLayer<K> {
    fn role(&self) -> Role {
        let settings = self.settings();
        let (Rate { calls, per, burst }, max_wait) = (settings.rate, settings.max_wait);
        Role::RateLimit { calls, per, burst, max_wait, is_keyed: K::IS_KEYED }
    }
}

impl<R: Sealed, A: Sealed> Sealed for ServerLayer<FixedLimit, R, A> {
    fn outline(&self) -> Outline {
        joined([self.deadline.outline(), self.rate_limit.outline(), self.bulkhead.outline()])
    }
}

impl Sealed for ClientParts {
    fn outline(&self) -> Outline {
        joined([
            self.replay.outline(),
            self.fallback.outline(),
            self.last_good.outline(),
            self.total.outline(),
            self.retry.outline(),
            self.hedge.outline(),
            self.breaker.outline(),
            self.rate_limit.outline(),
            self.bulkhead.outline(),
            self.attempt.outline(),
            self.propagate.outline(),
        ])
    }
}

impl Sealed for HttpClient {
    fn outline(&self) -> Outline {
        self.parts().outline()
    }
}

#[cfg(feature = "tonic-0_14")]
impl Sealed for crate::tonic_0_14::GrpcClient {
    fn outline(&self) -> Outline {
        self.parts().outline()
    }
}

#[cfg(feature = "reqwest-0_13")]
impl Sealed for crate::reqwest_0_13::Client {
    fn outline(&self) -> Outline {
        self.parts().outline()
    }
}
