//! Jobs on several hosts, all of which this machine plays. They need no root.

mod launching;
mod losses;
mod network;
mod stepped_job;

use testkit::Suite;

pub fn suite() -> Suite {
    Suite { cases: [losses::cases(), network::cases()].concat(), tests: launching::tests() }
}
