//! The `ulfm` command.

fn main() {}
