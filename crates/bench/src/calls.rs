//! The cost of one call.

use tower::Layer;
use tower_curfew::CircuitBreakerLayer;

use crate::report::Report;
use crate::stacks::{self, Reclosed, Stack, curfew};
use crate::timing::{self, Cost, Subject};
use crate::work::{Http, Inner, Work};

const TOWER: &str = "tower + recloser";
const SEATBELT: &str = "seatbelt";
const RESILIENCE: &str = "tower-resilience";

fn beside_peers<W: Work>(ours: impl Stack<W>) -> Vec<Subject> {
    vec![
        Subject::new("tower-curfew", ours),
        Subject::new(TOWER, stacks::tower::<W>(Inner::PendingOnce)),
        Subject::new(SEATBELT, stacks::seatbelt::<W>(Inner::PendingOnce)),
        Subject::new(RESILIENCE, stacks::tower_resilience::<W>(Inner::PendingOnce)),
        Subject::new::<W>("no layers", Inner::PendingOnce),
    ]
}

pub fn four_layers(report: &mut Report) {
    report.costs(
        "Four layers, HTTP request, inner pending once",
        &timing::one_thread(|| beside_peers::<Http>(curfew!(Inner::PendingOnce))),
        &[(TOWER, 1.0), (SEATBELT, 0.85), (RESILIENCE, 0.65)],
    );
    report.costs(
        "Four layers, plain value, inner pending once",
        &timing::one_thread(|| beside_peers::<u64>(curfew!(Inner::PendingOnce))),
        &[(TOWER, 0.75), (SEATBELT, 0.6), (RESILIENCE, 0.35)],
    );
}

pub fn breakers(report: &mut Report) {
    compare_breakers(report, "one thread", timing::one_thread);
}

pub fn threads(report: &mut Report) {
    let costs = timing::two_threads(|| {
        vec![
            Subject::new::<u64>("tower-curfew", curfew!(Inner::PendingOnce)),
            Subject::new(TOWER, stacks::tower::<u64>(Inner::PendingOnce)),
            Subject::new(SEATBELT, stacks::seatbelt::<u64>(Inner::PendingOnce)),
        ]
    });
    report.costs("Four layers, plain value, two threads on one stack", &costs, &[(TOWER, 0.7)]);
    compare_breakers(report, "two threads", timing::two_threads);
}

type Subjects = fn() -> Vec<Subject>;

fn compare_breakers(report: &mut Report, threads: &str, time: fn(Subjects) -> Vec<Cost>) {
    let costs = time(|| {
        let ours = CircuitBreakerLayer::new().count_window(100).layer(Inner::Ready);
        vec![
            Subject::new::<u64>("tower-curfew", ours),
            Subject::new::<u64>("recloser", Reclosed::new(Inner::Ready)),
        ]
    });
    report.costs(&format!("Breaker, count window, {threads}"), &costs, &[("recloser", 0.6)]);
    let costs = time(|| {
        vec![
            Subject::new::<u64>("tower-curfew", CircuitBreakerLayer::new().layer(Inner::Ready)),
            Subject::new("failsafe", stacks::failsafe(Inner::Ready)),
        ]
    });
    report.costs(&format!("Breaker, time window, {threads}"), &costs, &[("failsafe", 0.55)]);
}
