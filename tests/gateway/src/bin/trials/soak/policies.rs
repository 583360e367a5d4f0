//! The policy files that the soak rotates through.

use std::{fs, io};

use tempfile::NamedTempFile;

/// The bulkhead keeps its name in every file, so a permit lost at any time is missing at the end.
pub(super) const PERMITS: usize = 16;

pub(super) struct PolicyFile(NamedTempFile);

impl PolicyFile {
    pub(super) fn new() -> io::Result<Self> {
        let file = Self(NamedTempFile::new()?);
        file.write(0)?;
        Ok(file)
    }

    pub(super) fn path(&self) -> &str {
        self.0.path().to_str().expect("a UTF-8 path")
    }

    /// Writes the file for this turn, and says whether it is valid.
    pub(super) fn write(&self, turn: usize) -> io::Result<bool> {
        let breaker = r#"{ kind = "breaker", consecutive_failures = 8, open_for = "300ms" },"#;
        let retry = &format!(r#"{{ kind = "retry", retries = 2 }}, {breaker}"#);
        let hedge = &format!(r#"{{ kind = "hedge", after = "50ms" }}, {breaker}"#);
        let (text, is_valid) = match turn % 4 {
            0 => (policy("2s", retry, PERMITS, "300ms"), true),
            1 => (policy("1s", hedge, PERMITS / 2, "500ms"), true),
            2 => (policy("2s", retry, PERMITS, "3 fortnights"), false),
            _ => (policy("1s", retry, PERMITS * 2, "250ms"), true),
        };
        fs::write(&self.0, text).map(|()| is_valid)
    }

    pub(super) fn write_for_permit_count(&self) -> io::Result<()> {
        fs::write(&self.0, policy("5m", "", PERMITS, "5m"))
    }
}

fn policy(total: &str, middle: &str, permits: usize, attempt: &str) -> String {
    format!(
        r#"
        version = 1
        [stacks.server]
        layers = [{{ kind = "deadline", limit = "10m" }}]
        [stacks.upstream]
        layers = [
          {{ kind = "timeout", name = "total", limit = "{total}", cover_body = true }},
          {{ kind = "replay", limit = 65536 }},
          {middle}
          {{ kind = "bulkhead", limit = {permits}, queue = 8, cover_body = true }},
          {{ kind = "timeout", name = "attempt", limit = "{attempt}" }},
          {{ kind = "propagate" }},
        ]
        "#
    )
}
