//! The boxed body.

use std::cell::Cell;
use std::collections::VecDeque;

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt, Empty, Full};
use tower_curfew::Body;

use crate::upstream::of_frames;

#[tokio::test]
async fn every_kind_of_source_keeps_its_data_and_its_length() {
    let unsync = Cell::new(0);
    let bodies = [
        Body::from("abc"),
        Body::from(b"abc".to_vec()),
        Body::new(String::from("abc")),
        Body::new(Full::new(Bytes::from("abc"))),
        Body::new(Full::new(VecDeque::from(*b"abc"))),
        Body::new(Body::from("abc")),
        Body::new(Full::new(Bytes::from("abc")).map_err(move |never| {
            unsync.set(1);
            never
        })),
    ];
    for mut body in bodies {
        assert_eq!((body.size_hint().exact(), body.is_end_stream()), (Some(3), false));
        assert_eq!(body.frame().await.unwrap().unwrap().into_data().unwrap(), "abc");
        assert_eq!((body.size_hint().exact(), body.is_end_stream()), (Some(0), true));
        assert!(body.frame().await.is_none());
    }
}

#[test]
fn an_empty_source_has_ended() {
    for body in
        [Body::default(), Body::new(Empty::<Bytes>::new()), Body::new(Full::<Bytes>::default())]
    {
        assert_eq!((body.size_hint().exact(), body.is_end_stream()), (Some(0), true));
    }
}

#[tokio::test]
async fn trailers_arrive_even_with_no_data() {
    let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
    let body = of_frames(vec![Frame::trailers(trailers.clone())]);
    assert!(!body.is_end_stream());
    assert_eq!(body.collect().await.unwrap().trailers(), Some(&trailers));
}
