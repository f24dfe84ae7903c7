//! Wraps the text of each frozen example in a module that exports its `main`. Neither `#[path]` nor
//! `include!` can do that, since `main` is private and the file starts with inner doc comments.

use std::path::Path;
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=examples");
    let mut modules = String::new();
    for name in ["checksum_matmul", "heat", "pi", "repair_by_hand", "task_farm"] {
        let text = fs::read_to_string(format!("examples/{name}.rs")).unwrap();
        let export = "pub fn exported_main() -> std::process::ExitCode { main() }";
        modules += &format!("pub mod {name} {{\n{text}\n{export}\n}}\n");
    }
    fs::write(Path::new(&env::var_os("OUT_DIR").unwrap()).join("examples.rs"), modules).unwrap();
}
