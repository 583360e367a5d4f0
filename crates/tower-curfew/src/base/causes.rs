//! Reading other crates' errors.

use std::error::Error as StdError;
use std::{io, iter};

use super::error::{Delivery, Error};

type Cause = dyn StdError + 'static;

/// A chain that is longer than this is a cycle.
const LONGEST_CHAIN: usize = 64;

/// `error` and its sources, including the payload that `io::Error::source` skips.
pub(crate) fn chain(error: &Cause) -> impl Iterator<Item = &Cause> {
    fn next<'a>(error: &&'a Cause) -> Option<&'a Cause> {
        match error.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
            Some(payload) => Some(payload),
            None => (*error).source(),
        }
    }
    iter::successors(Some(error), next).take(LONGEST_CHAIN)
}

pub(crate) fn find<E: StdError + 'static>(error: &Cause) -> Option<&E> {
    chain(error).find_map(Cause::downcast_ref)
}

/// Whether `error` or any of its sources is a timeout: ours, tower's, tokio's, hyper's or io's.
///
/// Another version of this crate is recognised by the `io::ErrorKind::TimedOut` in its chain.
///
/// ```
/// use std::io;
///
/// let error = io::Error::other(io::Error::from(io::ErrorKind::TimedOut));
/// assert!(tower_curfew::is_timeout(&error));
/// ```
pub fn is_timeout(error: &(dyn StdError + 'static)) -> bool {
    chain(error).any(|cause| {
        cause.is::<tower::timeout::error::Elapsed>()
            || cause.is::<tokio::time::error::Elapsed>()
            || cause.downcast_ref().is_some_and(hyper::Error::is_timeout)
            || cause
                .downcast_ref()
                .is_some_and(|io: &io::Error| io.kind() == io::ErrorKind::TimedOut)
    })
}

/// What a transport's error proves about the request.
pub(crate) fn delivery(error: &Cause) -> Delivery {
    // One of our errors further down is about a nested call, and so is all that lies beneath it.
    let nested = find::<Error>(error).is_some();
    if !nested && chain(error).any(proves_unsent) { Delivery::NotSent } else { Delivery::Unknown }
}

/// What the cause of `error` proves about the last attempt.
#[cfg(feature = "tonic-0_14")]
pub(crate) fn delivery_beneath(error: &Error) -> Delivery {
    error.source().map_or(Delivery::Unknown, delivery)
}

fn proves_unsent(cause: &Cause) -> bool {
    if let Some(io) = cause.downcast_ref::<io::Error>() {
        return io.kind() == io::ErrorKind::ConnectionRefused;
    }
    if let Some(h2) = cause.downcast_ref::<h2::Error>() {
        // h2 gives a graceful GOAWAY only to streams past the last one that the peer took.
        let past_goaway = h2.is_go_away() && h2.reason() == Some(h2::Reason::NO_ERROR);
        return h2.is_remote() && (past_goaway || h2.reason() == Some(h2::Reason::REFUSED_STREAM));
    }
    cause.downcast_ref().is_some_and(hyper_util::client::legacy::Error::is_connect)
        || is_local_shed(cause)
}

fn is_local_shed(cause: &Cause) -> bool {
    cause.is::<tower::load_shed::error::Overloaded>()
}

/// Whether `error` says nothing about the dependency: a local shed, or our own request body.
pub(crate) fn is_our_side(error: &Cause) -> bool {
    chain(error).any(|cause| {
        is_local_shed(cause)
            || cause.is::<super::recording::ReplayError>()
            || cause.downcast_ref().is_some_and(hyper::Error::is_user)
    })
}

/// Whether `error` comes from tower's `LoadShed`.
pub(crate) fn is_shed(error: &Cause) -> bool {
    chain(error).any(is_local_shed)
}
