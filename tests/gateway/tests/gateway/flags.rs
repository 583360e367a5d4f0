//! A gateway that cannot work says why, and does not start.

use tests_gateway::{PATIENCE, Upstream};
use tokio::process::Command;

use crate::{PROGRAM, mirror};

#[tokio::test]
async fn bad_flags_are_refused_with_the_cause() {
    let upstream = Upstream::start(mirror).await;
    let (taken, url) = (upstream.address.to_string(), format!("http://{}", upstream.address));
    for (upstream, flags, cause) in [
        (taken.clone(), &[][..], "must start with http://"),
        (format!("https://{taken}"), &[], "does not speak TLS"),
        (format!("{url}/api"), &[], "no path"),
        (format!("{url}00000"), &[], "port"),
        (url.clone(), &["--timeout", "0s"], "above zero"),
        (url.clone(), &["--policy", "absent.toml"], "absent.toml"),
        (url.clone(), &["--policy", "a.toml", "--timeout", "1s"], "cannot be used with"),
        (url.clone(), &["--metrics", &taken], "cannot listen on"),
    ] {
        let mut command = Command::new(PROGRAM);
        command.args(["serve", "--listen", "127.0.0.1:0", "--upstream", &upstream]).args(flags);
        let output = tokio::time::timeout(PATIENCE, command.kill_on_drop(true).output()).await;
        let output = output.expect("it started all the same").unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && message.contains(cause), "{flags:?}: {message}");
    }
}
