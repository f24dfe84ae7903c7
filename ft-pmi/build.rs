//! Compiles the library that ranks preload under Open MPI's ULFM. It needs no MPI header.

use std::path::PathBuf;

fn main() {
    const SOURCES: [&str; 3] = ["src/fences.c", "src/observer.c", "src/workarounds.c"];
    let folder = PathBuf::from(std::env::var_os("OUT_DIR").expect("Cargo sets it"));
    let mut compiler = cc::Build::new().opt_level(2).debug(false).get_compiler().to_command();
    compiler
        .args(["-shared", "-fPIC"])
        .args(SOURCES)
        .args(["-ldl", "-pthread", "-o"])
        .arg(folder.join("observer.so"));
    assert!(compiler.status().is_ok_and(|status| status.success()), "cannot compile {SOURCES:?}");
    for file in SOURCES.into_iter().chain(["src/preload.h"]) {
        println!("cargo::rerun-if-changed={file}");
    }
}
