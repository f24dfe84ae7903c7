//! Tests that need the private parts of more than one module.

mod frames;
mod ring;

use std::path::Path;

use ulfm_control::rank_protocol::PROTOCOL;

/// Compares a description of a format with the sample that was taken for this [`PROTOCOL`]. Text
/// after a `#` is a label and does not count, so that a rename needs no new number.
///
/// A sample is written only for a number that has none, and the test fails that once.
pub(crate) fn assert_pinned(format: &str, lines: &[String]) {
    let samples = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples");
    let path = samples.join(format!("{format}-protocol-{PROTOCOL}.txt"));
    if !path.exists() {
        std::fs::write(&path, lines.join("\n") + "\n").unwrap();
        panic!("wrote {}: commit it, and delete the previous number's sample", path.display());
    }
    let sample = std::fs::read_to_string(&path).unwrap();
    let old = sample.lines().chain(["(the end)"]);
    let new = lines.iter().map(String::as_str).chain(["(the end)"]);
    for (old, new) in old.zip(new) {
        assert!(
            old.split('#').next() == new.split('#').next(),
            "the {format} format has changed, so programs that were built before would misread it.\n\
             Raise PROTOCOL in ft-control/src/rank_protocol.rs, and run this test again.\n\
             Do not edit {}.\n  was: {old}\n  now: {new}",
            path.display(),
        );
    }
}
