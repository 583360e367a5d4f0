//! State kept per key, in a map that cannot grow past its limit.

use std::borrow::Cow;
use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::hash::BuildHasher;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

use http::header::HOST;

use super::error::{Error, ErrorKind};
use super::label::Label;

pub(crate) const DEFAULT_MAX_KEYS: usize = 100_000;
/// Longer keys are kept as a prefix and a hash. A host name and port fit.
const LONGEST_KEY: usize = 260;
/// How many entries a full map looks at for one to give up, which bounds the cost of a new key.
const EVICTION_TRIES: usize = 32;

/// Which of a layer's states a request belongs to.
#[diagnostic::on_unimplemented(
    message = "this layer cannot take a key from a `{Req}`",
    note = "`per_authority` needs an `http::Request`; otherwise use `per_key(|request: &{Req}| ..)`"
)]
pub trait Keying<Req> {
    /// `None` if the layer has one state for all requests.
    fn key<'a>(&self, request: &'a Req) -> Option<Cow<'a, str>>;
}

/// One state for all requests.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Unkeyed;

impl<Req> Keying<Req> for Unkeyed {
    #[inline]
    fn key<'a>(&self, _: &'a Req) -> Option<Cow<'a, str>> {
        None
    }
}

/// One state per host and port, from the URI or else the `Host` header, in lower case.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct PerAuthority;

impl<B> Keying<http::Request<B>> for PerAuthority {
    #[inline]
    fn key<'a>(&self, request: &'a http::Request<B>) -> Option<Cow<'a, str>> {
        let in_uri = request.uri().authority().map(|authority| authority.as_str());
        let authority = in_uri.or_else(|| request.headers().get(HOST)?.to_str().ok()).unwrap_or("");
        // Keys reach logs, and credentials must not.
        let host = authority.rsplit_once('@').map_or(authority, |(_, host)| host);
        let has_capitals = host.bytes().any(|byte| byte.is_ascii_uppercase());
        Some(if has_capitals { host.to_ascii_lowercase().into() } else { host.into() })
    }
}

/// One state per key that a closure gives.
pub struct PerKey<F>(pub(crate) Arc<F>);

impl<F, K, Req> Keying<Req> for PerKey<F>
where
    F: Fn(&Req) -> K,
    K: Into<Cow<'static, str>>,
{
    fn key<'a>(&self, request: &'a Req) -> Option<Cow<'a, str>> {
        Some((self.0)(request).into())
    }
}

impl<F> Clone for PerKey<F> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<F> fmt::Debug for PerKey<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PerKey")
    }
}

pub(crate) struct KeyedMap<T> {
    table: RwLock<Table<T>>,
    hasher: std::hash::RandomState,
}

struct Table<T> {
    entries: HashMap<Arc<str>, Arc<T>>,
    /// Every key, in the order in which it is next considered for eviction.
    rota: VecDeque<Arc<str>>,
}

impl<T> KeyedMap<T> {
    pub(crate) fn new() -> Self {
        let table = Table { entries: HashMap::new(), rota: VecDeque::new() };
        Self { table: RwLock::new(table), hasher: std::hash::RandomState::new() }
    }

    fn read(&self) -> RwLockReadGuard<'_, Table<T>> {
        self.table.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn shortened<'a>(&self, key: &'a str) -> Cow<'a, str> {
        if key.len() <= LONGEST_KEY {
            return key.into();
        }
        let prefix: String = key.chars().take(32).collect();
        format!("{prefix}#{:016x}", self.hasher.hash_one(key)).into()
    }

    pub(crate) fn get(&self, key: &str) -> Option<Arc<T>> {
        self.read().entries.get(&*self.shortened(key)).cloned()
    }

    /// The state for `key`. With `max_keys` entries, a new key replaces one that no call holds
    /// and that `is_idle` says has nothing to remember; `None` if none is found.
    pub(crate) fn get_or_make(
        &self,
        key: &str,
        max_keys: usize,
        make: impl FnOnce(&Arc<str>) -> T,
        is_idle: impl Fn(&T) -> bool,
    ) -> Option<Arc<T>> {
        if let Some(known) = self.get(key) {
            return Some(known);
        }
        let key: Arc<str> = self.shortened(key).into();
        let mut table = self.table.write().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = table.entries.get(&key) {
            return Some(Arc::clone(known));
        }
        let is_full = table.entries.len() >= max_keys;
        let _evicted = if is_full { Some(table.evict_one(is_idle)?) } else { None };
        let state = Arc::new(make(&key));
        table.rota.push_back(Arc::clone(&key));
        table.entries.insert(key, Arc::clone(&state));
        // Before the evicted state goes, since that may emit an event.
        drop(table);
        Some(state)
    }

    pub(crate) fn values(&self) -> Vec<Arc<T>> {
        let table = self.read();
        table.rota.iter().filter_map(|key| table.entries.get(key).cloned()).collect()
    }

    pub(crate) fn len(&self) -> usize {
        self.read().entries.len()
    }
}

impl<T> Table<T> {
    fn evict_one(&mut self, is_idle: impl Fn(&T) -> bool) -> Option<Arc<T>> {
        for _ in 0..EVICTION_TRIES.min(self.rota.len()) {
            let Some(key) = self.rota.pop_front() else { break };
            let unused = |state: &Arc<T>| Arc::strong_count(state) == 1 && is_idle(state);
            if self.entries.get(&key).is_some_and(unused) {
                return self.entries.remove(&key);
            }
            self.rota.push_back(key);
        }
        None
    }
}

impl<T> fmt::Debug for KeyedMap<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyedMap").field("keys", &self.len()).finish()
    }
}

/// The rejection of a new key by a full map.
pub(crate) fn too_many_keys(label: &Label, max_keys: usize) -> Error {
    Error::rejected(ErrorKind::Overloaded, label, None)
        .saying(format_args!("all {max_keys} keys are in use; raise `max_keys`"))
}
