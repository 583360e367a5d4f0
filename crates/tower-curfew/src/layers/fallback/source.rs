//! Where a fallback's answer comes from.

use std::fmt;
use std::future::{Ready, ready};

use http::StatusCode;

use crate::base::BoxError;
use crate::base::error::Error;
use crate::base::label::Hook;
use crate::base::recording::Recording;
use crate::base::request::Request;

/// Why a fallback is running.
#[derive(Debug)]
pub struct FallbackInfo {
    pub(super) error: Option<Error>,
    pub(super) status: Option<StatusCode>,
    pub(super) was_skipped: bool,
}

impl FallbackInfo {
    /// The call's error, unless it got a response. A skipped call has a `DeadlineExceeded`.
    pub fn error(&self) -> Option<&Error> {
        self.error.as_ref()
    }

    /// The same error by value, for a fallback that decides to return it.
    pub fn into_error(self) -> Option<Error> {
        self.error
    }

    /// The status of the call's HTTP response.
    pub fn status(&self) -> Option<StatusCode> {
        self.status
    }

    /// Whether the call was not sent because too little time was left.
    pub fn was_skipped(&self) -> bool {
        self.was_skipped
    }
}

/// What a source keeps of a request while the call runs.
#[diagnostic::on_unimplemented(
    message = "`FallbackLayer::with_request` cannot keep a `{Req}`, because it is not `Clone`",
    note = "for a streamed body, put `ReplayLayer::new(limit)` outside the `FallbackLayer`"
)]
pub trait Keep<Req> {
    type Kept;

    fn keep(request: &Req) -> Self::Kept;
}

/// A way to make a response without the dependency.
#[diagnostic::on_unimplemented(
    message = "this fallback does not give the service's response, `{Res}`",
    note = "if that type cannot be built, as hyper's cannot, map it inside the `FallbackLayer`"
)]
pub trait Source<Kept, Res>: Clone {
    /// It does no work, so it may still answer once the deadline has passed.
    const IS_INSTANT: bool = false;
    type Future: Future<Output = Result<Res, BoxError>>;

    fn start(&self, kept: Kept, info: FallbackInfo) -> Self::Future;
}

/// Falls back to clones of one value.
pub struct FallbackValue<T>(pub(super) Hook<T>);

/// Falls back to what a closure gives.
pub struct FallbackFn<F>(pub(super) Hook<F>);

/// Falls back to what a closure makes of the request.
pub struct FallbackRequestFn<F>(pub(crate) Hook<F>);

macro_rules! shared_and_opaque {
    ($($source:ident),*) => {$(
        impl<T> Clone for $source<T> {
            fn clone(&self) -> Self {
                Self(self.0.clone())
            }
        }

        impl<T> fmt::Debug for $source<T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(stringify!($source))
            }
        }
    )*};
}

shared_and_opaque!(FallbackValue, FallbackFn, FallbackRequestFn);

impl<T, Req> Keep<Req> for FallbackValue<T> {
    type Kept = ();

    fn keep(_: &Req) {}
}

impl<T: Clone> Source<(), T> for FallbackValue<T> {
    const IS_INSTANT: bool = true;
    type Future = Ready<Result<T, BoxError>>;

    fn start(&self, (): (), _: FallbackInfo) -> Self::Future {
        ready(Ok(T::clone(&self.0.0)))
    }
}

impl<F, Req> Keep<Req> for FallbackFn<F> {
    type Kept = ();

    fn keep(_: &Req) {}
}

impl<F, Answer, Res> Source<(), Res> for FallbackFn<F>
where
    F: Fn(FallbackInfo) -> Answer,
    Answer: Future<Output = Result<Res, BoxError>>,
{
    type Future = Answer;

    fn start(&self, (): (), info: FallbackInfo) -> Answer {
        (self.0.0)(info)
    }
}

#[diagnostic::do_not_recommend]
impl<F, Req: Clone> Keep<Req> for FallbackRequestFn<F> {
    type Kept = Req;

    fn keep(request: &Req) -> Req {
        request.clone()
    }
}

impl<F, Answer, Req, Res> Source<Req, Res> for FallbackRequestFn<F>
where
    F: Fn(Req, FallbackInfo) -> Answer,
    Req: Request + Clone,
    Answer: Future<Output = Result<Res, BoxError>>,
{
    type Future = Answer;

    fn start(&self, request: Req, info: FallbackInfo) -> Answer {
        // After a restart, here or by a retry inside, only a new copy may read a replayed body on.
        let is_restarted = request.extension().is_some_and(|b: &Recording| b.0.restart().is_ok());
        (self.0.0)(if is_restarted { request.clone() } else { request }, info)
    }
}
