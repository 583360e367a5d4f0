//! Each kind of layer: the keys that it reads, and how it joins a stack.

mod breaker;
pub(super) mod budget;
mod bulkhead;
mod hedge;
mod marks;
mod options;
mod rate_limit;
mod retry;
mod stand_in;
mod time;

use std::any::Any;
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use http::{Request, Response};

use self::options::Options;
use super::StackEntry;
use super::error::listed;
use super::table::{Name, Result, Value};
use crate::base::budget::Budget;
use crate::base::event::Listener;
use crate::check::Role;
use crate::presets::erased::Erased;
use crate::presets::outgoing::Outgoing;
use crate::{Body, BulkheadHandle, CircuitBreakerHandle, ReplayLayer};

/// Some layers around a transport. All of them take and give the same types.
pub(super) type Chain = Erased<Request<Outgoing>, Response<Body>>;

/// A layer, with the options that in code would change its type.
pub(super) trait Part: Any + fmt::Debug + Send + Sync {
    fn wrap(&self, inner: Chain) -> Chain;

    fn role(&self) -> Role;

    /// Takes over the state of `old`, if that is of the same kind.
    fn keep_state_of(&mut self, _old: &dyn Any) {}

    /// Takes up the shared budget that it names.
    fn join_budget(&mut self, _budgets: &HashMap<String, Budget>) {}

    fn breaker(&self) -> Option<CircuitBreakerHandle> {
        None
    }

    fn bulkhead(&self) -> Option<BulkheadHandle> {
        None
    }

    fn budget(&self) -> Option<Budget> {
        None
    }

    fn replay(&self) -> Option<ReplayLayer> {
        None
    }
}

/// What a layer takes from the rest of the file.
pub(super) struct Surroundings<'a> {
    pub(super) stack: &'a str,
    pub(super) listeners: &'a [Arc<dyn Listener>],
    pub(super) budgets: &'a HashMap<String, Budget>,
}

type Read = fn(&mut Options<'_>) -> Result<Arc<dyn Part>>;

const KINDS: &[(&str, Read)] = &[
    ("timeout", time::read_timeout),
    ("deadline", time::read_deadline),
    ("propagate", time::read_propagate),
    ("retry", retry::read),
    ("replay", retry::read_replay),
    ("hedge", hedge::read),
    ("breaker", breaker::read),
    ("bulkhead", bulkhead::read),
    ("rate_limit", rate_limit::read),
    ("fallback", stand_in::read_fallback),
    ("last_good", stand_in::read_last_good),
    ("idempotency_key", marks::read_idempotency_key),
    ("grpc_methods", marks::read_grpc_methods),
];

/// Reads the layer that follows the `outer` ones.
pub(super) fn read(
    value: &Value<'_>,
    surroundings: &Surroundings<'_>,
    outer: &[StackEntry],
) -> Result<StackEntry> {
    let example = "a table such as { kind = \"timeout\", limit = \"2s\" }";
    let mut table = value.as_table().ok_or_else(|| value.expected(example))?;
    let kinds = format!("one of {}", listed(KINDS.iter().map(|(kind, _)| *kind)));
    let (kind, read) = table.require("kind", &kinds)?.one_of(KINDS)?;
    let name = match (table.get("name")?, outer.iter().filter(|outer| outer.kind == kind).count()) {
        (Some(Name(name)), _) => name,
        (None, 0) => kind.to_owned(),
        (None, before) => format!("{kind}-{}", before + 1),
    };
    if let Some(other) = outer.iter().find(|outer| outer.name == name) {
        let taken = format!("must be unique, but line {} has a `{name}` too", other.line);
        return Err(table.error("name", taken));
    }
    let mut options = Options { table, surroundings, name: &name };
    let part = read(&mut options)?;
    options.table.finish()?;
    Ok(StackEntry { name, kind, line: value.place.line(), part })
}
