//! `ulfm::sim`, as a user's tests would use it.

mod api;
mod examples;
mod spare_ranks;
