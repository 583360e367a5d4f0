use tower_curfew::IdempotencyKeyLayer;

use crate::contract::Request;
use crate::support::{layer, post};

fn bare_post(_: u32) -> Request {
    http::Request::post("http://probe/").body("an order".into()).unwrap()
}

contract!(client, IdempotencyKeyLayer::new(), request(bare_post));
contract!(server_without_keys, layer());
contract!(server_with_keys, layer(), request(|serial| post(&serial.to_string())));
