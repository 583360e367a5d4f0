//! Marking gRPC calls by name.

use std::convert::Infallible;

use http::Request;
use tower::{Layer, ServiceExt};
use tower_curfew::{GrpcMethodsLayer, Idempotent, LongStream};

async fn marks(layer: &GrpcMethodsLayer, request: Request<()>) -> (Option<Idempotent>, bool) {
    let read = tower::service_fn(|request: Request<()>| async move {
        let all = request.extensions();
        Ok::<_, Infallible>((all.get().copied(), all.get::<LongStream>().is_some()))
    });
    layer.layer(read).oneshot(request).await.unwrap()
}

#[tokio::test]
async fn a_name_covers_a_whole_service_or_one_method_and_nothing_like_it() {
    let layer = GrpcMethodsLayer::new()
        .idempotent("shop.Catalog")
        .idempotent("/shop.Orders/Get")
        .long_stream("shop.Orders/Watch");
    let yes = Some(Idempotent::Yes);
    for (path, expected) in [
        ("/shop.Catalog/List", (yes, false)),
        ("/shop.Orders/Get", (yes, false)),
        ("/behind/a/proxy/shop.Orders/Get", (yes, false)),
        ("/shop.Orders/Watch", (None, true)),
        ("/shop.Orders/GetAndDelete", (None, false)),
        ("/shop.CatalogAdmin/List", (None, false)),
        ("/other.shop.Catalog/List", (None, false)),
        ("/shop.Catalog", (None, false)),
        ("/", (None, false)),
        ("*", (None, false)),
    ] {
        assert_eq!(marks(&layer, Request::post(path).body(()).unwrap()).await, expected, "{path}");
    }
}

#[tokio::test]
async fn a_requests_own_mark_wins() {
    let layer = GrpcMethodsLayer::new().idempotent("shop.Catalog");
    let request = Request::post("/shop.Catalog/List").extension(Idempotent::No).body(()).unwrap();
    assert_eq!(marks(&layer, request).await, (Some(Idempotent::No), false));
}

#[tokio::test]
async fn a_name_that_no_call_could_have_is_refused_and_marks_nothing() {
    for name in
        ["", "/", "shop.Orders/", "shop.Orders/*", "shop..Orders", "a/b/c", "shop::Orders", " a"]
    {
        let layer = GrpcMethodsLayer::new().long_stream(name);
        assert_eq!(layer.clone().validate().unwrap_err().setting(), "long_stream", "{name:?}");
        assert_eq!(marks(&layer, Request::post("/a").body(()).unwrap()).await, (None, false));
    }
}
