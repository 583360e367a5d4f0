//! What every layer has besides its own settings: names, a listener, and a refused setting.

use std::any::Any;
use std::fmt;
use std::sync::{Arc, OnceLock};

use super::clock::Tick;
use super::context::CallContext;
use super::event::{Event, EventKind, Listener};
use super::marks::OperationKey;
use super::trace::{self, Cause};

/// A setting that a layer refuses.
///
/// No constructor panics on one. The layer's `validate` returns this error, and a layer that is
/// used all the same fails every call with it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{setting}` {requirement}")]
pub struct SettingError {
    setting: &'static str,
    requirement: &'static str,
}

impl SettingError {
    pub(crate) const fn new(setting: &'static str, requirement: &'static str) -> Self {
        Self { setting, requirement }
    }

    /// The name of the setting.
    pub fn setting(&self) -> &str {
        self.setting
    }

    #[cfg(feature = "serde")]
    pub(crate) fn requirement(&self) -> &'static str {
        self.requirement
    }
}

#[derive(Clone)]
pub(crate) struct Label(Arc<Parts>);

#[derive(Clone)]
struct Parts {
    layer: Arc<str>,
    stack: Option<Arc<str>>,
    listeners: Vec<Arc<dyn Listener>>,
    invalid: Option<SettingError>,
    /// The name that the layer was made with, which tells its kind.
    kind: Arc<str>,
    memo: OnceLock<Arc<dyn Any + Send + Sync>>,
}

impl Label {
    pub(crate) fn new(layer: &str) -> Self {
        let kind: Arc<str> = layer.into();
        Self(Arc::new(Parts {
            layer: Arc::clone(&kind),
            stack: None,
            listeners: Vec::new(),
            invalid: None,
            kind,
            memo: OnceLock::new(),
        }))
    }

    /// What `make` derives from the layer's kind, kept until a name changes. One type fits.
    #[cfg_attr(not(feature = "metrics"), allow(dead_code))]
    pub(crate) fn memo<T: Any + Send + Sync>(&self, make: impl FnOnce(&str) -> T) -> Option<&T> {
        self.0.memo.get_or_init(|| Arc::new(make(&self.0.kind))).downcast_ref()
    }

    fn renamed(&mut self) -> &mut Parts {
        let parts = Arc::make_mut(&mut self.0);
        parts.memo.take();
        parts
    }

    pub(crate) fn layer(&self) -> &str {
        &self.0.layer
    }

    pub(crate) fn stack(&self) -> Option<&str> {
        self.0.stack.as_deref()
    }

    #[inline]
    pub(crate) fn invalid(&self) -> Option<&SettingError> {
        self.0.invalid.as_ref()
    }

    pub(crate) fn set_layer(&mut self, name: &str) {
        self.renamed().layer = name.into();
    }

    pub(crate) fn set_stack(&mut self, name: &str) {
        self.renamed().stack = Some(name.into());
    }

    pub(crate) fn add_listener(&mut self, listener: Arc<dyn Listener>) {
        Arc::make_mut(&mut self.0).listeners.push(listener);
    }

    /// Refuses `setting` unless `valid`. The first refusal stays.
    pub(crate) fn require(
        &mut self,
        valid: bool,
        setting: &'static str,
        requirement: &'static str,
    ) {
        if !valid {
            self.refuse(SettingError::new(setting, requirement));
        }
    }

    pub(crate) fn refuse(&mut self, error: SettingError) {
        tracing::error!(layer = self.layer(), "invalid setting: {error}");
        Arc::make_mut(&mut self.0).invalid.get_or_insert(error);
    }

    /// Whether anybody wants the events of a healthy call.
    #[inline]
    pub(crate) fn is_observed(&self) -> bool {
        !self.0.listeners.is_empty() || trace::wants_healthy_calls()
    }

    /// Reports that `call` has reached this layer.
    #[inline]
    pub(crate) fn emit_called(&self, call: &CallContext) {
        if self.is_observed() {
            self.emit(Some(call), EventKind::Called);
        }
    }

    /// Sends an event to tracing and the listeners. Never call this under a lock.
    #[inline]
    pub(crate) fn emit(&self, call: Option<&CallContext>, kind: EventKind<'_>) {
        self.emit_caused(call, kind, None);
    }

    /// [`emit`](Self::emit), for an event that follows from a failed attempt.
    #[inline(never)]
    pub(crate) fn emit_caused(
        &self,
        call: Option<&CallContext>,
        kind: EventKind<'_>,
        cause: Option<Cause>,
    ) {
        self.deliver(&Event {
            label: self,
            key: call.and_then(|call| call.key()),
            attempt: call.map(|call| call.frame.attempt()),
            deadline: call.map_or(Tick::NEVER, CallContext::deadline),
            kind,
            cause,
        });
    }

    fn deliver(&self, event: &Event<'_>) {
        trace::write(event);
        for listener in &self.0.listeners {
            listener.on_event(event);
        }
    }
}

/// A layer and what it knew of one call, for an event that comes from another task or later.
#[derive(Clone, Debug)]
pub(crate) struct Reporter {
    pub(crate) label: Label,
    pub(crate) key: Option<OperationKey>,
    pub(crate) attempt: Option<u32>,
    pub(crate) deadline: Tick,
}

impl Reporter {
    pub(crate) fn of(label: &Label, call: &CallContext) -> Self {
        let (key, attempt) = (call.key().cloned(), Some(call.frame.attempt()));
        Self { label: label.clone(), key, attempt, deadline: call.deadline() }
    }

    pub(crate) fn emit(&self, kind: EventKind<'_>) {
        let Self { ref label, ref key, attempt, deadline } = *self;
        label.deliver(&Event { label, key: key.as_ref(), attempt, deadline, kind, cause: None });
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "layer `{}`", self.layer())?;
        self.stack().map_or(Ok(()), |stack| write!(f, " of stack `{stack}`"))
    }
}

impl fmt::Debug for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The options that every layer has. The layer provides `label` and `label_mut`.
macro_rules! label_options {
    () => {
        /// Names this layer in errors, events and metrics.
        #[must_use]
        pub fn name(mut self, name: &str) -> Self {
            self.label_mut().set_layer(name);
            self
        }

        /// Names the stack that this layer belongs to, usually after the dependency.
        #[must_use]
        pub fn stack(mut self, name: &str) -> Self {
            self.label_mut().set_stack(name);
            self
        }

        /// Sends this layer's events to `listener`, as well as to any given before.
        #[must_use]
        pub fn listener(mut self, listener: impl $crate::Listener) -> Self {
            self.label_mut().add_listener(std::sync::Arc::new(listener));
            self
        }

        /// Checks the settings now, rather than by failing every call.
        ///
        /// # Errors
        ///
        /// The first setting that this layer refused.
        pub fn validate(self) -> Result<Self, $crate::SettingError> {
            self.label().invalid().cloned().map_or(Ok(self), Err)
        }
    };
}

pub(crate) use label_options;

/// A user's closure, kept where the rest of the settings derive `Debug` and `Clone`.
pub(crate) struct Hook<F: ?Sized>(pub(crate) Arc<F>);

impl<F: ?Sized> Clone for Hook<F> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<F: ?Sized> fmt::Debug for Hook<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<closure>")
    }
}
