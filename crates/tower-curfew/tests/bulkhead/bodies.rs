use bytes::Bytes;
use futures_util::stream;
use http::Request;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt, service_fn};
use tower_curfew::{Body, BulkheadLayer, LongStream};

use crate::support::*;

/// Answers at once with a body that takes 5 s, and then ends or fails as the request says.
async fn download(request: Request<bool>) -> Result<http::Response<Body>, &'static str> {
    let fails = request.into_body();
    let frame = stream::once(async move {
        sleep(ms(5000)).await;
        if fails { Err("broken") } else { Ok(Frame::data(Bytes::from("end"))) }
    });
    Ok(http::Response::new(Body::new(StreamBody::new(frame))))
}

#[tokio::test(start_paused = true)]
async fn the_permit_is_held_until_the_body_ends_or_fails() {
    for fails in [false, true] {
        let service = BulkheadLayer::new(1).cover_body().layer(service_fn(download));
        let began = Instant::now();
        let mut body = service.clone().oneshot(Request::new(fails)).await.unwrap().into_body();
        let second = async {
            sleep(ms(1000)).await;
            service.oneshot(Request::new(false)).await.unwrap();
            began.elapsed()
        };
        let (read, admitted) = tokio::join!((&mut body).collect(), second);
        assert_eq!((read.is_err(), admitted), (fails, ms(5000)));
    }
}

#[tokio::test(start_paused = true)]
async fn dropping_the_body_frees_the_permit() {
    let layer = BulkheadLayer::new(1).cover_body();
    let response = layer.layer(service_fn(download)).oneshot(Request::new(false)).await.unwrap();
    assert_eq!(layer.handle().in_flight(), 1);
    drop(response);
    assert_eq!(layer.handle().in_flight(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_plain_layer_and_a_long_stream_let_go_at_the_head() {
    let layer = BulkheadLayer::new(1);
    let _plain = layer.layer(service_fn(download)).oneshot(Request::new(false)).await.unwrap();
    assert_eq!(layer.handle().in_flight(), 0);
    let (layer, stream) = (layer.cover_body(), Request::builder().extension(LongStream::new()));
    let _long = layer.layer(service_fn(download)).oneshot(stream.body(false).unwrap()).await;
    assert_eq!(layer.handle().in_flight(), 0);
}
