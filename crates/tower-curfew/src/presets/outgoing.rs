//! A request body that retry and hedge can copy.

use std::sync::Arc;

use bytes::Bytes;
use http::Request;

use super::body::Body;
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

/// Holds a whole body to the same limit as a stream, so that a body's type changes nothing.
struct OverTheLimit;

impl Replayable for OverTheLimit {
    fn check(&self) -> Result<(), Withheld> {
        Err(Withheld::BodyTooLarge)
    }

    fn restart(&self) -> Result<(), Withheld> {
        self.check()
    }
}
