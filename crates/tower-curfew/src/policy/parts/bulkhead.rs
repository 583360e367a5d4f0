//! The kind `bulkhead`.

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
use crate::{BulkheadHandle, BulkheadLayer};

#[derive(Debug)]
struct BulkheadPart {
    layer: BulkheadLayer,
    keys: Keys,
    covers_body: bool,
}

pub(super) fn read(options: &mut Options<'_>) -> Result<Arc<dyn Part>> {
    let layer = options.table.get("limit")?.map(BulkheadLayer::new);
    let layer = options
        .on(layer.unwrap_or_default())?
        .set("queue", BulkheadLayer::queue)?
        .set("max_wait", BulkheadLayer::max_wait)?
        .flag("without_shedding", BulkheadLayer::without_shedding)?
        .set("codel", |layer, CoDel(target, interval)| layer.codel(target, interval))?
        .flag("adaptive", BulkheadLayer::adaptive)?
        .set("max_keys", BulkheadLayer::max_keys)?
        .layer;
    let (keys, covers_body) = (Keys::read(&mut options.table)?, options.table.flag("cover_body")?);
    Ok(Arc::new(BulkheadPart { layer, keys, covers_body }))
}

struct CoDel(Duration, Duration);

impl FromValue for CoDel {
    fn from_value(value: &Value<'_>) -> Result<Self> {
        let example = "a table such as { target = \"5ms\", interval = \"100ms\" }";
        let mut table = value.as_table().ok_or_else(|| value.expected(example))?;
        let target = table.require("target", "the longest wait under overload")?.read()?;
        let interval = table.require("interval", "the longest wait otherwise")?.read()?;
        table.finish()?;
        let trial = BulkheadLayer::default().codel(target, interval).validate();
        trial.map_err(|refused| table.error(refused.setting(), refused.requirement()))?;
        Ok(Self(target, interval))
    }
}

impl Part for BulkheadPart {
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
        if let Some(old) = old.downcast_ref::<Self>() {
            self.layer.keep_state_of(&old.layer);
        }
    }

    fn bulkhead(&self) -> Option<BulkheadHandle> {
        Some(self.layer.handle())
    }
}
