//! Budgets: the file's shared ones, and how a retry or a hedge pays.

use std::collections::HashMap;

use super::Options;
use crate::Budget;
use crate::policy::error::{excerpt, listed};
use crate::policy::table::{Result, Table};

pub(in crate::policy) fn read(mut table: Table<'_>) -> Result<Budget> {
    let default = Budget::new().terms();
    let budget = Budget::new().ratio(table.get("ratio")?.unwrap_or(default.ratio)).reserve(
        table.get("reserve")?.unwrap_or(default.reserve),
        table.get("refill_per_second")?.unwrap_or(default.refill_per_second),
    );
    table.finish()?;
    budget.check().map_err(|refused| table.error(refused.setting(), refused.requirement()))?;
    Ok(budget)
}

/// What a layer's `budget` and `without_budget` keys say.
#[derive(Debug)]
pub(super) enum Payment {
    Own(Budget),
    /// The budget is joined last, once it has taken over the state of its namesake.
    Shared(String),
    Nothing,
}

impl Payment {
    pub(super) fn read(options: &mut Options<'_>) -> Result<Self> {
        let (table, budgets) = (&mut options.table, options.surroundings.budgets);
        let value = match (table.value("budget"), table.flag("without_budget")?) {
            (None, false) => return Ok(Self::Own(Budget::new())),
            (None, true) => return Ok(Self::Nothing),
            (Some(value), false) => value,
            (Some(value), true) => return Err(value.place.error("contradicts `without_budget`")),
        };
        match (value.as_table(), value.as_str()) {
            (Some(terms), _) => read(terms).map(Self::Own),
            (_, Some(name)) if budgets.contains_key(name) => Ok(Self::Shared(name.to_owned())),
            (_, Some(name)) => {
                let mut names: Vec<_> = budgets.keys().map(String::as_str).collect();
                names.sort_unstable();
                let known = if names.is_empty() { "none".into() } else { listed(names) };
                let name = excerpt(name);
                let problem = format!("there is no `[budgets.{name}]`; the file has {known}");
                Err(value.place.error(problem))
            }
            _ => Err(value.expected(
                "a table such as { ratio = 0.2 } or the name of one in `[budgets]` \
                 (for none, write `without_budget = true`)",
            )),
        }
    }

    pub(super) fn budget(&self, shared: &HashMap<String, Budget>) -> Option<Budget> {
        match self {
            Self::Own(budget) => Some(budget.clone()),
            Self::Shared(name) => shared.get(name).cloned(),
            Self::Nothing => None,
        }
    }

    /// Whether the layer's budget goes on from `old`'s. A shared one must not be drawn in.
    pub(super) fn continues(&self, old: &Self) -> bool {
        matches!((self, old), (Self::Own(_), Self::Own(_)))
    }
}
