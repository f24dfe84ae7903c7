//! Finding the file that a command names.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use rustix::fs::Access;
use ulfm_control::protocol::Command;

/// The executable file of `command`. A bare name is looked for in the command's `PATH` and then,
/// as `mpirun` does, in its directory.
pub fn resolve(command: &Command) -> Result<PathBuf, String> {
    let (program, directory) = (&command.program, Path::new(&command.directory));
    let refusal = |cause: &str| format!("cannot run `{}`: {cause}", program.display());
    if !directory.is_dir() {
        return Err(refusal(&format!("there is no directory `{}`", directory.display())));
    }
    let search = command.env.get(OsStr::new("PATH")).cloned().or_else(|| env::var_os("PATH"));
    let search = search.filter(|_| !command.names_a_path());
    let mut cause =
        if command.names_a_path() { "no such file" } else { "not found in PATH" }.to_owned();
    for folder in search.iter().flat_map(env::split_paths).chain([PathBuf::new()]) {
        let file: PathBuf = directory.join(folder).join(program).components().collect();
        match fs::metadata(&file) {
            Ok(found) if found.is_dir() => cause = "it is a directory".to_owned(),
            Ok(_) if rustix::fs::access(&file, Access::EXEC_OK).is_ok() => return Ok(file),
            Ok(_) => cause = "it is not executable".to_owned(),
            Err(error) if command.names_a_path() && error.kind() != io::ErrorKind::NotFound => {
                cause = error.to_string();
            }
            Err(_) => {}
        }
    }
    Err(refusal(&cause))
}
