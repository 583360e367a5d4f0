//! Makes each page the documentation of a module, so that no new page can be forgotten.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    println!("cargo::rerun-if-changed=../../docs");
    let mut pages = vec![root.join("README.md")];
    for entry in fs::read_dir(root.join("docs"))? {
        pages.push(entry?.path());
    }
    let modules: String = pages.iter().filter_map(|page| module_of(page)).collect();
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    fs::write(out.join("pages.rs"), modules)
}

fn module_of(page: &Path) -> Option<String> {
    let name = page.file_name()?.to_str()?.strip_suffix(".md")?.to_lowercase().replace('-', "_");
    Some(format!("#[doc = include_str!({page:?})]\nmod {name} {{}}\n"))
}
