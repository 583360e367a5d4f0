use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use http_body::{Body, Frame, SizeHint};
use pin_project::pin_project;

use super::entry::Entry;
use super::interest::Reading;

/// A live response's body, which is recorded as the caller reads it; or a stored one.
#[pin_project]
pub struct LastGoodBody<B> {
    #[pin]
    live: Option<B>,
    recorder: Option<Box<Recorder>>,
    stored: Bytes,
}

/// A response on its way into the store.
pub(super) struct Recorder {
    reading: Box<Reading>,
    /// Taken when it is stored.
    entry: Option<Entry>,
    /// The most that the body may be.
    room: usize,
    data: Vec<u8>,
    /// This body's part of the store's `arriving`.
    claimed: usize,
}

impl Recorder {
    /// `None` if the response is already known to be too large.
    pub(super) fn new(reading: Box<Reading>, entry: Entry, body: &impl Body) -> Option<Box<Self>> {
        let limits = reading.settings.limits;
        let room = limits.bytes.checked_sub(entry.size()).map(|room| room.min(limits.entry_bytes));
        let Some(room) = room.filter(|&room| body.size_hint().lower() <= room as u64) else {
            reading.outdate_variant();
            return None;
        };
        Some(Box::new(Self { reading, entry: Some(entry), room, data: Vec::new(), claimed: 0 }))
    }

    /// Says whether the recording goes on after `frame`.
    fn record(&mut self, frame: &Frame<Bytes>) -> bool {
        // Trailers may report an error, so a response with any is not kept.
        let Some(data) = frame.data_ref().filter(|data| data.len() <= self.room - self.data.len())
        else {
            self.reading.outdate_variant();
            return false;
        };
        let needed = self.data.len() + data.len();
        if needed > self.claimed {
            let capacity = self.claimed.saturating_mul(2).clamp(needed, self.room);
            let mut store = self.reading.settings.store();
            let arriving = store.arriving + capacity - self.claimed;
            if arriving > self.reading.settings.limits.bytes {
                return false;
            }
            store.arriving = arriving;
            drop(store);
            self.claimed = capacity;
            self.data.reserve_exact(capacity - self.data.len());
        }
        self.data.extend_from_slice(data);
        true
    }

    fn store(mut self: Box<Self>) {
        if let Some(mut entry) = self.entry.take() {
            entry.body = std::mem::take(&mut self.data).into_boxed_slice().into();
            self.reading.keep(entry);
        }
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.reading.settings.store().arriving -= self.claimed;
    }
}

impl<B: Body> LastGoodBody<B> {
    pub(super) fn live(body: B, mut recorder: Option<Box<Recorder>>) -> Self {
        // Nobody need poll an empty body.
        if let Some(recorder) = recorder.take_if(|_| body.is_end_stream()) {
            recorder.store();
        }
        Self { live: Some(body), recorder, stored: Bytes::new() }
    }
}

impl<B> LastGoodBody<B> {
    pub(super) fn stored(stored: Bytes) -> Self {
        Self { live: None, recorder: None, stored }
    }
}

/// An empty body.
impl<B> Default for LastGoodBody<B> {
    fn default() -> Self {
        Self::stored(Bytes::new())
    }
}

impl<B: Body> Body for LastGoodBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let this = self.project();
        let Some(mut live) = this.live.as_pin_mut() else {
            let data = std::mem::take(this.stored);
            return Poll::Ready((!data.is_empty()).then(|| Ok(Frame::data(data))));
        };
        let to_bytes =
            |frame: Frame<B::Data>| frame.map_data(|mut d| d.copy_to_bytes(d.remaining()));
        let frame = ready!(live.as_mut().poll_frame(cx)).map(|frame| frame.map(to_bytes));
        if let Some(mut recorder) = this.recorder.take() {
            let is_whole =
                frame.as_ref().is_none_or(|frame| frame.as_ref().is_ok_and(|f| recorder.record(f)));
            if is_whole && (frame.is_none() || live.is_end_stream()) {
                recorder.store();
            } else if is_whole {
                *this.recorder = Some(recorder);
            }
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.live.as_ref().map_or(self.stored.is_empty(), B::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.live.as_ref().map_or(SizeHint::with_exact(self.stored.len() as u64), B::size_hint)
    }
}

impl<B> fmt::Debug for LastGoodBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LastGoodBody").field("is_live", &self.live.is_some()).finish()
    }
}
