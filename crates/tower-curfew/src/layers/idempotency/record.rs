//! A response as the bytes that a store keeps.
//!
//! The first byte names the format; one that has been released must stay readable.
//!
//! - 0: nothing follows. The request finished, but its response was not kept.
//! - 1: the status (two bytes), the headers, the trailers, and the body up to the end. Headers and
//!   trailers are each a count, then names and values, each after its length. Counts and lengths
//!   take eight bytes. All numbers are big-endian.

use bytes::{Buf, BufMut, Bytes};
use http::header::{CONNECTION, DATE, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};

use super::body::IdempotencyBody;

pub(super) const NOT_KEPT: Bytes = Bytes::from_static(&[0]);
const RESPONSE: u8 = 1;

pub(super) fn encode(
    status: StatusCode,
    headers: &HeaderMap,
    body: &[u8],
    trailers: Option<&HeaderMap>,
) -> Bytes {
    let mut head = vec![RESPONSE];
    head.put_u16(status.as_u16());
    put_fields(&mut head, headers);
    put_fields(&mut head, trailers.unwrap_or(&HeaderMap::new()));
    // One exact allocation, since a store in memory holds it for as long as the record lives.
    [&head, body].concat().into()
}

fn put_fields(record: &mut Vec<u8>, fields: &HeaderMap) {
    // These describe the first response's connection and moment, not its content.
    let kept = || {
        let passing = [CONNECTION, DATE, TRANSFER_ENCODING];
        fields.iter().filter(move |(name, _)| !passing.contains(name) && *name != "keep-alive")
    };
    record.put_u64(kept().count() as u64);
    for text in kept().flat_map(|(name, value)| [name.as_ref(), value.as_bytes()]) {
        record.put_u64(text.len() as u64);
        record.put_slice(text);
    }
}

/// The response in `record`, or `None` if it holds none that this release can read.
pub(super) fn decode<B>(mut record: Bytes) -> Option<Response<IdempotencyBody<B>>> {
    if record.try_get_u8().ok()? != RESPONSE {
        return None;
    }
    let status = StatusCode::from_u16(record.try_get_u16().ok()?).ok()?;
    let headers = take_fields(&mut record)?;
    let trailers = Some(take_fields(&mut record)?).filter(|trailers| !trailers.is_empty());
    let mut response = Response::new(IdempotencyBody::whole(record, trailers));
    *response.status_mut() = status;
    *response.headers_mut() = headers;
    Some(response)
}

fn take_fields(record: &mut Bytes) -> Option<HeaderMap> {
    let mut fields = HeaderMap::new();
    for _ in 0..record.try_get_u64().ok()? {
        let name = HeaderName::from_bytes(&take_text(record)?).ok()?;
        let value = HeaderValue::from_maybe_shared(take_text(record)?).ok()?;
        fields.try_append(name, value).ok()?;
    }
    Some(fields)
}

fn take_text(record: &mut Bytes) -> Option<Bytes> {
    let length = usize::try_from(record.try_get_u64().ok()?).ok()?;
    (length <= record.len()).then(|| record.split_to(length))
}
