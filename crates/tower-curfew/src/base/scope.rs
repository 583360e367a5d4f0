//! Carrying the current deadline and signal into other work, or leaving them behind.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project::pin_project;
use tokio::task::JoinHandle;

use super::clock::Tick;
use super::context::CallContext;
use super::deadline::Deadline;
use super::event::EventKind;
use super::frame::{Frame, flag};
use super::signal::Signal;

/// A call's deadline and signal, as a value that can go to another task or thread.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// use std::time::Duration;
/// use tower_curfew::{Deadline, Scope};
///
/// let deadline = Deadline::after(Duration::from_secs(1));
/// let scope = deadline.scope(async { Scope::current() }).await;
/// let seen = std::thread::spawn(move || scope.run_blocking(Deadline::current));
/// assert_eq!(seen.join().unwrap(), Some(deadline));
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Scope {
    deadline: Option<Deadline>,
    signal: Signal,
}

impl Scope {
    /// The scope of the call being polled.
    pub fn current() -> Self {
        Self { deadline: Deadline::current(), signal: Signal::current() }
    }

    /// The call's deadline, if it has one.
    pub fn deadline(&self) -> Option<Deadline> {
        self.deadline
    }

    /// The call's signal.
    pub fn signal(&self) -> &Signal {
        &self.signal
    }

    /// Makes this scope current while `work` is polled. The work is told to stop, never cut.
    pub fn run<F: Future>(self, work: F) -> Scoped<F> {
        Scoped { context: self.context(), work, joins: false, _overrun: Some(Overrun(self.signal)) }
    }

    /// Makes this scope current while `work` runs.
    pub fn run_blocking<T>(self, work: impl FnOnce() -> T) -> T {
        let mut context = self.context();
        let _overrun = Overrun(self.signal);
        context.enter(work)
    }

    fn context(&self) -> CallContext {
        CallContext::sharing(self.deadline, self.signal.clone())
    }
}

/// `tokio::spawn`, with the current deadline and signal carried into the task.
///
/// # Panics
///
/// Outside a tokio runtime.
pub fn spawn<F>(work: F) -> JoinHandle<F::Output>
where
    F: Future + Send + 'static,
    F::Output: Send + 'static,
{
    tokio::spawn(Scope::current().run(work))
}

/// `tokio::task::spawn_blocking`, with the current deadline and signal carried into the closure.
///
/// # Panics
///
/// Outside a tokio runtime.
pub fn spawn_blocking<F, T>(work: F) -> JoinHandle<T>
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    let scope = Scope::current();
    tokio::task::spawn_blocking(move || scope.run_blocking(work))
}

/// Polls `work` with no deadline and a signal of its own, whoever polls it.
///
/// Use it for cleanup after a timeout, and for work that several callers share. A layer reads the
/// scope in `call`, so make the call inside: `detach(async { client.call(request).await })`.
pub fn detach<F: Future>(work: F) -> Scoped<F> {
    Scoped { context: CallContext::under(Frame::OUTSIDE), work, joins: false, _overrun: None }
}

/// A future that runs in a scope of its own.
#[pin_project]
#[derive(Debug)]
#[must_use = "futures do nothing unless polled"]
pub struct Scoped<F> {
    context: CallContext,
    #[pin]
    work: F,
    /// Has yet to take on the scope of whoever polls it first.
    joins: bool,
    _overrun: Option<Overrun>,
}

impl<F> Scoped<F> {
    pub(crate) fn until(deadline: Deadline, work: F) -> Self {
        let mut context = CallContext::under(Frame::current());
        context.shorten(deadline);
        Self { context, work, joins: true, _overrun: None }
    }
}

impl<F: Future> Future for Scoped<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        // In `outer.scope(inner.scope(work))`, the inner one is made before the outer is current.
        if std::mem::take(this.joins) && Frame::current().has(flag::ACTIVE) {
            let mut joined = CallContext::under(Frame::current());
            if let Some(deadline) = this.context.frame.deadline() {
                joined.shorten(deadline);
            }
            *this.context = joined;
        }
        let output = ready!(this.context.enter(|| this.work.poll(cx)));
        this.context.settle();
        *this._overrun = None;
        Poll::Ready(output)
    }
}

/// Reports, as carried work ends, how long it went on after its signal fired.
#[derive(Debug)]
struct Overrun(Signal);

impl Drop for Overrun {
    fn drop(&mut self) {
        if let Some(reporter) = self.0.reporter()
            && let Some((_, fired_at)) = self.0.firing()
        {
            let duration = Tick::now().since(fired_at).duration();
            reporter.emit(EventKind::Overran { duration });
        }
    }
}
