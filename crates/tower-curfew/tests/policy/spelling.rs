//! Files as people save and type them.

use std::time::Duration;

use tower_curfew::check::Check;
use tower_curfew::policy::Policy;

use crate::support::{VERSION_1, described, file, policy, stack};

#[test]
fn line_ends_a_byte_order_mark_and_spacing_change_nothing() {
    let clean = described(&VERSION_1.parse().unwrap());
    let variants = [
        VERSION_1.replace('\n', "\r\n"),
        format!("\u{feff}{VERSION_1}"),
        format!("\u{feff}{}", VERSION_1.replace('\n', "\r\n").trim_end()),
        VERSION_1.replace(" = ", "="),
        VERSION_1.replace(" = ", "\t =  ").replace('\n', "  \n\n\t"),
        VERSION_1.replace('"', "'"),
    ];
    for variant in variants {
        assert_eq!(described(&Policy::load(file("variant", &variant)).unwrap()), clean);
    }
}

#[test]
fn lines_are_counted_alike_whatever_ends_them() {
    let text = "\u{feff}version = 1\r\n\r\n[stacks.s]\r\nlayers = 1\r\n";
    assert_eq!(text.parse::<Policy>().unwrap_err().line(), Some(4));
}

#[test]
fn durations_have_many_spellings() {
    #[rustfmt::skip]
    let cases = [
        ("'250ms'", 250), ("'30s'", 30_000), ("'5m'", 300_000), ("'1h'", 3_600_000),
        ("'1d'", 86_400_000), ("'2w'", 1_209_600_000), ("'1.5s'", 1500), ("1500", 1500),
        ("1_500", 1500), ("1500.0", 1500), ("'1500'", 1500), ("' 250 MS '", 250),
        ("'1m30s'", 90_000), ("'2 Seconds'", 2000), ("'5 Min'", 300_000), ("'0.5h'", 1_800_000),
        ("'250 msec'", 250),
    ];
    for (spelling, millis) in cases {
        let stack = stack(&format!("{{ kind = 'timeout', limit = {spelling} }}"));
        let limit = Check::new(&stack).run().worst_case();
        assert_eq!(limit, Some(Duration::from_millis(millis)), "{spelling}");
    }
}

#[test]
fn words_are_read_in_any_case() {
    let typed = "{ kind = 'Rate-Limit', calls = 1 }, { kind = ' TIMEOUT', limit = 'Unlimited' }";
    let clean = "{ kind = 'rate_limit', calls = 1 }, { kind = 'timeout', limit = 'unlimited' }";
    assert_eq!(described(&policy(typed)), described(&policy(clean)));
}

#[test]
fn numbers_and_switches_may_be_in_quotes() {
    let typed = "{ kind = 'retry', retries = '2', budget.ratio = '0.5' }, \
                 { kind = 'timeout', cooperative = 'True' }";
    let clean = "{ kind = 'retry', retries = 2, budget.ratio = 0.5 }, \
                 { kind = 'timeout', cooperative = true }";
    assert_eq!(described(&policy(typed)), described(&policy(clean)));
}

#[test]
fn pasted_lookalikes_are_named() {
    let cases = [
        ("version\u{a0}= 1", "use a plain space"),
        ("\u{a0}\u{a0}version = 1", "use a plain space"),
        ("version = \u{201c}1\u{201d}", "use plain quotes"),
        ("version # it\u{2019}s 1", "key with no value"),
    ];
    for (text, cause) in cases {
        let error = text.parse::<Policy>().unwrap_err();
        assert!(error.problem().contains(cause), "{error}");
    }
}
