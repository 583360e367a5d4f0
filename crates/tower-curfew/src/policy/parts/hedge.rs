//! The kind `hedge`.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;

use tower_layer::Layer;

use super::budget::Payment;
use super::{Chain, Options, Part};
use crate::check::{Describe, Role};
use crate::policy::table::Result;
use crate::presets::erased::Erased;
use crate::{Budget, HedgeLayer};

#[derive(Debug)]
struct HedgePart {
    layer: HedgeLayer,
    payment: Payment,
}

pub(super) fn read(options: &mut Options<'_>) -> Result<Arc<dyn Part>> {
    let table = &mut options.table;
    let layer = match (table.get("after")?, table.get("percentile")?) {
        (Some(_), Some(_)) => return Err(table.error("percentile", "contradicts `after`")),
        (Some(delay), None) => HedgeLayer::after(delay),
        (None, percentile) => percentile.map(HedgeLayer::percentile).unwrap_or_default(),
    };
    let layer = options
        .on(layer)?
        .set("min_delay", HedgeLayer::min_delay)?
        .set("max_hedges", HedgeLayer::max_hedges)?
        .flag("hedge_failures", HedgeLayer::hedge_failures)?
        .layer;
    Ok(Arc::new(HedgePart { layer, payment: Payment::read(options)? }))
}

impl Part for HedgePart {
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
        let Some(old) = old.downcast_ref::<Self>() else { return };
        if self.payment.continues(&old.payment) {
            self.layer.keep_state_of(&old.layer);
        } else {
            self.layer.keep_state_of(&old.layer.clone().without_budget());
        }
    }

    fn budget(&self) -> Option<Budget> {
        self.layer.settings().budget.clone()
    }
}
