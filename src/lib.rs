//! ULFM for Rust.
