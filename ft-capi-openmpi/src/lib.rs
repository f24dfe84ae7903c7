//! `ulfm.h` on the Open MPI that the program is linked with.
//!
//! The program's own MPI library supplies the MPI symbols at run time, so the build needs no MPI.

mod binding;
mod mpi;

ulfm_toolkit::export_toolkit!(binding::OpenMpi);
