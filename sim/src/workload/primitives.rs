//! A random series of ULFM's own calls, the same at every rank.

use std::time::Duration;

use futures::future::{join, join_all};
use ulfm_core::comm::CommExt;
use ulfm_core::message::Tag;
use ulfm_core::op::Sum;
use ulfm_core::{Comm, Result};

use super::pause;
use crate::check::Checker;
use crate::inside;
use crate::random::Random;

/// A message of this length waits for its receiver.
const LARGE: usize = 9000;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Step {
    /// This many agreements at once.
    Agree(usize),
    /// The ranks with a bit here acknowledge what they know, and all agree.
    Acknowledge(u64),
    /// Acknowledge and agree, until that succeeds.
    Converge,
    Shrink,
    /// This rank, modulo the size, revokes.
    Revoke(usize),
    /// A split that reverses the ranks, which this rank revokes as soon as it has it. With another
    /// tree than its parent's, the revoke can overtake the creation.
    RevokeSplit(usize),
    Allreduce,
    /// Each rank sends this many bytes to the next.
    Ring(usize),
    /// The ranks with a bit here compute for a while.
    Compute(u64),
    Pause,
}

impl Step {
    pub fn draw(random: &mut Random) -> Self {
        match random.below(16) {
            0..3 => Self::Agree(1),
            3 => Self::Agree(2 + random.index(2)),
            4..6 => Self::Acknowledge(random.next() | random.next()),
            6 => Self::Converge,
            7..10 => Self::Shrink,
            10 => Self::Revoke(random.next() as usize),
            11 => Self::RevokeSplit(random.next() as usize),
            12 => Self::Allreduce,
            13 => Self::Ring(random.pick(&[1, LARGE])),
            14 => Self::Compute(random.next()),
            _ => Self::Pause,
        }
    }
}

pub(crate) async fn run(mut comm: Comm, checker: &Checker, steps: &[Step]) -> Result<()> {
    for (number, &step) in steps.iter().enumerate() {
        let (rank, size) = (comm.rank(), comm.size());
        let is_among = |ranks: u64| ranks >> (rank % 64) & 1 == 1;
        match step {
            Step::Agree(count) => {
                join_all((0..count).map(|_| checker.agree(&comm))).await;
            }
            Step::Acknowledge(ranks) => {
                comm.ack_failed(if is_among(ranks) { usize::MAX } else { 0 });
                checker.agree(&comm).await;
            }
            Step::Converge => loop {
                comm.ack_failed(usize::MAX);
                if checker.agree(&comm).await {
                    break;
                }
            },
            Step::Shrink => comm = checker.shrink(&comm, number).await?,
            Step::Revoke(by) => revoke(&comm, Some(&comm), by, checker, number).await,
            Step::RevokeSplit(by) => {
                let split = comm.split(Some(0), -(rank as i64)).await.map(Option::unwrap);
                checker.communicated(&comm, split.as_ref().map(|it| it.rank() == size - 1 - rank));
                if let Ok(split) = &split {
                    inside::with(|cluster, id| cluster.note_made(id, split.id(), comm.id()));
                }
                revoke(&comm, split.as_ref().ok(), by, checker, number).await;
            }
            Step::Allreduce => {
                let sum = comm.allreduce_one(rank + 1, Sum).await;
                checker.communicated(&comm, sum.as_ref().map(|&sum| sum == size * (size + 1) / 2));
            }
            Step::Ring(len) => ring(&comm, checker, number as Tag, len).await,
            Step::Compute(ranks) if is_among(ranks) => {
                inside::compute(Duration::from_micros(50)).await;
            }
            Step::Compute(_) => {}
            Step::Pause => pause(&comm).await,
        }
    }
    Ok(())
}

/// One rank revokes `target`, if it has it, and the progress threads must do the rest.
async fn revoke(all: &Comm, target: Option<&Comm>, by: usize, checker: &Checker, number: usize) {
    if let Some(target) = target.filter(|_| all.rank() == by % all.size()) {
        checker.revoking(target);
        target.revoke();
    }
    pause(all).await;
    if let Some(target) = target {
        checker.all_quiet((target.id(), number), target.is_revoked());
    }
    // A quick rank's next revoke must not reach a slow one before it has looked.
    pause(all).await;
}

async fn ring(comm: &Comm, checker: &Checker, tag: Tag, len: usize) {
    let (rank, size) = (comm.rank(), comm.size());
    let (from, message) = ((rank + size - 1) % size, |rank: usize| vec![rank as u8; len]);
    let own = message(rank);
    let (sent, got) = join(comm.send((rank + 1) % size, tag, &own), comm.recv_vec(from, tag)).await;
    checker.communicated(comm, sent.as_ref().map(|()| true));
    checker.communicated(comm, got.as_ref().map(|(got, _): &(Vec<u8>, _)| *got == message(from)));
}
