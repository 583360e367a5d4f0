//! Reading the policy file again on SIGHUP.

use std::io;

use tower_curfew::policy::Policy;

#[cfg(unix)]
pub(crate) fn on_hangup(policy: Policy) -> io::Result<()> {
    use tokio::signal::unix::{SignalKind, signal};

    let mut hangups = signal(SignalKind::hangup())?;
    tokio::spawn(async move {
        while hangups.recv().await.is_some() {
            match tokio::task::block_in_place(|| policy.reload()) {
                Ok(()) => crate::say("policy reloaded"),
                Err(error) => crate::say(format_args!("policy kept: {error}")),
            }
        }
    });
    Ok(())
}

/// Other systems have no SIGHUP.
#[cfg(not(unix))]
pub(crate) fn on_hangup(_: Policy) -> io::Result<()> {
    Ok(())
}
