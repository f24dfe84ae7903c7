//! Reading the user's files, and printing results.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;

/// The text of a file of at most `limit` bytes. It is UTF-8, unless a byte-order mark says UTF-16.
pub fn read_text(path: &Path, limit: u64) -> Result<String, String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit + 1).read_to_end(&mut bytes))
        .map_err(|cause| format!("cannot read {}: {cause}", path.display()))?;
    if bytes.len() as u64 > limit {
        return Err(format!("{} is larger than {} MiB", path.display(), limit >> 20));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// Writes a command's result to standard output. A reader such as `head` may stop early.
pub fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<u8, String> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(format!("cannot print the result: {cause}"))
        }
        _ => Ok(0),
    }
}
