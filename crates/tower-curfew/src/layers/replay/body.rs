use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};

use super::tape::{Cursor, Tape};
use crate::base::BoxError;
use crate::base::error::{Delivery, Error};
use crate::base::label::Reporter;
use crate::base::recording::Recording;

/// A request body whose clones each read all of it, from the start and at their own pace.
///
/// Clone it before reading it. The last clone keeps nothing, so one made from it later fails.
pub struct ReplayBody<B> {
    /// `None` for an empty body, which needs no recording.
    reader: Option<(Arc<Tape<B>>, Cursor)>,
}

impl<B: Body + Send + 'static> ReplayBody<B> {
    #[inline]
    pub(super) fn new(source: B, limit: usize, reporter: impl FnOnce() -> Reporter) -> Self {
        let tape =
            (!source.is_end_stream()).then(|| Arc::new(Tape::new(source, limit, reporter())));
        Self { reader: tape.map(Self::reader_of) }
    }

    #[inline]
    pub(super) fn recording(&self) -> Option<Recording> {
        self.reader.as_ref().map(|(tape, _)| Recording(Arc::<Tape<B>>::clone(tape)))
    }
}

impl<B> ReplayBody<B> {
    fn reader_of(tape: Arc<Tape<B>>) -> (Arc<Tape<B>>, Cursor) {
        let cursor = tape.cursor();
        (tape, cursor)
    }
}

impl<B> Clone for ReplayBody<B> {
    #[inline]
    fn clone(&self) -> Self {
        Self { reader: self.reader.as_ref().map(|(tape, _)| Self::reader_of(Arc::clone(tape))) }
    }
}

impl<B> Drop for ReplayBody<B> {
    fn drop(&mut self) {
        if let Some((tape, cursor)) = &self.reader {
            tape.leave(cursor);
        }
    }
}

impl<B: Body<Error: Into<BoxError>>> Body for ReplayBody<B> {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let Some((tape, cursor)) = &mut self.get_mut().reader else { return Poll::Ready(None) };
        let is_last = Arc::strong_count(tape) == 1;
        tape.poll_frame(cursor, is_last, cx).map_err(|error| Error::new(error, Delivery::Unknown))
    }

    fn is_end_stream(&self) -> bool {
        self.reader.as_ref().is_none_or(|(tape, cursor)| tape.is_end(cursor))
    }

    fn size_hint(&self) -> SizeHint {
        self.reader
            .as_ref()
            .map_or(SizeHint::with_exact(0), |(tape, cursor)| tape.size_hint(cursor))
    }
}

impl<B> fmt::Debug for ReplayBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReplayBody").finish_non_exhaustive()
    }
}
