//! Which breaker, bulkhead and rate limit a request goes through.

use std::borrow::Cow;

use http::Request;

use crate::base::keyed::{Keying, PerAuthority};

#[derive(Clone, Copy, Debug)]
pub(super) enum Keys {
    /// A gRPC channel is one dependency, and its requests name no host.
    One,
    PerAuthority,
    /// The request carries a [`ChosenKey`].
    Chosen,
}

/// The key that the user's closure gave, once for all attempts.
#[derive(Clone)]
pub(super) struct ChosenKey(pub(super) Cow<'static, str>);

impl<B> Keying<Request<B>> for Keys {
    #[inline]
    fn key<'a>(&self, request: &'a Request<B>) -> Option<Cow<'a, str>> {
        match self {
            Self::One => None,
            Self::PerAuthority => PerAuthority.key(request),
            Self::Chosen => request.extensions().get().map(|ChosenKey(key)| Cow::Borrowed(&**key)),
        }
    }
}
