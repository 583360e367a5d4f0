//! A subscriber that keeps what it is told.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Once;

use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::dynamic_filter_fn;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

thread_local! {
    static LEVEL: Cell<Level> = const { Cell::new(Level::ERROR) };
    static LOG: RefCell<Vec<Entry>> = const { RefCell::new(Vec::new()) };
}

/// An event, or a span that has closed.
#[derive(Clone, Debug, Default)]
pub(crate) struct Entry {
    name: &'static str,
    fields: BTreeMap<&'static str, String>,
    /// The `layer` of each span around it, from the outermost.
    pub(crate) within: Vec<String>,
}

impl Visit for Entry {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.fields.insert(field.name(), value.to_owned());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.fields.insert(field.name(), format!("{value:?}"));
    }
}

struct Capture;

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Capture {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let mut entry = Entry { name: attributes.metadata().name(), ..Entry::default() };
        attributes.record(&mut entry);
        context.span(id).unwrap().extensions_mut().insert(entry);
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        values.record(context.span(id).unwrap().extensions_mut().get_mut::<Entry>().unwrap());
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        let entry = context.span(&id).unwrap().extensions_mut().remove::<Entry>().unwrap();
        LOG.with_borrow_mut(|log| log.push(entry));
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let spans = context.event_scope(event).into_iter().flat_map(|scope| scope.from_root());
        let layers =
            spans.map(|span| span.extensions().get::<Entry>().unwrap().fields["layer"].clone());
        let name = event.metadata().name();
        let mut entry = Entry { name, within: layers.collect(), ..Entry::default() };
        event.record(&mut entry);
        LOG.with_borrow_mut(|log| log.push(entry));
    }
}

/// Logs this thread at `level`. The subscriber is global, as tracing's cache of interest is.
pub(crate) fn capture(level: Level) {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        let filter = dynamic_filter_fn(|metadata, _| *metadata.level() <= LEVEL.get());
        let subscriber = tracing_subscriber::registry().with(Capture).with(filter);
        tracing::subscriber::set_global_default(subscriber).unwrap();
    });
    LEVEL.set(level);
    LOG.take();
}

pub(crate) fn entries(name: &str) -> Vec<Entry> {
    LOG.with_borrow(|log| log.iter().filter(|entry| entry.name == name).cloned().collect())
}

/// The `fields` of each entry called `name`, with `-` for one that is absent.
pub(crate) fn table(name: &str, fields: &[&str]) -> Vec<String> {
    let row = |entry: Entry| {
        let cells = fields.iter().map(|field| entry.fields.get(field).map_or("-", String::as_str));
        cells.collect::<Vec<_>>().join(" ")
    };
    entries(name).into_iter().map(row).collect()
}

/// The name of every entry so far.
pub(crate) fn names() -> Vec<&'static str> {
    LOG.with_borrow(|log| log.iter().map(|entry| entry.name).collect())
}
