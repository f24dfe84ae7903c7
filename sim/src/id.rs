//! Identities.

/// A process's identity, as an index.
pub(crate) type Id = usize;
