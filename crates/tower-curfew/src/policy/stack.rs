//! One named stack, through every reload.

use std::fmt;
use std::sync::Arc;

use http::{Request, Response};
use tower_layer::Layer;

use super::document::Plan;
use super::{StackEntry, StackService, Traffic};
use crate::Body;
use crate::base::BoxError;
use crate::base::sync::{Mutex, lock};
use crate::check::{Outline, Sealed};
use crate::presets::erased::Shareable;

/// A stack of a [`Policy`](super::Policy), as a layer for any HTTP or gRPC service.
///
/// It follows the policy's reloads. Its clones and their services share each layer's state.
/// `Display` describes it, one layer a line.
#[derive(Clone, Debug)]
pub struct Stack(Arc<Mutex<Arc<Plan>>>);

impl Stack {
    pub(super) fn new(plan: Plan) -> Self {
        Self(Arc::new(Mutex::new(Arc::new(plan))))
    }

    pub(super) fn following(self, plan: Plan) -> Self {
        let _old = std::mem::replace(&mut *lock(&self.0), Arc::new(plan));
        self
    }

    pub(super) fn plan(&self) -> Arc<Plan> {
        Arc::clone(&lock(&self.0))
    }

    /// Whether anybody but the policy holds it.
    pub(super) fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// The stack's name.
    pub fn name(&self) -> String {
        self.plan().name.clone()
    }

    /// Whether it begins with a `deadline` layer.
    pub fn is_server(&self) -> bool {
        self.plan().is_server()
    }

    /// What the file states about its load and its dependency.
    pub fn traffic(&self) -> Traffic {
        self.plan().traffic
    }

    /// Its layers as they are now, outermost first.
    pub fn entries(&self) -> Vec<StackEntry> {
        self.plan().entries.clone()
    }

    /// The layer with this name.
    pub fn entry(&self, name: &str) -> Option<StackEntry> {
        self.plan().entries.iter().find(|entry| entry.name() == name).cloned()
    }
}

impl<S, B> Layer<S> for Stack
where
    S: Shareable<Request<Body>, Response = Response<B>>,
    B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    type Service = StackService;

    fn layer(&self, inner: S) -> StackService {
        StackService::new(self.clone(), inner)
    }
}

impl fmt::Display for Stack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plan = self.plan();
        write!(f, "stack `{}`", plan.name)?;
        plan.entries.iter().try_for_each(|entry| write!(f, "\n  {entry}"))
    }
}

impl Sealed for Stack {
    fn outline(&self) -> Outline {
        let plan = self.plan();
        Outline {
            stack: Some(plan.name.clone()),
            steps: plan.entries.iter().map(StackEntry::step).collect(),
            facts: plan.traffic.facts,
            allowed: plan.allowed.clone(),
        }
    }
}
