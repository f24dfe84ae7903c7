//! Code that exists only because of a defect in Open MPI or its `mpirun`.
//!
//! Each module gives its reason. `README.md` here also lists the workarounds that lie elsewhere.

pub mod buffer_quarantine;
pub mod comm_quarantine;
pub mod pmix_lookup;
pub mod stdio_holder;
