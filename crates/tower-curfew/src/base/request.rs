//! What layers need to know about a request and its response, whatever their types.

use std::ops::{Deref, DerefMut};

use http::{Extensions, HeaderMap, Method, StatusCode};

use super::deadline::Deadline;
use super::marks::{Attempt, Idempotent, LongStream, OperationKey, Seen};
use super::signal::Signal;
use super::{grpc, headers};

/// Lets a type of your own go through the layers. Every method has a default.
///
/// `http::Request` needs no glue, and a type from another crate goes in [`Plain`].
///
/// ```
/// #[derive(Clone)]
/// struct Lookup(u64);
///
/// impl tower_curfew::Call for Lookup {}
/// ```
pub trait Call {
    /// The deadline that this request carries. The current scope counts in any case; carry one
    /// too where the scope cannot reach, as behind a `Buffer`.
    fn deadline(&self) -> Option<Deadline> {
        None
    }

    /// Stores the deadline that [`deadline`](Self::deadline) returns.
    fn set_deadline(&mut self, deadline: Deadline) {
        let _ = deadline;
    }

    /// A signal with which the caller can cancel this request.
    fn signal(&self) -> Option<&Signal> {
        None
    }

    /// The caller's name for what this request does.
    fn operation_key(&self) -> Option<&OperationKey> {
        None
    }

    /// Whether this request may be sent twice. With `None` it may, unless an error reports a
    /// write of unknown outcome.
    fn idempotent(&self) -> Option<Idempotent> {
        None
    }
}

/// Wraps a request of a type that cannot implement [`Call`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Plain<T>(T);

impl<T> Plain<T> {
    /// Wraps `request`.
    pub const fn new(request: T) -> Self {
        Self(request)
    }

    /// The request.
    pub fn into_inner(self) -> T {
        self.0
    }
}

impl<T> Deref for Plain<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Plain<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

impl<T> Call for Plain<T> {}

macro_rules! plain_values {
    ($($value:ty),*) => { $(impl Call for $value {})* };
}

plain_values!((), bool, u8, u16, u32, u64, usize, i8, i16, i32, i64, isize, &str, String);

/// Whether a request may be sent again after it may have arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repeat {
    /// It is idempotent.
    Freely,
    /// It is a write with an `Idempotency-Key`: safe to retry, but not to hedge.
    WithKey,
    /// A plain value, until an error reports a write of unknown outcome.
    Presumably,
    /// Only if it provably was not sent.
    Never,
}

impl From<Idempotent> for Repeat {
    fn from(mark: Idempotent) -> Self {
        match mark {
            Idempotent::Yes => Self::Freely,
            Idempotent::No => Self::Never,
        }
    }
}

#[derive(Debug, Default)]
pub struct Carried<'a> {
    pub(crate) deadline: Option<Deadline>,
    pub(crate) signal: Option<&'a Signal>,
    pub(crate) key: Option<&'a OperationKey>,
    pub(crate) seen: bool,
    pub(crate) is_long_stream: bool,
}

/// A request that can go through the layers: an `http::Request`, or any [`Call`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot go through tower-curfew's layers as a request",
    note = "for a type of your own, add `impl tower_curfew::Call for {Self} {{}}`",
    note = "for a type from another crate, wrap it in `tower_curfew::Plain`"
)]
pub trait Request: Sized {
    type Protocol;
    const IS_HTTP: bool;

    fn carried(&self) -> Carried<'_>;
    fn carry_deadline(&mut self, deadline: Deadline);
    fn repeat(&self) -> Repeat;

    /// Whether its HTTP method may change something, even if it is idempotent.
    fn has_unsafe_method(&self) -> bool {
        false
    }

    fn headers(&self) -> Option<&HeaderMap> {
        None
    }

    fn headers_mut(&mut self) -> Option<&mut HeaderMap> {
        None
    }

    fn extensions(&self) -> Option<&Extensions> {
        None
    }

    fn extensions_mut(&mut self) -> Option<&mut Extensions> {
        None
    }

    /// The value of type `T` in the request's extensions.
    #[inline]
    fn extension<T: Send + Sync + 'static>(&self) -> Option<&T> {
        self.extensions()?.get()
    }

    /// A copy to keep for a later attempt. It leaves out extensions that are only ours, since
    /// [`start_attempt`](Self::start_attempt) can put those back and copying them allocates.
    #[inline(always)]
    fn spare(&mut self) -> Self
    where
        Self: Clone,
    {
        let ours = self.extensions_mut().filter(|all| all.len() <= own_entries(all).0);
        let ours = ours.map(std::mem::take);
        let spare = self.clone();
        if let (Some(ours), Some(extensions)) = (ours, self.extensions_mut()) {
            *extensions = ours;
        }
        spare
    }

    /// Turns a copy of the [`spare`](Self::spare) into the given attempt.
    fn start_attempt(&mut self, attempt: u32, deadline: Option<Deadline>) {
        if let Some(deadline) = deadline {
            self.carry_deadline(deadline);
        }
        if let Some(extensions) = self.extensions_mut() {
            extensions.insert(Seen);
            extensions.insert(Attempt(attempt));
        }
        if let Some(headers) = self.headers_mut().filter(|headers| grpc::is_grpc(headers)) {
            // A header map that is full loses only the count.
            let _ = headers.try_insert(grpc::PREVIOUS_ATTEMPTS, attempt.saturating_sub(1).into());
        }
    }
}

