//! Printing figures, and holding ratios to their targets.

use crate::timing::Cost;

#[derive(Debug, Default)]
pub struct Report {
    pub misses: usize,
}

impl Report {
    /// Prints a table whose first row is ours, then ours over each peer named in `targets`.
    pub fn costs(&mut self, title: &str, costs: &[Cost], targets: &[(&str, f64)]) {
        println!("\n{title}");
        for cost in costs {
            let allocations = cost.allocations.map(|count| format!("{count:6.1} allocations"));
            println!("  {:28}{:9.1} ns{}", cost.name, cost.nanos, allocations.unwrap_or_default());
        }
        for &(peer, target) in targets {
            let theirs = costs.iter().find(|cost| cost.name == peer).expect("a measured peer");
            self.at_most(&format!("over {peer}"), costs[0].nanos / theirs.nanos, target);
        }
    }

    pub fn at_most(&mut self, what: &str, ratio: f64, target: f64) {
        self.judge(what, ratio, &format!("<= {target}"), ratio <= target);
    }

    pub fn at_least(&mut self, what: &str, ratio: f64, target: f64) {
        self.judge(what, ratio, &format!(">= {target}"), ratio >= target);
    }

    fn judge(&mut self, what: &str, ratio: f64, target: &str, holds: bool) {
        self.misses += usize::from(!holds);
        println!(
            "  {what:28}{ratio:9.3}    target {target:8}{}",
            if holds { "ok" } else { "MISS" }
        );
    }
}
