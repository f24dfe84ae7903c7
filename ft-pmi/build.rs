//! Compiles the library that ranks preload under Open MPI's ULFM. It needs no MPI header.

use std::path::PathBuf;

fn main() {
    const SOURCE: &str = "src/observer.c";
    let library =
        PathBuf::from(std::env::var_os("OUT_DIR").expect("Cargo sets it")).join("observer.so");
    let mut compiler = cc::Build::new().opt_level(2).debug(false).get_compiler().to_command();
    compiler.args(["-shared", "-fPIC", SOURCE, "-ldl", "-o"]).arg(library);
    assert!(compiler.status().is_ok_and(|status| status.success()), "cannot compile {SOURCE}");
    println!("cargo::rerun-if-changed={SOURCE}");
}
