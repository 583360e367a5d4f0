//! The policy in force, and the change from one version of it to the next.

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use super::document::{Document, Plan};
use super::error::{excerpt, listed};
use super::table::Result;
use super::{PolicyError, ServerStack, Stack, file};
use crate::base::budget::Budget;
use crate::base::event::Listener;
use crate::base::sync::{Mutex, lock};

/// Named stacks from a file or from text. Clones are the same policy.
///
/// ```no_run
/// use tower_curfew::policy::Policy;
///
/// let policy = Policy::load("policy.toml")?;
/// let orders = policy.stack("orders")?;
/// // Later, on a signal. Services made from `orders` follow.
/// policy.reload()?;
/// # Ok::<(), tower_curfew::policy::PolicyError>(())
/// ```
#[derive(Clone)]
pub struct Policy(Arc<Shared>);

struct Shared {
    file: Option<PathBuf>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    text: String,
    listeners: Vec<Arc<dyn Listener>>,
    stacks: Vec<Stack>,
    budgets: HashMap<String, Budget>,
}

impl Policy {
    /// Reads a TOML file of up to 1 MiB. For text in memory, use `str::parse`.
    ///
    /// # Errors
    ///
    /// The file cannot be read, or something in it is not allowed.
    pub fn load(file: impl AsRef<Path>) -> Result<Self> {
        let policy = Self::empty(Some(file.as_ref().to_owned()));
        policy.reload().map(|()| policy)
    }

    fn empty(file: Option<PathBuf>) -> Self {
        Self(Arc::new(Shared { file, state: Mutex::default() }))
    }

    /// Sends the events of every layer to `listener`: in stacks that are in use too, and after a
    /// reload.
    pub fn add_listener(&self, listener: impl Listener) {
        let mut state = lock(&self.0.state);
        state.listeners.push(Arc::new(listener));
        let text = state.text.clone();
        let outcome = state.replace(text);
        debug_assert!(outcome.is_ok(), "the text in force was accepted before");
    }

    /// Reads the file again, blocking while it does.
    ///
    /// Calls in flight finish under the old policy. A layer that keeps its stack, name and kind
    /// keeps its state, and so does a budget that keeps its name.
    ///
    /// # Errors
    ///
    /// As for [`load`](Self::load); or a stack in use is gone, or has gained or lost its
    /// `deadline` layer; or the policy did not come from a file. The old policy stays in force.
    pub fn reload(&self) -> Result<()> {
        let Some(path) = self.0.file.as_deref() else {
            return Err(PolicyError::new("this policy has no file; use `reload_from`"));
        };
        // Read under the lock, so that of two reloads the later text wins.
        let mut state = lock(&self.0.state);
        let outcome = file::read(path).and_then(|text| state.replace(text));
        outcome.map_err(|error| error.in_file(Some(path)))
    }

    /// Like [`reload`](Self::reload), from `text`.
    ///
    /// # Errors
    ///
    /// The text is refused, and the old policy stays in force.
    pub fn reload_from(&self, text: &str) -> Result<()> {
        file::check_size(text.len())?;
        lock(&self.0.state).replace(text.to_owned())
    }

    fn stack_names(&self) -> Vec<String> {
        self.stacks().iter().map(Stack::name).collect()
    }

    /// The stacks, in the file's order.
    pub fn stacks(&self) -> Vec<Stack> {
        lock(&self.0.state).stacks.clone()
    }

    /// The stack with this name.
    ///
    /// # Errors
    ///
    /// There is none. The message lists those that there are.
    pub fn stack(&self, name: &str) -> Result<Stack> {
        let found = lock(&self.0.state).stacks.iter().find(|s| s.plan().name == name).cloned();
        found.ok_or_else(|| {
            let (name, names) = (excerpt(name), self.stack_names());
            let names = listed(names.iter().map(String::as_str));
            PolicyError::new(format_args!("no stack is named `{name}`; the policy has {names}"))
                .in_file(self.0.file.as_deref())
        })
    }

    /// The stack with this name, as a layer for a server: it has `Error = Infallible`.
    ///
    /// # Errors
    ///
    /// There is no such stack, or it does not begin with a `deadline` layer.
    pub fn server(&self, name: &str) -> Result<ServerStack> {
        let stack = self.stack(name)?;
        if !stack.is_server() {
            let error = stack.plan().error("a server's stack must begin with a `deadline` layer");
            return Err(error.in_file(self.0.file.as_deref()));
        }
        Ok(ServerStack(stack))
    }
}

impl FromStr for Policy {
    type Err = PolicyError;

    fn from_str(text: &str) -> Result<Self> {
        let policy = Self::empty(None);
        policy.reload_from(text).map(|()| policy)
    }
}

impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (file, stacks) = (&self.0.file, self.stack_names());
        f.debug_struct("Policy").field("file", file).field("stacks", &stacks).finish()
    }
}

impl State {
    fn replace(&mut self, text: String) -> Result<()> {
        let Document { stacks: plans, mut budgets } = Document::read(&text, &self.listeners)?;
        self.check_stacks_in_use(&plans)?;

        // Taking over state changes what running calls share, so nothing below may fail.
        for (name, budget) in &mut budgets {
            if let Some(old) = self.budgets.get(name) {
                budget.keep_state_of(old);
            }
        }
        let mut old: HashMap<_, _> = self.stacks.drain(..).map(|s| (s.name(), s)).collect();
        for mut plan in plans {
            let stack = old.remove(&plan.name);
            let before = stack.as_ref().map(Stack::plan);
            for entry in &mut plan.entries {
                entry.succeed(before.as_ref().map_or(&[], |plan| &plan.entries), &budgets);
            }
            self.stacks.push(match stack {
                Some(stack) => stack.following(plan),
                None => Stack::new(plan),
            });
        }
        (self.text, self.budgets) = (text, budgets);
        Ok(())
    }

    fn check_stacks_in_use(&self, plans: &[Plan]) -> Result<()> {
        let plans: HashMap<_, _> = plans.iter().map(|plan| (&plan.name, plan)).collect();
        for old in self.stacks.iter().filter(|stack| stack.is_in_use()).map(Stack::plan) {
            let Some(new) = plans.get(&old.name) else {
                let problem = format!("`{}` is in use, so a reload must keep it", old.name);
                return Err(PolicyError::new(problem).at_key("stacks"));
            };
            if new.is_server() != old.is_server() {
                let verb = if old.is_server() { "remove its" } else { "add a" };
                return Err(new.error(&format!("is in use, so a reload cannot {verb} `deadline`")));
            }
        }
        Ok(())
    }
}

impl Plan {
    fn error(&self, problem: &str) -> PolicyError {
        PolicyError::new(problem).on_line(self.line).at_key(&format!("stacks.{}", self.name))
    }
}
