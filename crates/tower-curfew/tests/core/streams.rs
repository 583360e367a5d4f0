//! Bodies that follow a script, and a reader that notes what came when.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use tokio::time::Instant;

use crate::support::{millis, sleep};

#[derive(Clone, Debug)]
pub enum Piece {
    Data(Bytes),
    Trailer(&'static str, &'static str),
    Wait(u64),
    Break,
}

pub fn data(text: &'static str) -> Piece {
    Piece::Data(text.into())
}

/// Neither `Sync` nor `Default` nor `Clone`, like the bodies of axum and tonic.
pub struct Scripted {
    frames: BoxStream<'static, io::Result<Frame<Bytes>>>,
    length: Option<u64>,
}

impl Scripted {
    pub fn new(pieces: impl IntoIterator<Item = Piece>) -> Self {
        let frames = stream::iter(Vec::from_iter(pieces)).filter_map(|piece| async move {
            match piece {
                Piece::Data(data) => Some(Ok(Frame::data(data))),
                Piece::Trailer(name, value) => {
                    let pair = (name.parse().unwrap(), value.parse().unwrap());
                    Some(Ok(Frame::trailers(HeaderMap::from_iter([pair]))))
                }
                Piece::Wait(millis) => {
                    sleep(millis).await;
                    None
                }
                Piece::Break => Some(Err(io::Error::other("the body broke"))),
            }
        });
        Self { frames: frames.boxed(), length: None }
    }

    /// Gives an exact size hint.
    pub fn of_length(self, length: u64) -> Self {
        Self { length: Some(length), ..self }
    }
}

impl Body for Scripted {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let frame = ready!(self.frames.poll_next_unpin(cx));
        if let (Some(Ok(frame)), Some(length)) = (&frame, &mut self.length) {
            *length -= frame.data_ref().map_or(0, Bytes::len) as u64;
        }
        Poll::Ready(frame)
    }

    fn size_hint(&self) -> SizeHint {
        self.length.map(SizeHint::with_exact).unwrap_or_default()
    }
}

/// Reads `body` as a transport does, and says how long that took. Trailers are in brackets, and
/// an error is `!`.
pub async fn read(body: impl Body<Data = Bytes>) -> (u64, String) {
    let (started, mut body, mut text) = (Instant::now(), std::pin::pin!(body), String::new());
    while !body.is_end_stream() {
        let Some(frame) = crate::support::timed(body.frame()).await.1 else { break };
        let Ok(frame) = frame else {
            text.push('!');
            break;
        };
        text += frame.data_ref().map_or("", |data| str::from_utf8(data).unwrap());
        if let Some((name, value)) = frame.trailers_ref().and_then(|all| all.iter().next()) {
            text += &format!("[{name}: {}]", value.to_str().unwrap());
        }
    }
    (millis(started.elapsed()), text)
}
