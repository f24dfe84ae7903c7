//! Tests that need the private parts of more than one module.

mod ring;
