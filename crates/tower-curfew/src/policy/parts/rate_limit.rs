//! The kind `rate_limit`.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use tower_layer::Layer;

use super::options::Keys;
use super::{Chain, Options, Part};
use crate::RateLimitLayer;
use crate::check::{Describe, Role};
use crate::policy::table::Result;
use crate::presets::erased::Erased;

#[derive(Debug)]
struct RateLimitPart {
    layer: RateLimitLayer,
    keys: Keys,
}

pub(super) fn read(options: &mut Options<'_>) -> Result<Arc<dyn Part>> {
    let calls = options.table.require("calls", "how many calls may start in each `per`")?.read()?;
    let per = options.table.get("per")?.unwrap_or(Duration::from_secs(1));
    let layer = options
        .on(RateLimitLayer::new(calls, per))?
        .set("burst", RateLimitLayer::burst)?
        .set("max_wait", RateLimitLayer::max_wait)?
        .set("queue", RateLimitLayer::queue)?
        .set("max_keys", RateLimitLayer::max_keys)?
        .layer;
    Ok(Arc::new(RateLimitPart { layer, keys: Keys::read(&mut options.table)? }))
}

impl Part for RateLimitPart {
    fn wrap(&self, inner: Chain) -> Chain {
        Erased::new(self.layer.clone().in_modes(self.keys).layer(inner))
    }

    fn role(&self) -> Role {
        self.layer.role().keyed(self.keys.per_authority)
    }

    fn keep_state_of(&mut self, old: &dyn Any) {
        if let Some(old) = old.downcast_ref::<Self>() {
            self.layer.keep_state_of(&old.layer);
        }
    }
}
