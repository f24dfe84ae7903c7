//! Where the sources are, and what cargo has built from them.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// The running test binary.
pub fn this_program() -> PathBuf {
    std::env::current_exe().unwrap()
}

/// The folder of the build's profile, such as `target/debug`. Test binaries are in its `deps`.
fn profile() -> PathBuf {
    this_program().ancestors().nth(2).unwrap().to_owned()
}

/// The `ulfm` command.
pub fn ulfm_path() -> &'static str {
    static PATH: LazyLock<PathBuf> = LazyLock::new(|| profile().join("ulfm"));
    PATH.to_str().expect("the target folder's path is UTF-8")
}

/// An example, which `cargo test` or `cargo build --examples` has built.
#[track_caller]
pub fn example(name: &str) -> PathBuf {
    let program = profile().join("examples").join(name);
    assert!(program.exists(), "run `cargo build --examples` first");
    program
}

/// A file of the repository, by its path from the top.
pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path)
}

/// A new, empty folder under `target/tmp`, which no other test binary uses.
pub(crate) fn fresh_folder(name: &str) -> PathBuf {
    let owner = this_program();
    let folder = profile().with_file_name("tmp").join(owner.file_name().unwrap()).join(name);
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).unwrap();
    folder
}
