//! Whole jobs under Open MPI 5, whose prefix is in `ULFM_TEST_OPENMPI`.
//!
//! `OPENMPI_RUNS=50` makes the tests of the examples the full campaign.

mod c;
mod doctor;
mod examples;
mod jobs;
mod launcher;
