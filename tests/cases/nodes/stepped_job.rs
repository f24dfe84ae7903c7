//! A job that runs one round at a time, so that a test can inject a fault between two rounds.

use std::io::{self, Write};
use std::process::Stdio;

use rustix::process::Signal;
use testkit::steps::{flag_of, repair_until_whole};
use testkit::{Finished, Job, Running};
use ulfm::{Comm, Result};

/// The host of each rank.
pub fn placement(comm: &Comm) -> Result<String> {
    let hosts = (0..comm.size()).map(|rank| Ok(comm.host_of(rank)?.to_string()));
    Ok(hosts.collect::<Result<Vec<_>>>()?.join(" "))
}

/// In each round the job repairs if it must, prints the [`placement`], and waits for a line of
/// input.
pub async fn rounds(mut comm: Comm) -> Result<()> {
    let size = comm.size();
    loop {
        comm = repair_until_whole(comm, size).await?;
        let mut goes_on = true;
        if comm.rank() == 0 {
            println!("{}", placement(&comm)?);
            goes_on = io::stdin().lines().next().is_some();
        }
        if flag_of(&comm.agree(goes_on.into()).await) == 0 {
            return Ok(());
        }
    }
}

/// A job that runs [`rounds`], and is between two of them.
pub struct SteppedJob(pub Running);

impl SteppedJob {
    pub fn start(job: Job) -> Self {
        let mut job = job.stdin(Stdio::piped()).start();
        job.wait_for_lines(1);
        Self(job)
    }

    /// Runs a round, and gives the placement after it.
    #[track_caller]
    pub fn round(&mut self) -> String {
        let rounds = self.0.stdout().lines().count();
        self.0.child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
        self.0.wait_for_lines(rounds + 1);
        self.0.stdout().lines().last().unwrap().to_owned()
    }

    #[track_caller]
    pub fn await_message(&mut self, text: &str) {
        self.0.wait_until(text, |job| job.stderr().contains(text));
    }

    /// Kills the daemons of these hosts together, and waits until the launcher has recorded the
    /// losses.
    #[track_caller]
    pub fn crash(&mut self, hosts: &[impl AsRef<str>]) {
        let hosts = || hosts.iter().map(AsRef::as_ref);
        let daemons: Vec<_> = hosts().map(|host| self.0.daemon_of(host).unwrap()).collect();
        daemons.into_iter().for_each(|daemon| assert!(self.0.signal(daemon, Signal::KILL)));
        self.0.wait_for_record("the nodes are lost", |record| {
            hosts().all(|host| record.lost_nodes.iter().any(|loss| loss.host == host))
        });
    }

    /// Ends the job, which must succeed and have lost this many nodes.
    #[track_caller]
    pub fn finish(mut self, lost_nodes: usize) -> Finished {
        drop(self.0.child.stdin.take());
        let job = self.0.wait();
        assert_eq!(job.assert_status(0).lost_nodes().len(), lost_nodes, "{job}");
        job
    }
}
