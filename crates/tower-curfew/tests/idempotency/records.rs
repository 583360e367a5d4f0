//! What is stored. Records outlive releases, so none of these values may change.

use std::future::ready;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use tower_curfew::{ClaimOutcome, IdempotencyClaim, IdempotencyStore, IdempotencyStoreFuture};

use crate::support::*;

const FORMAT_1: &[u8] = b"\x01\x00\xc9\
    \0\0\0\0\0\0\0\x01\0\0\0\0\0\0\0\x08location\0\0\0\0\0\0\0\x02/7\
    \0\0\0\0\0\0\0\x01\0\0\0\0\0\0\0\x03sum\0\0\0\0\0\0\0\x019\
    order 7";

/// Has one record for every key, and remembers the last claim.
#[derive(Clone)]
struct Holding(Bytes, Arc<Mutex<Option<IdempotencyClaim>>>);

impl Holding {
    fn new(record: &[u8]) -> Self {
        Self(Bytes::copy_from_slice(record), Arc::default())
    }

    async fn replay(&self) -> Reply {
        let (server, _) = answering(layer().store(self.clone()), |_| panic!("the handler ran"));
        send(&server, post("k")).await
    }
}

impl IdempotencyStore for Holding {
    fn claim(&self, claim: &IdempotencyClaim) -> IdempotencyStoreFuture<ClaimOutcome> {
        *self.1.lock().unwrap() = Some(claim.clone());
        Box::pin(ready(Ok(ClaimOutcome::Completed(self.0.clone()))))
    }

    fn complete(&self, _: &IdempotencyClaim, _: Bytes) -> IdempotencyStoreFuture<()> {
        panic!("the key was not granted")
    }

    fn release(&self, _: &IdempotencyClaim) -> IdempotencyStoreFuture<()> {
        panic!("the key was not granted")
    }

    fn abandon(&self, _: &IdempotencyClaim) -> IdempotencyStoreFuture<()> {
        panic!("the key was not granted")
    }
}

#[tokio::test(start_paused = true)]
async fn format_1_is_read() {
    let reply = Holding::new(FORMAT_1).replay().await;
    assert_eq!((reply.status, reply.header("location"), &*reply.body), (201, "/7", "order 7"));
    assert_eq!(reply.trailers.unwrap()["sum"], "9");
}

#[tokio::test(start_paused = true)]
async fn a_record_that_cannot_be_read_never_runs_the_handler() {
    let head = FORMAT_1.len() - "order 7".len();
    let cut = (0..head).map(|length| FORMAT_1[..length].to_vec());
    let later_format = [b"\x02", &FORMAT_1[1..]].concat();
    let endless = [b"\x01\x00\xc9".as_slice(), &[0xff; 16]].concat();
    for record in cut.chain([later_format, endless]) {
        let reply = Holding::new(&record).replay().await;
        assert_eq!(reply.summary(), (500, "response-not-kept"), "{record:?}");
    }
}

/// The expected values are Python's `hashlib.sha256` of each field after its 8-byte length.
#[tokio::test(start_paused = true)]
async fn the_digests_are_fixed() {
    let store = Holding::new(FORMAT_1);
    store.replay().await;
    let claim = store.1.lock().unwrap().take().unwrap();
    let hex = |digest: &[u8; 32]| digest.map(|byte| format!("{byte:02x}")).concat();
    assert_eq!(hex(claim.id()), "9219561e503f930247380c52fe052b69750b8c8bc70bcf23c7b9eb651e810062");
    assert_eq!(
        hex(claim.fingerprint()),
        "e3fd63de4c16728a91041935117c605c21a1ee9d11b75ace406fb59ed72f8c76"
    );
}