/// How many of the entries are the two that we put in every request, and those two.
#[inline]
fn own_entries(extensions: &Extensions) -> (usize, Option<Deadline>, bool) {
    let deadline = extensions.get::<Deadline>().copied();
    let seen = extensions.get::<Seen>().is_some();
    (usize::from(deadline.is_some()) + usize::from(seen), deadline, seen)
}

#[diagnostic::do_not_recommend]
impl<T: Call> Request for T {
    type Protocol = Opaque;
    const IS_HTTP: bool = false;

    #[inline]
    fn carried(&self) -> Carried<'_> {
        let (deadline, signal, key) = (self.deadline(), self.signal(), self.operation_key());
        Carried { deadline, signal, key, ..Carried::default() }
    }

    #[inline]
    fn carry_deadline(&mut self, deadline: Deadline) {
        self.set_deadline(deadline);
    }

    #[inline]
    fn repeat(&self) -> Repeat {
        self.idempotent().map_or(Repeat::Presumably, Repeat::from)
    }
}

impl<B> Request for http::Request<B> {
    type Protocol = Http;
    const IS_HTTP: bool = true;

    #[inline]
    fn carried(&self) -> Carried<'_> {
        let extensions = self.extensions();
        if extensions.is_empty() {
            return Carried::default();
        }
        let (ours, deadline, seen) = own_entries(extensions);
        if extensions.len() == ours {
            return Carried { deadline, seen, ..Carried::default() };
        }
        let is_long_stream = extensions.get::<LongStream>().is_some();
        Carried { deadline, seen, signal: extensions.get(), key: extensions.get(), is_long_stream }
    }

    #[inline]
    fn carry_deadline(&mut self, deadline: Deadline) {
        // Overwriting in place saves the allocation that `insert` makes.
        match self.extensions_mut().get_mut() {
            Some(slot) => *slot = deadline,
            None => drop(self.extensions_mut().insert(deadline)),
        }
    }

    #[inline]
    fn repeat(&self) -> Repeat {
        if let Some(&mark) = self.extensions().get::<Idempotent>() {
            return mark.into();
        }
        match *self.method() {
            Method::GET
            | Method::HEAD
            | Method::OPTIONS
            | Method::TRACE
            | Method::PUT
            | Method::DELETE => Repeat::Freely,
            _ if self.headers().get(headers::IDEMPOTENCY_KEY).is_some_and(|k| !k.is_empty()) => {
                Repeat::WithKey
            }
            _ => Repeat::Never,
        }
    }

    #[inline]
    fn has_unsafe_method(&self) -> bool {
        !self.method().is_safe()
    }

    #[inline]
    fn headers(&self) -> Option<&HeaderMap> {
        Some(self.headers())
    }

    #[inline]
    fn headers_mut(&mut self) -> Option<&mut HeaderMap> {
        Some(self.headers_mut())
    }

    #[inline]
    fn extensions(&self) -> Option<&Extensions> {
        Some(self.extensions())
    }

    #[inline]
    fn extensions_mut(&mut self) -> Option<&mut Extensions> {
        Some(self.extensions_mut())
    }
}

/// The head of an HTTP response.
#[derive(Clone, Copy, Debug)]
pub struct Head<'a> {
    pub(crate) status: StatusCode,
    pub(crate) headers: &'a HeaderMap,
    pub(crate) extensions: &'a Extensions,
}

impl<'a> Head<'a> {
    #[inline]
    pub(crate) fn of<B>(response: &'a http::Response<B>) -> Self {
        let (headers, extensions) = (response.headers(), response.extensions());
        Self { status: response.status(), headers, extensions }
    }
}

/// How to read the responses to one kind of request.
#[diagnostic::on_unimplemented(
    message = "an `http::Request` must be answered by an `http::Response`, not `{Res}`",
    note = "map the response outside this layer, or wrap the request in `tower_curfew::Plain`"
)]
pub trait Protocol<Res> {
    fn head(response: &Res) -> Option<Head<'_>>;
    fn extensions_mut(response: &mut Res) -> Option<&mut Extensions>;
}

/// Responses have a status and headers.
#[derive(Debug)]
pub enum Http {}

/// Any response is a success.
#[derive(Debug)]
pub enum Opaque {}

impl<B> Protocol<http::Response<B>> for Http {
    #[inline]
    fn head(response: &http::Response<B>) -> Option<Head<'_>> {
        Some(Head::of(response))
    }

    fn extensions_mut(response: &mut http::Response<B>) -> Option<&mut Extensions> {
        Some(response.extensions_mut())
    }
}

impl<Res> Protocol<Res> for Opaque {
    #[inline]
    fn head(_: &Res) -> Option<Head<'_>> {
        None
    }

    fn extensions_mut(_: &mut Res) -> Option<&mut Extensions> {
        None
    }
}
