//! The kind `breaker`.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use tower_layer::Layer;

use super::options::Keys;
use super::{Chain, Options, Part};
use crate::base::body::{CoverBody, HeadOnly};
use crate::check::{Describe, Role};
use crate::policy::table::{FromValue, Result, Value};
use crate::presets::erased::{Erased, boxing_bodies};
use crate::{CircuitBreakerHandle, CircuitBreakerLayer as Breaker};

#[derive(Debug)]
struct BreakerPart {
    layer: Breaker,
    keys: Keys,
    covers_body: bool,
}

pub(super) fn read(options: &mut Options<'_>) -> Result<Arc<dyn Part>> {
    let layer = options
        .on(Breaker::new())?
        .set("failure_rate", Breaker::failure_rate)?
        .set("consecutive_failures", Breaker::consecutive_failures)?
        .set("slow_calls", |layer, SlowCalls(from, rate)| layer.slow_calls(from, rate))?
        .set("time_window", Breaker::time_window)?
        .set("count_window", Breaker::count_window)?
        .set("min_calls", Breaker::min_calls)?
        .set("open_for", Breaker::open_for)?
        .set("max_open_for", Breaker::max_open_for)?
        .set("probes", Breaker::probes)?
        .set("probe_timeout", Breaker::probe_timeout)?
        .set("cut_fails_after", Breaker::cut_fails_after)?
        .set("max_keys", Breaker::max_keys)?
        .layer;
    let table = &mut options.table;
    if table.value("time_window").is_some() && table.value("count_window").is_some() {
        return Err(table.error("count_window", "contradicts `time_window`"));
    }
    let (keys, covers_body) = (Keys::read(table)?, table.flag("cover_body")?);
    Ok(Arc::new(BreakerPart { layer, keys, covers_body }))
}

struct SlowCalls(Duration, f64);

impl FromValue for SlowCalls {
    fn from_value(value: &Value<'_>) -> Result<Self> {
        let example = "a table such as { slow_from = \"1s\", rate = 0.5 }";
        let mut table = value.as_table().ok_or_else(|| value.expected(example))?;
        let from = table.require("slow_from", "the time from which a call is slow")?.read()?;
        let rate = table.require("rate", "the share of slow calls that opens it")?.read()?;
        if from == Duration::ZERO {
            return Err(table.error("slow_from", "must be above zero"));
        }
        if !(rate > 0.0 && rate <= 1.0) {
            return Err(table.error("rate", "must be above 0 and at most 1"));
        }
        table.finish().map(|()| Self(from, rate))
    }
}

impl Part for BreakerPart {
    fn wrap(&self, inner: Chain) -> Chain {
        let layer = self.layer.clone();
        if self.covers_body {
            boxing_bodies(layer.in_modes::<_, CoverBody>(self.keys).layer(inner))
        } else {
            Erased::new(layer.in_modes::<_, HeadOnly>(self.keys).layer(inner))
        }
    }

    fn role(&self) -> Role {
        self.layer.role().keyed(self.keys.per_authority)
    }

    fn keep_state_of(&mut self, old: &dyn Any) {
        // With keys, the one breaker is only a switch for all, so its state means something else.
        if let Some(old) = old.downcast_ref::<Self>()
            && old.keys.per_authority == self.keys.per_authority
        {
            self.layer.keep_state_of(&old.layer);
        }
    }

    fn breaker(&self) -> Option<CircuitBreakerHandle> {
        Some(self.layer.handle())
    }
}
