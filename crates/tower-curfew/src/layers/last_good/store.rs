//! The stored responses, bounded in number and in bytes.

use std::collections::HashMap;
use std::collections::hash_map::Entry::Occupied;
use std::fmt;
use std::sync::Arc;

use lru::LruCache;

use super::entry::Entry;
use super::lookup::{Digest, Lookup};

/// The most responses kept for one caller and URI, which differ by `Vary`.
const MOST_VARIANTS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Limits {
    pub(super) entries: usize,
    pub(super) bytes: usize,
    pub(super) entry_bytes: usize,
}

pub(super) struct Store {
    /// Each resource's variants, oldest first.
    resources: LruCache<Digest, Vec<Arc<Entry>>, std::hash::RandomState>,
    entries: usize,
    bytes: usize,
    /// The bytes held for bodies that are still arriving.
    pub(super) arriving: usize,
    /// The resources that a call in flight is reading.
    reads: HashMap<Digest, Reads>,
}

#[derive(Default)]
struct Reads {
    in_flight: usize,
    /// Goes up whenever the resource is outdated.
    generation: u64,
}

impl Store {
    pub(super) fn new() -> Self {
        let resources = LruCache::unbounded_with_hasher(std::hash::RandomState::new());
        Self { resources, entries: 0, bytes: 0, arriving: 0, reads: HashMap::new() }
    }

    /// Gives the resource's generation, which is tracked until [`end_read`](Self::end_read).
    pub(super) fn begin_read(&mut self, resource: Digest) -> u64 {
        let reads = self.reads.entry(resource).or_default();
        reads.in_flight += 1;
        reads.generation
    }

    pub(super) fn end_read(&mut self, resource: Digest) {
        if let Occupied(mut reads) = self.reads.entry(resource) {
            reads.get_mut().in_flight -= 1;
            if reads.get().in_flight == 0 {
                reads.remove();
            }
        }
    }

    pub(super) fn generation(&self, resource: &Digest) -> u64 {
        self.reads.get(resource).map_or(0, |reads| reads.generation)
    }

    pub(super) fn find(&mut self, request: &Lookup) -> Option<Arc<Entry>> {
        let variants = self.resources.get(&request.resource)?;
        // They all vary by the same headers.
        let wanted = variants.first()?.variant_of(request);
        variants.iter().find(|entry| entry.variant == wanted).cloned()
    }

    pub(super) fn insert(&mut self, resource: Digest, entry: Entry, limits: Limits) {
        let mut variants = self.take(&resource);
        // A slow response must not replace the answer to a later request.
        if !variants.iter().any(|old| entry.replaces(old) && old.sent > entry.sent) {
            variants.retain(|old| !entry.replaces(old));
            variants.push(Arc::new(entry));
        }
        let mut excess = variants.len().saturating_sub(MOST_VARIANTS.min(limits.entries));
        while size_of_all(&variants[excess..]) > limits.bytes {
            excess += 1;
        }
        variants.drain(..excess);
        self.put(resource, variants);
        while self.entries > limits.entries || self.bytes > limits.bytes {
            let Some((&least_used, _)) = self.resources.peek_lru() else { break };
            self.take(&least_used);
        }
    }

    /// Forgets the variants of `resource` that are `outdated`.
    pub(super) fn forget(&mut self, resource: Digest, outdated: impl Fn(&Entry) -> bool) {
        self.reads.entry(resource).and_modify(|reads| reads.generation += 1);
        let mut variants = self.take(&resource);
        variants.retain(|entry| !outdated(entry));
        self.put(resource, variants);
    }

    fn take(&mut self, resource: &Digest) -> Vec<Arc<Entry>> {
        let variants = self.resources.pop(resource).unwrap_or_default();
        self.entries -= variants.len();
        self.bytes -= size_of_all(&variants);
        variants
    }

    fn put(&mut self, resource: Digest, variants: Vec<Arc<Entry>>) {
        if !variants.is_empty() {
            self.entries += variants.len();
            self.bytes += size_of_all(&variants);
            self.resources.put(resource, variants);
        }
    }
}

fn size_of_all(variants: &[Arc<Entry>]) -> usize {
    variants.iter().map(|entry| entry.size()).sum()
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").field("entries", &self.entries).field("bytes", &self.bytes).finish()
    }
}
