//! A death or a revoke in the middle of a pipelined broadcast or a large allreduce.

use std::pin::pin;
use std::sync::Once;

use futures::FutureExt;
use futures::future::maybe_done;
use testkit::prelude::*;
use ulfm::{Comm, ErrorKind, Result};

const RANKS: usize = 6;

pub fn cases() -> Vec<Case> {
    use Disruption::{Death, Revoke};
    vec![
        case!(a_pipelined_broadcast_is_interrupted_between_pieces, RANKS, Death).loses([RELAY]),
        case!(a_pipelined_broadcast_is_interrupted_between_pieces, RANKS, Revoke),
        case!(a_large_allreduce_is_interrupted_while_it_combines, RANKS, Death).loses([LEAF]),
        case!(a_large_allreduce_is_interrupted_while_it_combines, RANKS, Revoke),
    ]
}

/// The rank that passes rank 0's broadcast on to [`LEAF`], on one host or with two ranks to a host.
const RELAY: usize = 2;
/// A rank with no children in the tree of a broadcast or a reduction.
const LEAF: usize = 3;

#[derive(Clone, Copy, Debug)]
enum Disruption {
    Death,
    Revoke,
}

impl Disruption {
    fn inflict(self, comm: &Comm) {
        match self {
            Self::Death => die().now_or_never().expect("a death does not wait"),
            Self::Revoke => comm.revoke(),
        }
    }

    fn error(self) -> ErrorKind {
        match self {
            Self::Death => ErrorKind::ProcFailed,
            Self::Revoke => ErrorKind::Revoked,
        }
    }
}

/// The relay posts its receive for the first piece, and polls no more. So the root is left with
/// pieces that it cannot deliver, and the leaf with pieces that never come.
async fn a_pipelined_broadcast_is_interrupted_between_pieces(
    world: Comm,
    disruption: Disruption,
) -> Result<()> {
    // Two whole pieces of 1 MiB, and a short one.
    let (rank, sent) = (world.rank(), pattern(0, 4099).repeat(512));
    let mut data = if rank == 0 { sent.clone() } else { vec![0; sent.len()] };
    let comm = world.dup().await?;
    let outcome = {
        let mut call = pin!(maybe_done(comm.broadcast(0, &mut data)));
        // The root starts last, so that no other rank's first poll gets past the first piece.
        for root_starts in [false, true] {
            if (rank == 0) == root_starts {
                assert!(futures::poll!(&mut call).is_pending());
            }
            sync(&world).await;
        }
        if rank == RELAY {
            disruption.inflict(&comm);
        }
        call.as_mut().await;
        call.take_output().unwrap()
    };
    if [0, RELAY, LEAF].contains(&rank) {
        raises(disruption.error(), outcome);
    } else if may_raise(disruption.error(), outcome).is_some() {
        assert_same(&data, &sent);
    }
    // A rank that has returned stays alive until all have, and does nothing to release the rest.
    sync(&world).await;
    Ok(())
}

/// Only the large allreduce, in which each rank reduces a share, has the leaf call the operator.
/// Every rank needs the leaf's share, and so must raise.
async fn a_large_allreduce_is_interrupted_while_it_combines(
    world: Comm,
    disruption: Disruption,
) -> Result<()> {
    let (comm, first_call) = (world.dup().await?, Once::new());
    sync(&world).await;
    let add = |lower: u64, higher: u64| {
        if world.rank() == LEAF {
            first_call.call_once(|| disruption.inflict(&comm));
        }
        lower + higher
    };
    // A share of 40 KB for each rank.
    raises(disruption.error(), comm.allreduce(&mut vec![1; RANKS * 5000], add).await);
    sync(&world).await;
    Ok(())
}
