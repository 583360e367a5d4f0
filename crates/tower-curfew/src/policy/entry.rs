//! One layer of a loaded stack.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use super::parts::Part;
use crate::base::budget::Budget;
use crate::check::{Role, Step};
use crate::{BulkheadHandle, CircuitBreakerHandle};

/// One layer of a [`Stack`](super::Stack). `Display` describes it.
///
/// The description is that of the moment it was looked up. Its handles go on working after a
/// reload that keeps the layer's name and kind.
#[derive(Clone, Debug)]
pub struct StackEntry {
    pub(super) name: String,
    pub(super) kind: &'static str,
    pub(super) line: usize,
    pub(super) part: Arc<dyn Part>,
}

impl StackEntry {
    /// Its `name`; by default its kind, then `timeout-2` for a second timeout, and so on.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its `kind`, such as `timeout`.
    pub fn kind(&self) -> &str {
        self.kind
    }

    /// The handle, if this is a breaker.
    pub fn breaker(&self) -> Option<CircuitBreakerHandle> {
        self.part.breaker()
    }

    /// The handle, if this is a bulkhead.
    pub fn bulkhead(&self) -> Option<BulkheadHandle> {
        self.part.bulkhead()
    }

    /// The budget, if this is a retry or a hedge that has one.
    pub fn budget(&self) -> Option<Budget> {
        self.part.budget()
    }

    pub(super) fn role(&self) -> Role {
        self.part.role()
    }

    pub(super) fn step(&self) -> Step {
        Step { name: self.name.clone(), line: Some(self.line), role: self.role() }
    }

    /// Takes over the state of its namesake in `old`, and joins the budget that it names.
    pub(super) fn succeed(&mut self, old: &[Self], budgets: &HashMap<String, Budget>) {
        // A layer that has just been read has no other holder.
        let Some(part) = Arc::get_mut(&mut self.part) else { return };
        part.join_budget(budgets);
        if let Some(old) = old.iter().find(|old| old.name == self.name) {
            part.keep_state_of(&*old.part);
        }
    }
}

impl fmt::Display for StackEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.step().fmt(f)
    }
}
