//! Replayed bodies under random chunking, read in turns by readers that come and go.

use bytes::Bytes;
use futures_util::FutureExt;
use http_body::Body;
use http_body_util::BodyExt;
use proptest::prelude::*;
use tower_curfew::{ReplayBody, ReplayLayer};

use super::{paused, seeded};
use crate::replay::recorded;
use crate::streams::{Piece, Scripted};
use crate::support::sleep;

#[derive(Clone, Copy, Debug, PartialEq)]
enum End {
    Plain,
    Trailers,
    Error,
}

#[derive(Clone, Debug)]
enum Turn {
    Poll(usize),
    Clone(usize),
    Sleep,
}

struct Reader {
    body: ReplayBody<Scripted>,
    data: Vec<u8>,
    end: Option<End>,
}

impl Reader {
    fn new(body: ReplayBody<Scripted>) -> Self {
        Self { body, data: Vec::new(), end: None }
    }

    fn poll(&mut self, length: usize) {
        if self.end.is_some() {
            return;
        }
        let (hint, unread) = (self.body.size_hint(), (length - self.data.len()) as u64);
        assert!(hint.lower() <= unread && hint.upper().is_none_or(|upper| unread <= upper));
        // A transport asks no further once the body says that it has ended.
        let frame =
            if self.body.is_end_stream() { Some(None) } else { self.body.frame().now_or_never() };
        match frame {
            None => {}
            Some(None) => self.end = Some(End::Plain),
            Some(Some(Err(_))) => self.end = Some(End::Error),
            Some(Some(Ok(frame))) => match frame.into_data() {
                Ok(data) => self.data.extend(data),
                Err(_) => self.end = Some(End::Trailers),
            },
        }
    }
}

/// Each chunk is a length, and whether the source stalls before it.
async fn run(chunks: Vec<(usize, bool)>, end: End, is_sized: bool, slack: isize, turns: Vec<Turn>) {
    let length = chunks.iter().map(|(length, _)| length).sum();
    let whole: Bytes = (0..length).map(|at| (at % 251) as u8).collect();
    let (mut rest, mut pieces) = (whole.clone(), Vec::new());
    for (length, stalls) in chunks {
        pieces.extend([Piece::Wait(stalls.into()), Piece::Data(rest.split_to(length))]);
    }
    pieces.extend((end == End::Trailers).then_some(Piece::Trailer("sum", "0")));
    pieces.extend((end == End::Error).then_some(Piece::Break));
    let source = Scripted::new(pieces);
    let source = if is_sized { source.of_length(length as u64) } else { source };
    let limit = length.saturating_add_signed(slack);

    let body = recorded(ReplayLayer::new(limit), source).await;
    let mut readers = vec![Reader::new(body.clone()), Reader::new(body)];
    for turn in turns {
        let count = readers.len();
        match turn {
            Turn::Poll(which) => readers[which % count].poll(length),
            Turn::Clone(which) => readers.push(Reader::new(readers[which % count].body.clone())),
            Turn::Sleep => sleep(1).await,
        }
    }
    for _ in 0..100 {
        readers.iter_mut().for_each(|reader| reader.poll(length));
        sleep(1).await;
    }

    let is_whole = |reader: &&Reader| reader.data == whole && reader.end == Some(end);
    let whole_ones = readers.iter().filter(is_whole).count();
    assert_eq!(whole_ones, if length <= limit { readers.len() } else { 1 });
    for cut in readers.iter().filter(|reader| !is_whole(reader)) {
        assert!(whole.starts_with(&cut.data) && cut.end == Some(End::Error));
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn every_reader_gets_the_whole_body_or_an_error(
        chunks in prop::collection::vec((prop_oneof![30 => 0..9usize, 1 => 65_000..66_000usize], any::<bool>()), 0..9),
        end in prop::sample::select(&[End::Plain, End::Trailers, End::Error][..]),
        is_sized in any::<bool>(),
        slack in -9..9isize,
        turns in prop::collection::vec(
            prop_oneof![
                6 => (0..9usize).prop_map(Turn::Poll),
                1 => (0..9usize).prop_map(Turn::Clone),
                2 => Just(Turn::Sleep),
            ],
            0..40,
        ),
    ) {
        paused(run(chunks, end, is_sized, slack, turns));
    }
}
