//! Shell scripts that stand in for other commands.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use tempfile::TempDir;

use crate::job::{Job, copy_program};

/// A directory with a script that stands in for a command such as ssh or srun.
pub struct Mock {
    /// The script may keep its own files here.
    pub directory: TempDir,
    name: &'static str,
}

impl Mock {
    /// The script's `$D` is the directory.
    pub fn new(name: &'static str, script: &str) -> Self {
        let mock = Self { directory: tempfile::tempdir().unwrap(), name };
        let (draft, path) = (mock.directory.path().join("draft"), mock.directory.path().join(name));
        fs::write(&draft, format!("#!/bin/sh\nD=${{0%/*}}\n{script}\n")).unwrap();
        fs::set_permissions(&draft, fs::Permissions::from_mode(0o755)).unwrap();
        copy_program(draft, path);
        mock
    }

    /// A stand-in for ssh: a shell parses the command, in another directory and environment.
    /// `prelude` runs first, with the host in `$1`.
    pub fn rsh(prelude: &str) -> Self {
        let login =
            "shift; cd /; exec env -i PATH=\"$PATH\" ULFM_TEST_JOB=$ULFM_TEST_JOB sh -c \"$*\"";
        Self::new("rsh", &format!("{prelude}\n{login}"))
    }

    /// Makes `job` find the script first on its `PATH`.
    pub fn on_path(&self, job: Job) -> Job {
        let path = std::env::var("PATH").unwrap();
        job.env("PATH", format!("{}:{path}", self.directory.path().display()))
    }

    /// The script's path.
    pub fn path(&self) -> String {
        format!("{}/{}", self.directory.path().display(), self.name)
    }

    /// A file that the script has written.
    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.directory.path().join(file)).unwrap()
    }
}
