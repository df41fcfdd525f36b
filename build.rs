//! Lists the headers in `kernels/`, so that adding one takes no other edit.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=kernels");
    let mut headers = Vec::new();
    for folder in fs::read_dir("kernels")? {
        let folder = folder?.path();
        if folder.is_dir() {
            for file in fs::read_dir(folder)? {
                headers.push(file?.path());
            }
        }
    }
    headers.retain(|path| path.extension().is_some_and(|extension| extension == "cuh"));
    // The kernel cache hashes them in this order.
    headers.sort();
    let list = String::from_iter(headers.iter().map(|path| entry(path)));
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets it"));
    fs::write(out.join("headers.rs"), format!("&[{list}]"))
}

/// A common header is included by its own name, and any other with its folder.
fn entry(path: &Path) -> String {
    let name = path.strip_prefix("kernels/common").or(path.strip_prefix("kernels"));
    let name = name.expect("it was found there");
    format!(
        "Source::new({name:?}, include_str!(concat!(env!(\"CARGO_MANIFEST_DIR\"), '/', {path:?}))),"
    )
}
