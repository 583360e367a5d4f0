//! Prints the public items in the rustdoc JSON file that is its argument, one on each line.

use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    let json = std::env::args_os().nth(1).ok_or("usage: list-api RUSTDOC_JSON")?;
    let listing = public_api::Builder::from_rustdoc_json(json);
    print!("{}", listing.omit_blanket_impls(true).build()?);
    Ok(())
}
