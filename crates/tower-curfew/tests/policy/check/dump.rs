//! Timeouts against the latencies in a metrics dump.

use tower_curfew::check::{MetricsDump, Report, Rule};

use super::{check, found, millis, timeout};
use crate::support::file;

const EDGES: [f64; 6] = [0.05, 0.1, 0.2, 0.5, 1.0, f64::INFINITY];

/// The histogram of attempts under `s`/`t` that ended so: `count` for each `seconds`.
fn histogram(ending: &str, attempts: &[(u32, f64)]) -> String {
    let labels = format!("stack=\"s\",layer=\"t\",ending=\"{ending}\"");
    let within = |edge| attempts.iter().filter(|a| a.1 <= edge).map(|a| a.0).sum::<u32>();
    let mut text = "# TYPE curfew_duration_seconds histogram\n".to_owned();
    for edge in EDGES {
        let le = edge.to_string().replace("inf", "+Inf");
        text +=
            &format!("curfew_duration_seconds_bucket{{{labels},le=\"{le}\"}} {}\n", within(edge));
    }
    let sum: f64 = attempts.iter().map(|&(count, seconds)| f64::from(count) * seconds).sum();
    text += &format!("curfew_duration_seconds_sum{{{labels}}} {sum}\n");
    text + &format!("curfew_duration_seconds_count{{{labels}}} {}\n", within(f64::INFINITY))
}

/// p99 is halfway through the bucket from 100 to 200 ms.
fn healthy() -> String {
    histogram("answered", &[(980, 0.07), (20, 0.15)])
}

fn run(limit: &str, dump: &str) -> Report {
    check(&timeout("t", limit)).metrics(&dump.parse().unwrap()).run()
}

#[test]
fn percentiles_come_from_the_buckets_and_replace_those_stated() {
    let dump = healthy().parse().unwrap();
    let report = check(&timeout("t", "140ms")).p99(millis(10)).metrics(&dump).run();
    assert_eq!(report.notes(), ["of 1000 measured attempts, p99 is 150ms and p99.9 is 195ms"]);
    assert_eq!(found(&report), [(Rule::TimeoutBelowP99, "t")]);
    assert_eq!((report.suggested_timeout(), report.tail_is_hidden()), (Some(millis(300)), false));
    assert!(run("300ms", &healthy()).is_clean());
    assert_eq!(found(&run("2s", &healthy())), [(Rule::TimeoutFarAboveP999, "t")]);
}

#[test]
fn cut_attempts_hide_the_tail() {
    let limit = "curfew_limit_seconds{stack=\"s\",layer=\"t\"} 0.25\n";
    let dump = histogram("answered", &[(900, 0.07)]) + &histogram("cut", &[(100, 0.251)]) + limit;
    let report = run("250ms", &dump);
    assert_eq!(found(&report), [(Rule::TimeoutBelowP99, "t")]);
    assert!(report.tail_is_hidden());
    assert!(report.findings()[0].problem().contains("p99 is above 250ms"), "{report}");
    assert_eq!(report.findings()[0].mend(), "raise its `limit` to 1s, then measure again");
    assert!(report.notes()[1].starts_with("10.0% were cut, which hides the true tail"));
    // A tail that was never seen is no ground for calling a limit too high.
    assert!(run("1m", &dump).is_clean());
}

#[test]
fn a_few_cuts_hide_only_p999() {
    let report = run("300ms", &(healthy() + &histogram("cut", &[(5, 0.3)])));
    assert!(report.is_clean() && report.tail_is_hidden(), "{report}");
}

#[test]
fn callers_that_left_early_and_quick_failures_do_not_flatter_the_dependency() {
    for ending in ["dropped", "cut", "failed"] {
        let report = run("300ms", &(healthy() + &histogram(ending, &[(9000, 0.001)])));
        assert!(report.notes()[0].ends_with("p99 is 150ms and p99.9 is 195ms"), "{report}");
    }
}

#[test]
fn a_hidden_percentile_is_no_lower_than_what_was_seen() {
    let left_early = histogram("dropped", &[(9000, 0.001)]);
    let note = |answers| {
        let report = run("1s", &(histogram("answered", &[(answers, 0.3)]) + &left_early));
        report.notes()[0].split_once(", ").unwrap().1.to_owned()
    };
    assert_eq!(note(500), "p99 is 497ms and p99.9 is above 497ms");
    assert_eq!(note(50), "p99 is above 200ms and p99.9 is above 200ms");
}

#[test]
fn answers_past_the_last_bucket_hide_the_tail_too() {
    let report = run("1m", &histogram("answered", &[(50, 0.07), (50, 3.0)]));
    assert_eq!(report.notes()[1], "the histogram's buckets end at 1s, which hides the true tail");
}

