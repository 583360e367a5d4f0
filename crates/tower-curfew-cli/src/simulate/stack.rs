//! The stacks under test, put together from the real presets and layers.

use std::path::PathBuf;
use std::time::Duration;

use tower::{Layer, ServiceExt};
use tower_curfew::policy::Policy;
use tower_curfew::{BulkheadLayer, HedgeLayer, HttpClient, RetryLayer, ServerLayer};

use super::dependency::Dependency;
use super::recorder::Recorder;
use super::run::Run;
use super::wire::{self, Link};
use super::{Problem, naive};

pub const TOTAL_TIMEOUT: Duration = Duration::from_secs(3);
pub const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(1);
pub const RETRIES: u32 = 3;
/// How long the caller of a policy's stack waits, unless the file says.
const DEFAULT_CALLER_BUDGET: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq)]
pub enum Stack {
    /// Tower's retry and timeout.
    Naive,
    /// The client preset with an adaptive limit, against an unprotected server.
    Client,
    /// The client and server presets.
    Full,
    /// `Full`, with hedging.
    Hedged,
    Policy(PolicyStack),
}

#[derive(Clone, Debug, PartialEq)]
pub struct PolicyStack {
    pub file: PathBuf,
    pub client: String,
    pub server: Option<String>,
    pub caller_budget: Option<Duration>,
}

impl Stack {
    pub fn built_in(name: &str) -> Result<Self, Problem> {
        let mut all = [Self::Naive, Self::Client, Self::Full, Self::Hedged].into_iter();
        all.find(|stack| stack.name().eq_ignore_ascii_case(name))
            .ok_or_else(|| Problem::UnknownStack(name.to_owned()))
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Naive => "naive",
            Self::Client => "client",
            Self::Full => "full",
            Self::Hedged => "hedged",
            Self::Policy(policy) => &policy.client,
        }
    }

    /// When the load gives up on a request, for a stack that may have no timeout of its own.
    pub fn caller_budget(&self) -> Option<Duration> {
        let Self::Policy(policy) = self else { return None };
        Some(policy.caller_budget.unwrap_or(DEFAULT_CALLER_BUDGET))
    }

    /// Builds everything from the dependency up, and returns the clients that the load calls.
    pub fn assemble(
        &self,
        run: &Run,
        dependency: Dependency,
        recorder: &Recorder,
    ) -> Result<Vec<Link>, Problem> {
        let reached = if self.has_server() {
            let workers = BulkheadLayer::new(run.traffic.workers);
            wire::across_a_hop(self.server(dependency.handler(), workers)?)
        } else {
            dependency.unprotected()
        };
        let mut transport = wire::connection(reached, recorder.clone());
        for _ in 1..run.scenario.tiers {
            let client = self.client(transport, recorder)?;
            let handler = wire::link(move |_| {
                let answer = client.clone().oneshot(wire::request());
                async move { Ok(wire::response(answer.await?.status())) }
            });
            transport = wire::across_a_hop(self.server(handler, BulkheadLayer::default())?);
        }
        (0..run.scenario.clients).map(|_| self.client(transport.clone(), recorder)).collect()
    }

    fn has_server(&self) -> bool {
        matches!(
            self,
            Self::Full | Self::Hedged | Self::Policy(PolicyStack { server: Some(_), .. })
        )
    }

    fn server(&self, handler: Link, bulkhead: BulkheadLayer) -> Result<Link, Problem> {
        Ok(match self {
            Self::Full | Self::Hedged => {
                let preset = ServerLayer::builder("server", TOTAL_TIMEOUT).bulkhead(bulkhead);
                wire::erase(preset.build()?.layer(handler))
            }
            Self::Policy(PolicyStack { file, server: Some(name), .. }) => {
                wire::erase(Policy::load(file)?.server(name)?.layer(handler))
            }
            _ => handler,
        })
    }

    fn client(&self, transport: Link, recorder: &Recorder) -> Result<Link, Problem> {
        let preset = HttpClient::builder("dependency")
            .timeout(TOTAL_TIMEOUT)
            .attempt_timeout(ATTEMPT_TIMEOUT)
            .retry(RetryLayer::new(RETRIES))
            .listener(recorder.clone());
        let preset = match self {
            Self::Naive => return Ok(naive::client(transport)),
            // Loaded afresh, so that each client has breakers and budgets of its own.
            Self::Policy(PolicyStack { file, client, .. }) => {
                let policy = Policy::load(file)?;
                policy.add_listener(recorder.clone());
                return Ok(wire::erase(policy.stack(client)?.layer(transport)));
            }
            Self::Client => preset.bulkhead(BulkheadLayer::default().adaptive()),
            Self::Full => preset,
            Self::Hedged => preset.hedge(HedgeLayer::default()),
        };
        Ok(wire::erase(preset.build(transport)?))
    }
}
