//! Jobs on several hosts, all of which this machine plays. They need no root.

mod launching;
mod losses;
mod network;
mod stepped_job;

use testkit::Suite;

pub fn suite() -> Suite {
    let losses = losses::cases().into_iter().map(crate::on_pmix::include);
    Suite { cases: losses.chain(network::cases()).collect(), tests: launching::tests() }
}
