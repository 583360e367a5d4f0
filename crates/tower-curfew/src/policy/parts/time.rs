//! The kinds `timeout`, `deadline` and `propagate`.

use std::sync::Arc;

use tower_layer::Layer;

use super::{Chain, Options, Part};
use crate::check::{Describe, Role};
use crate::policy::table::{FromValue, Limit, Result, Value};
use crate::presets::erased::{Erased, boxing_bodies};
use crate::{DeadlineLayer, PropagateLayer, TimeoutHeader, TimeoutLayer};

#[derive(Debug)]
struct TimeoutPart {
    layer: TimeoutLayer,
    covers_body: bool,
}

pub(super) fn read_timeout(options: &mut Options<'_>) -> Result<Arc<dyn Part>> {
    let layer = options.table.get("limit")?.map(|Limit(limit)| TimeoutLayer::new(limit));
    let layer = options
        .on(layer.unwrap_or_default())?
        .flag("cooperative", TimeoutLayer::cooperative)?
        .set("grace", TimeoutLayer::grace)?
        .flag("keep_late_result", TimeoutLayer::keep_late_result)?
        .flag("signal_extension", TimeoutLayer::signal_extension)?
        .layer;
    let table = &mut options.table;
    if table.get("cooperative")? == Some(false) && layer.settings().mode.cooperative {
        return Err(table.error("cooperative", "must be true with `grace` or `keep_late_result`"));
    }
    if table.get("cover_readiness")? == Some(false) {
        let always = "must be true: a stack from a file always times the wait for readiness";
        return Err(table.error("cover_readiness", always));
    }
    Ok(Arc::new(TimeoutPart { layer, covers_body: table.flag("cover_body")? }))
}

impl Part for TimeoutPart {
    fn wrap(&self, inner: Chain) -> Chain {
        if self.covers_body {
            boxing_bodies(self.layer.clone().cover_body().layer(inner))
        } else {
            Erased::new(self.layer.layer(inner))
        }
    }

    fn role(&self) -> Role {
        self.layer.role()
    }
}

pub(super) fn read_deadline(options: &mut Options<'_>) -> Result<Arc<dyn Part>> {
    let layer = options.table.get("limit")?.map(|Limit(limit)| DeadlineLayer::new(limit));
    let setting = options
        .on(layer.unwrap_or_default())?
        .flag("ignore_callers", DeadlineLayer::ignore_callers)?
        .set("margin", DeadlineLayer::margin)?
        .flag("cover_body", DeadlineLayer::cover_body)?
        .flag("without_give_up_mark", DeadlineLayer::without_give_up_mark)?
        .flag("signal_extension", DeadlineLayer::signal_extension)?;
    Ok(Arc::new(setting.layer))
}

impl Part for DeadlineLayer {
    fn wrap(&self, inner: Chain) -> Chain {
        boxing_bodies(self.layer(inner))
    }

    fn role(&self) -> Role {
        Describe::role(self)
    }
}

pub(super) fn read_propagate(options: &mut Options<'_>) -> Result<Arc<dyn Part>> {
    let setting = options
        .on(PropagateLayer::new())?
        .set("header", PropagateLayer::header)?
        .set("margin", PropagateLayer::margin)?
        .flag("strict", PropagateLayer::strict)?;
    Ok(Arc::new(setting.layer))
}

impl FromValue for TimeoutHeader {
    fn from_value(value: &Value<'_>) -> Result<Self> {
        Ok(value.one_of(&Self::ALL.map(|header| (header.as_str(), header)))?.1)
    }
}

impl Part for PropagateLayer {
    fn wrap(&self, inner: Chain) -> Chain {
        Erased::new(self.layer(inner))
    }

    fn role(&self) -> Role {
        Describe::role(self)
    }
}
