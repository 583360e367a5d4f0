//! What a failed attempt says about making another, which retry and hedge both obey.

use std::time::Duration;

use super::context::CallContext;
use super::error::Error;
use super::frame::flag;
use super::grpc::{self, Pushback};
use super::headers;
use super::marks::GaveUp;
use super::request::Head;

/// Whether a tier below has given up, in this process or beyond it.
pub(crate) fn is_marked(call: &CallContext, head: Option<Head<'_>>, error: Option<&Error>) -> bool {
    let in_head = |head: Head<'_>| {
        head.extensions.get::<GaveUp>().is_some()
            || headers::says(head.headers, &headers::SHOULD_RETRY, "false")
            || grpc::pushback(head.headers) == Some(Pushback::Stop)
    };
    call.frame.has(flag::GAVE_UP) || error.is_some_and(Error::gave_up) || head.is_some_and(in_head)
}

/// The wait that the other side asked for.
pub(crate) fn requested_wait(head: Option<Head<'_>>, error: Option<&Error>) -> Option<Duration> {
    let Some(head) = head else { return error?.retry_after() };
    match grpc::pushback(head.headers) {
        Some(Pushback::Wait(wait)) => Some(wait),
        _ => headers::retry_after(head.headers),
    }
}
