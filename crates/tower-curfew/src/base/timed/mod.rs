//! A call under a time limit: the core of `TimeoutLayer` and `DeadlineLayer`.

mod future;
mod watch;

use std::pin::Pin;
use std::sync::{Arc, LazyLock};

pub(crate) use future::Timed;
pub use watch::TimeWatch;

use super::clock::Span;
use super::label::{Hook, Label};
use super::signal::TimeoutInfo;

pub(crate) type HookFuture = Pin<Box<dyn Future<Output = ()> + Send>>;

/// What happens to the work when its time is up.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Mode {
    /// Fire the signal and wait, instead of dropping the work.
    pub(crate) cooperative: bool,
    /// How long a cooperative layer waits.
    pub(crate) grace: Span,
    pub(crate) keep_late_result: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) label: Label,
    pub(crate) mode: Mode,
    pub(crate) on_timeout: Option<Hook<dyn Fn(TimeoutInfo) -> HookFuture + Send + Sync>>,
    /// Put the signal in the request's extensions.
    pub(crate) signal_extension: bool,
    /// The limit is this process's own choice, so a breaker may hold the dependency to it.
    pub(crate) is_local: bool,
}

impl Settings {
    pub(crate) fn named(layer: &str) -> Self {
        Self {
            label: Label::new(layer),
            mode: Mode { cooperative: false, grace: Span::UNLIMITED, keep_late_result: false },
            on_timeout: None,
            signal_extension: false,
            is_local: true,
        }
    }
}

/// Settings that cost no reference count per call while they are a plain `TimeoutLayer`'s.
#[derive(Clone, Debug, Default)]
pub(crate) struct SharedSettings(Option<Arc<Settings>>);

static PLAIN_TIMEOUT: LazyLock<Settings> = LazyLock::new(|| Settings::named("timeout"));

impl SharedSettings {
    pub(crate) fn new(settings: Settings) -> Self {
        Self(Some(Arc::new(settings)))
    }

    #[inline]
    pub(crate) fn get(&self) -> &Settings {
        self.0.as_deref().unwrap_or_else(|| &PLAIN_TIMEOUT)
    }

    pub(crate) fn edit(&mut self) -> &mut Settings {
        Arc::make_mut(self.0.get_or_insert_with(|| Arc::new(PLAIN_TIMEOUT.clone())))
    }
}
