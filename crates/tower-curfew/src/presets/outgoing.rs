//! A request body that retry and hedge can copy.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::Request;
use http_body::{Body as HttpBody, Frame, SizeHint};

use super::body::{Body, take_frame};
use crate::base::error::Error;
use crate::base::event::Withheld;
use crate::base::recording::{Recording, Replayable};
use crate::layers::replay::{ReplayBody, ReplayLayer};

#[derive(Clone, Debug)]
pub(crate) enum Outgoing {
    /// It came whole, so attempts share it and nothing is recorded.
    Whole(Bytes),
    Streamed(ReplayBody<Body>),
}

/// Does `replay`'s work on one request.
#[inline]
pub(crate) fn record(request: Request<Body>, replay: &ReplayLayer) -> Request<Outgoing> {
    let (mut head, body) = request.into_parts();
    match body.into_whole() {
        Ok(data) => {
            if data.len() > replay.limit {
                head.extensions.insert(Recording(Arc::new(OverTheLimit)));
            } else {
                head.extensions.remove::<Recording>();
            }
            Request::from_parts(head, Outgoing::Whole(data))
        }
        Err(stream) => replay.record(Request::from_parts(head, stream)).map(Outgoing::Streamed),
    }
}

impl From<Outgoing> for Body {
    #[inline]
    fn from(body: Outgoing) -> Self {
        match body {
            Outgoing::Whole(data) => data.into(),
            Outgoing::Streamed(stream) => Self::new(stream),
        }
    }
}

impl HttpBody for Outgoing {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        match self.get_mut() {
            Self::Whole(data) => Poll::Ready(take_frame(data).map(Ok)),
            Self::Streamed(stream) => Pin::new(stream).poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Whole(data) => data.is_empty(),
            Self::Streamed(stream) => stream.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(data) => SizeHint::with_exact(data.len() as u64),
            Self::Streamed(stream) => stream.size_hint(),
        }
    }
}

/// Holds a whole body to the same limit as a stream, so that a body's type changes nothing.
struct OverTheLimit;

impl Replayable for OverTheLimit {
    fn check(&self) -> Result<(), Withheld> {
        Err(Withheld::BodyTooLarge)
    }

    fn restart(&self) -> Result<(), Withheld> {
        self.check()
    }

    fn is_starved(&self) -> bool {
        false
    }
}
