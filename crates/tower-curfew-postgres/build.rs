//! Lets the database tests run when there is a database, and show as ignored when there is none.

const URL: &str = "CURFEW_TEST_DATABASE_URL";

fn main() {
    println!("cargo::rustc-check-cfg=cfg(has_database)");
    println!("cargo::rerun-if-env-changed={URL}");
    if std::env::var_os(URL).is_some_and(|url| !url.is_empty()) {
        println!("cargo::rustc-cfg=has_database");
    }
}
