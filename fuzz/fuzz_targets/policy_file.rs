//! A text is refused with a message, or it loads, can be checked, and loads again.
#![no_main]

use tower_curfew::check::Check;
use tower_curfew::policy::{Policy, parse_duration};

libfuzzer_sys::fuzz_target!(|text: &str| {
    for value in text.split('"') {
        let _ = parse_duration(value);
    }
    match text.parse::<Policy>() {
        Ok(policy) => {
            for stack in policy.stacks() {
                assert!(!Check::new(&stack).run().to_string().is_empty());
            }
            policy.reload_from(text).unwrap();
        }
        Err(error) => assert!(!error.problem().is_empty()),
    }
});
