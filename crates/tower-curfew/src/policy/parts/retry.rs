//! The kinds `retry` and `replay`.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tower_layer::Layer;

use super::budget::Payment;
use super::{Chain, Options, Part};
use crate::check::{Describe, Role};
use crate::policy::table::{FromValue, Result, Table, Value};
use crate::presets::erased::Erased;
use crate::{Backoff, Budget, ReplayLayer, RetryLayer};

#[derive(Debug)]
struct RetryPart {
    layer: RetryLayer,
    payment: Payment,
}

pub(super) fn read(options: &mut Options<'_>) -> Result<Arc<dyn Part>> {
    let layer = match options.table.value("retries") {
        None => RetryLayer::default(),
        Some(retries) if retries.is_word("unlimited") => RetryLayer::unlimited(),
        Some(retries) => RetryLayer::new(retries.read().map_err(|_| {
            retries
                .expected(format_args!("a whole number from 0 to {}, or \"unlimited\"", u32::MAX))
        })?),
    };
    let layer = options
        .on(layer)?
        .set("backoff", RetryLayer::backoff)?
        .set("max_retry_after", RetryLayer::max_retry_after)?
        .flag("without_give_up_mark", RetryLayer::without_give_up_mark)?
        .layer;
    Ok(Arc::new(RetryPart { layer, payment: Payment::read(options)? }))
}

impl Part for RetryPart {
    fn wrap(&self, inner: Chain) -> Chain {
        Erased::new(self.layer.layer(inner))
    }

    fn role(&self) -> Role {
        self.layer.role()
    }

    fn join_budget(&mut self, budgets: &HashMap<String, Budget>) {
        self.layer = match self.payment.budget(budgets) {
            Some(budget) => self.layer.clone().budget(budget),
            None => self.layer.clone().without_budget(),
        };
    }

    fn keep_state_of(&mut self, old: &dyn Any) {
        if let Some(old) = old.downcast_ref::<Self>()
            && self.payment.continues(&old.payment)
        {
            self.layer.keep_state_of(&old.layer);
        }
    }

    fn budget(&self) -> Option<Budget> {
        self.layer.settings().budget.clone()
    }
}

impl FromValue for Backoff {
    fn from_value(value: &Value<'_>) -> Result<Self> {
        type Curve = fn(&mut Table<'_>) -> Result<Backoff>;
        const CURVES: &[(&str, Curve)] = &[
            ("exponential", |table| growing(table, "base", Backoff::exponential)),
            ("linear", |table| growing(table, "step", Backoff::linear)),
            ("decorrelated", |table| growing(table, "base", Backoff::decorrelated)),
            ("constant", |table| {
                table.require("delay", "the wait before each retry")?.read().map(Backoff::constant)
            }),
        ];
        let example = "a table such as { kind = \"exponential\", base = \"100ms\", max = \"10s\" }";
        let mut table = value.as_table().ok_or_else(|| value.expected(example))?;
        let (_, curve) = table.value("kind").map_or(Ok(CURVES[0]), |kind| kind.one_of(CURVES))?;
        let mut backoff = curve(&mut table)?;
        match table.get("jitter")? {
            Some(share @ 0.0..=1.0) => backoff = backoff.jitter(share),
            Some(_) => return Err(table.error("jitter", "must be from 0 to 1")),
            None => {}
        }
        if let Some(seed) = table.get("seed")? {
            backoff = backoff.seed(seed);
        }
        table.finish().map(|()| backoff)
    }
}

fn growing(
    table: &mut Table<'_>,
    first_key: &'static str,
    curve: fn(Duration, Duration) -> Backoff,
) -> Result<Backoff> {
    let (first, max): (Option<Duration>, Option<Duration>) =
        (table.get(first_key)?, table.get("max")?);
    if first.zip(max).is_some_and(|(first, max)| max < first) {
        return Err(table.error("max", format_args!("must be at least `{first_key}`")));
    }
    let default = Backoff::default();
    let first = first.unwrap_or(default.longest(1).duration());
    Ok(curve(first, max.unwrap_or(default.longest(u32::MAX).duration().max(first))))
}

pub(super) fn read_replay(options: &mut Options<'_>) -> Result<Arc<dyn Part>> {
    let layer = options.table.get("limit")?.map(ReplayLayer::new);
    Ok(Arc::new(options.on(layer.unwrap_or_default())?.layer))
}

impl Part for ReplayLayer {
    /// Bodies are recorded where a call enters the stack, so that all layers see one body type.
    fn wrap(&self, inner: Chain) -> Chain {
        inner
    }

    fn role(&self) -> Role {
        Describe::role(self)
    }

    fn replay(&self) -> Option<ReplayLayer> {
        Some(self.clone())
    }
}
