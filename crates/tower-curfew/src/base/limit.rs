//! Where a layer's time limit comes from.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::clock::Span;
use super::marks::OperationKey;
use super::request::Request;

/// A limit that is known as soon as the request is.
#[diagnostic::on_unimplemented(
    message = "this limit closure does not take the service's request, `{Req}`",
    note = "write it as `|request: &{Req}, key: Option<&OperationKey>| -> Option<Duration>`"
)]
pub trait Limit<Req> {
    fn of(&self, request: &Req) -> Span;
}

/// One limit for every call.
#[derive(Clone, Copy, Debug)]
pub struct FixedLimit(pub(crate) Span);

impl<Req> Limit<Req> for FixedLimit {
    #[inline]
    fn of(&self, _: &Req) -> Span {
        self.0
    }
}

/// A limit that a closure picks for each call.
pub struct PerCallLimit<F>(pub(crate) Arc<F>);

impl<F, Req> Limit<Req> for PerCallLimit<F>
where
    F: Fn(&Req, Option<&OperationKey>) -> Option<Duration>,
    Req: Request,
{
    fn of(&self, request: &Req) -> Span {
        (self.0)(request, request.carried().key).map_or(Span::UNLIMITED, Span::of)
    }
}

impl<F> Clone for PerCallLimit<F> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<F> fmt::Debug for PerCallLimit<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PerCallLimit")
    }
}