#[test]
fn a_summary_is_read_like_a_histogram() {
    let labels = "stack=\"s\",layer=\"t\",ending=\"answered\"";
    let mut dump = format!("curfew_duration_seconds_count{{{labels}}} 5000\n");
    for (quantile, seconds) in [(0.5, 0.05), (0.99, 0.4), (0.999, 0.9), (1.0, 1.2)] {
        dump += &format!("curfew_duration_seconds{{{labels},quantile=\"{quantile}\"}} {seconds}\n");
    }
    let note = "of 5000 measured attempts, p99 is 400ms and p99.9 is 900ms";
    assert_eq!(run("1s", &dump).notes(), [note]);
}

#[test]
fn instances_are_added_up() {
    let (fast, slow) =
        (histogram("answered", &[(980, 0.07)]), histogram("answered", &[(20, 0.15)]));
    let of =
        |dump: &str, name: &str| dump.replace("{stack", &format!("{{instance=\"{name}\",stack"));
    assert_eq!(run("1s", &(of(&fast, "a") + &of(&slow, "b"))), run("1s", &healthy()));
    assert_eq!(run("1s", &(fast + &slow)), run("1s", &healthy()));
}

#[test]
fn a_dump_reads_the_same_however_it_was_saved() {
    let clean = healthy();
    let variants = [
        format!("\u{feff}{}", clean.replace('\n', "\r\n").trim_end()),
        clean.replace('\n', "\r"),
        clean.lines().rev().map(|line| format!("  {line}\n\n")).collect(),
        clean.replace('\n', " 1700000000000\n"),
        clean.replace("} ", "}\t").replace("le=\"1\"", "le=\"1.0\""),
        format!("HTTP/1.1 200 OK\nanother_metric{{broken 1\n{clean}# EOF\n"),
    ];
    for variant in variants {
        let dump = MetricsDump::load(file("dump", &variant)).expect(&variant);
        assert_eq!(check(&timeout("t", "1s")).metrics(&dump).run(), run("1s", &clean), "{variant}");
    }
}

#[test]
fn a_dump_that_says_nothing_of_the_stack_is_noted_and_the_stated_latency_stands() {
    let retrying = format!("{}, {{ kind = 'hedge' }}", timeout("t", "1s"));
    let cases = [
        (timeout("u", "1s"), healthy(), "nothing for \"s\"/\"u\", but has \"s\"/\"t\""),
        (timeout("t", "1s"), histogram("answered", &[(9, 0.07)]), "only 9 attempts"),
        (retrying, healthy(), "`t` times calls, not attempts"),
    ];
    for (layers, dump, note) in cases {
        let report = check(&layers).p99(millis(400)).metrics(&dump.parse().unwrap()).run();
        assert!(report.notes()[0].contains(note), "{report}");
        assert_eq!(report.suggested_timeout(), Some(millis(800)));
    }
}

#[test]
fn a_bad_dump_is_refused_with_the_cause() {
    let cases = [
        (String::new(), "has no `curfew_duration_seconds`"),
        ("<html>404</html>".into(), "has no `curfew_duration_seconds`"),
        (healthy().replacen(" 980", " many", 1), "line 3: not a valid Prometheus sample"),
        (healthy().replacen(" 980", " -1", 1), "line 3: not a valid Prometheus sample"),
        (healthy().replacen(" 980", " NaN", 1), "line 3: not a valid Prometheus sample"),
        (healthy().replacen("0.1", "0,1", 1), "line 3: not a valid Prometheus sample"),
        (healthy().replacen(" 980", " 2000", 1), "incomplete or out of order"),
        (healthy().lines().take(4).collect::<Vec<_>>().join("\n"), "incomplete or out of order"),
    ];
    for (dump, cause) in cases {
        let error = dump.parse::<MetricsDump>().expect_err(cause).to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_dump_cut_off_anywhere_is_read_or_refused() {
    let whole = healthy() + &histogram("cut", &[(100, 0.25)]);
    let dumps = (0..=whole.len()).filter_map(|end| whole[..end].parse::<MetricsDump>().ok());
    let check = check(&timeout("t", "1s"));
    let reports: Vec<_> = dumps.map(|dump| check.clone().metrics(&dump).run()).collect();
    assert!(!reports.is_empty() && reports.iter().all(|report| !report.notes().is_empty()));
}

#[test]
fn a_limit_inside_a_bucket_that_cut_nothing_is_not_below_p99() {
    let limit = "curfew_limit_seconds{stack=\"s\",layer=\"t\"} 0.4\n";
    let report = run("400ms", &(histogram("answered", &[(1000, 0.21)]) + limit));
    assert!(report.is_clean(), "{report}");
}
