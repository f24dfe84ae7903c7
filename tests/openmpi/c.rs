//! `ulfm.h` as installed, with Open MPI's own `mpicc`.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::support::mpirun::{finish, mpirun, openmpi};
use crate::support::{Job, ULFM};

static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| {
    let prefix = Path::new(env!("CARGO_TARGET_TMPDIR")).join("openmpi-prefix");
    let library = std::env::current_exe().unwrap().with_file_name("libulfm_capi.so");
    let install = Job::new(source("ft-capi/install"));
    install.args([&prefix, Path::new(ULFM), &library]).run().assert_status(0);
    prefix
});

/// The example, for the embedded runtime and for Open MPI.
pub static HEAT: LazyLock<[PathBuf; 2]> = LazyLock::new(|| {
    let (heat, embedded) = (source("examples/c/heat.c"), PREFIX.join("heat"));
    let compiler = Job::new(PREFIX.join("bin/ulfm-mpicc")).args([&heat]).args(["-o"]);
    compiler.args([&embedded]).run().assert_status(0);
    [embedded, compile("heat-on-open-mpi", [heat])]
});

static HANDLES: LazyLock<PathBuf> =
    LazyLock::new(|| compile("handles", [source("tests/openmpi/handles.c")]));

fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn compile(name: &str, sources: impl IntoIterator<Item = PathBuf>) -> PathBuf {
    let pkg_config = Job::new("pkg-config").env("PKG_CONFIG_PATH", PREFIX.join("lib/pkgconfig"));
    let flags = pkg_config.args(["--cflags", "--libs", "ulfm-openmpi"]).run();
    let flags = shlex::split(&flags.assert_status(0).stdout).unwrap();
    let program = PREFIX.join(name);
    let mpicc = Job::new(openmpi("mpicc")).env("OMPI_CC", "cc").args(sources).args(flags);
    mpicc.args(["-o"]).args([&program]).run().assert_status(0);
    program
}

#[test]
#[ignore = "needs Open MPI"]
fn the_suites_cases_for_the_toolkit_pass() {
    let files = std::fs::read_dir(source("tests/capi/suite")).unwrap().map(|it| it.unwrap().path());
    let suite = compile("suite", files.filter(|it| it.extension().is_some_and(|it| it == "c")));
    for (case, policy, passing) in [
        ("repair_restores_ranks_and_buffers", "same-node", 4),
        ("lost_state_is_an_error", "same-node", 4),
        ("restoring_on_more_ranks_than_committed_is_an_error", "same-node", 4),
        ("bad_arguments_to_the_toolkit", "same-node", 4),
        ("repair_with_no_room", "spare-node", 3),
        ("repair_by_shrinking", "shrink", 3),
    ] {
        let job = finish(mpirun(4).env("ULFM_POLICY", policy).args([&suite]).args([case]));
        assert_eq!(
            job.assert_status(0).stdout,
            format!("passed {case}\n").repeat(passing),
            "{job}"
        );
    }
}

#[test]
#[ignore = "needs Open MPI"]
fn the_calls_take_communicators_that_the_program_has_made() {
    let job = finish(mpirun(4).args([&*HANDLES]).args(["own"]));
    assert_eq!(job.assert_status(0).stdout, "3 ranks are whole again\n", "{job}");
}

#[test]
#[ignore = "needs Open MPI"]
fn a_replacements_abort_ends_the_survivors_too() {
    let job = finish(mpirun(3).args([&*HANDLES]).args(["abort"]));
    assert_eq!(job.assert_status(42).stdout, "", "{job}");
}
