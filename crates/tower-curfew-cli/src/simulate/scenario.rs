//! The scenarios: a load, a dependency, and what goes wrong with them.

/// Virtual milliseconds since a run began. Tokio's timers are no finer.
pub type Millis = u64;

pub const SECOND: Millis = 1000;
/// Every fault begins after 30 s of health.
pub const FAULT_BEGINS: Millis = 30 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    None,
    /// Work takes this many times as long.
    Slow(f64),
    /// Every attempt fails at once.
    Outage,
    /// Work that starts makes no progress until the fault is over.
    Hang,
    /// This share of attempts fails, after doing the work.
    Errors(f64),
    /// Every attempt in flight fails as the fault begins.
    Blip,
    /// This share of attempts takes a second.
    Tail(f64),
    /// Requests arrive at this many times the dependency's capacity.
    Surge(f64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scenario {
    pub name: &'static str,
    pub about: &'static str,
    pub fault: Fault,
    pub seconds: u64,
    /// Requests a second, unless the user states a rate.
    pub rate: f64,
    pub workers: u32,
    /// Independent callers that share the load.
    pub clients: usize,
    /// Retrying callers between the load and the dependency, each calling the next.
    pub tiers: usize,
}

impl Scenario {
    const fn new(name: &'static str, about: &'static str, fault: Fault, seconds: u64) -> Self {
        Self { name, about, fault, seconds, rate: 200.0, workers: 20, clients: 1, tiers: 1 }
    }

    pub fn heals_at(&self) -> Millis {
        FAULT_BEGINS + self.seconds * SECOND
    }

    pub fn is_faulty_at(&self, time: Millis) -> bool {
        (FAULT_BEGINS..self.heals_at()).contains(&time)
    }
}

pub const STEADY: Scenario = Scenario::new("steady", "no fault", Fault::None, 60);
pub const SLOW: Scenario =
    Scenario::new("slow", "work takes 15 times as long for 60 s", Fault::Slow(15.0), 60);
pub const SLOW_FLEET: Scenario =
    Scenario { name: "slow-fleet", about: "slow, called by 50 clients", clients: 50, ..SLOW };
pub const OUTAGE: Scenario = Scenario::new("outage", "instant errors for 30 s", Fault::Outage, 30);
pub const HANG: Scenario = Scenario::new("hang", "workers hang for 30 s", Fault::Hang, 30);
pub const CHAIN: Scenario =
    Scenario { name: "chain", about: "an outage beneath three retrying tiers", tiers: 3, ..OUTAGE };
pub const FLAKY: Scenario = Scenario::new("flaky", "5% errors for 300 s", Fault::Errors(0.05), 300);
pub const DEGRADED: Scenario =
    Scenario::new("degraded", "15% errors for 120 s", Fault::Errors(0.15), 120);
pub const QUIET: Scenario = Scenario {
    rate: 0.2,
    ..Scenario::new("quiet", "a request every 5 s, and 20% errors", Fault::Errors(0.2), 50_000)
};
pub const BLIP: Scenario = Scenario {
    rate: 2000.0,
    workers: 200,
    ..Scenario::new("blip", "every attempt in flight fails at one instant", Fault::Blip, 1)
};
pub const TAIL: Scenario = Scenario {
    rate: 153.0,
    ..Scenario::new("tail", "2% of attempts take 1 s, for 300 s", Fault::Tail(0.02), 300)
};
pub const OVERLOAD_2X: Scenario =
    Scenario::new("overload-2x", "twice the capacity for 60 s", Fault::Surge(2.0), 60);
pub const OVERLOAD_5X: Scenario =
    Scenario::new("overload-5x", "five times the capacity for 60 s", Fault::Surge(5.0), 60);
pub const BURST: Scenario =
    Scenario::new("burst", "1.8 times the capacity for 1 s", Fault::Surge(600.0 / 335.0), 1);

pub const ALL: [Scenario; 14] = [
    STEADY,
    SLOW,
    SLOW_FLEET,
    OUTAGE,
    HANG,
    CHAIN,
    FLAKY,
    DEGRADED,
    QUIET,
    BLIP,
    TAIL,
    OVERLOAD_2X,
    OVERLOAD_5X,
    BURST,
];

impl clap::ValueEnum for Scenario {
    fn value_variants<'a>() -> &'a [Self] {
        &ALL
    }

    fn to_possible_value(&self) -> Option<clap::builder::PossibleValue> {
        Some(clap::builder::PossibleValue::new(self.name).help(self.about))
    }
}
