//! An installation of what cargo has just built, and the C programs compiled against it.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use crate::support::{Finished, Job, ULFM};

pub const STRICT: [&str; 4] = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"];

/// It has a space, as a user's folder may.
pub static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| {
    let prefix = Path::new(env!("CARGO_TARGET_TMPDIR")).join("c prefix");
    let _ = fs::remove_dir_all(&prefix);
    // The library is a dependency of this test, so cargo has put it next to it.
    let library = std::env::current_exe().unwrap().with_file_name("libulfm_capi.so");
    succeed(Job::new(source("ft-capi/install")).args([&prefix, Path::new(ULFM), &library]));
    prefix
});

pub static SUITE: LazyLock<PathBuf> =
    LazyLock::new(|| compile(tool("ulfm-mpicc").args(STRICT), "suite", suite_sources()));

pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn suite_sources() -> Vec<PathBuf> {
    let files = fs::read_dir(source("tests/capi/suite")).unwrap().map(|it| it.unwrap().path());
    files.filter(|path| path.extension().is_some_and(|it| it == "c")).collect()
}

/// An installed command. Cargo's own search path must not be what finds the library.
pub fn tool(name: &str) -> Job {
    Job::new(PREFIX.join("bin").join(name)).env("LD_LIBRARY_PATH", "")
}

#[track_caller]
pub fn succeed(job: Job) -> Finished {
    let finished = job.deadline(Duration::from_secs(300)).run();
    finished.assert_status(0);
    finished
}

pub fn compile(compiler: Job, name: &str, sources: Vec<PathBuf>) -> PathBuf {
    let program = PREFIX.join(name);
    succeed(compiler.args(["-g", "-pthread", "-o"]).args([&program]).args(sources));
    program
}

/// `ulfm run` on four ranks.
pub fn run(options: &[&str], program: impl AsRef<OsStr>) -> Job {
    tool("ulfm").args(["run", "-n", "4"]).args(options).args([program])
}
