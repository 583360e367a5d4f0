//! A stack around reqwest.
