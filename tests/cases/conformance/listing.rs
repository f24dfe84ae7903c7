//! Rules 18 to 21: listing and acknowledging failures.

use testkit::prelude::*;
use ulfm::ErrorKind::ProcFailed;
use ulfm::{ANY_SOURCE, Comm, Result};

pub fn cases() -> Vec<Case> {
    vec![
        case!(rule_18_the_list_of_failures_only_grows_at_its_end, 5).loses([3, 0, 2]),
        case!(rule_19_acknowledging_takes_the_first_n_and_gives_the_total, 4).loses([3, 1]),
        case!(rule_20_only_unacknowledged_failures_disturb_wildcards, 4).loses([3, 2]),
        case!(rule_21_both_groups_of_an_intercommunicator_are_covered, 2)
            .spawns(2)
            .loses([1])
            .loses_child(1),
    ]
}

async fn rule_18_the_list_of_failures_only_grows_at_its_end(world: Comm) -> Result<()> {
    let mut expected = Vec::new();
    assert_eq!(failed_ranks(&world), expected);
    for victim in [3, 0, 2] {
        kill_and_detect(&world, victim).await;
        expected.push(victim);
        assert_eq!(failed_ranks(&world), expected);
    }
    Ok(())
}

async fn rule_19_acknowledging_takes_the_first_n_and_gives_the_total(world: Comm) -> Result<()> {
    assert_eq!(world.ack_failed(5), 0);
    kill_and_detect(&world, 3).await;
    kill_and_detect(&world, 1).await;
    if world.rank() == 0 {
        assert_eq!([0, 1, 1, 0].map(|count| world.ack_failed(count)), [0, 1, 1, 1]);
        raises_failure_of(1, world.try_probe(ANY_SOURCE, 0));
        assert_eq!([9, 1, 0].map(|count| world.ack_failed(count)), [2, 2, 2]);
    }
    sync(&world).await;
    assert_eq!(world.ack_failed(0), if world.rank() == 0 { 2 } else { 0 });
    Ok(())
}

async fn rule_20_only_unacknowledged_failures_disturb_wildcards(world: Comm) -> Result<()> {
    let other = world.dup().await?;
    kill_and_detect(&world, 3).await;
    world.ack_failed(1);
    let receive = world.recv_vec::<u8>(ANY_SOURCE, 0);
    let send = async {
        sync(&world).await;
        world.send((world.rank() + 1) % 3, 0, &[1_u8]).await
    };
    let ((_, status), ()) = futures::try_join!(receive, send)?;
    assert_eq!(status.source(), (world.rank() + 2) % 3);
    raises_failure_of(3, recv_unsent(&other, ANY_SOURCE).await);

    kill_rank(&world, 2).await;
    raises_failure_of(2, recv_unsent(&world, ANY_SOURCE).await);
    Ok(())
}

async fn rule_21_both_groups_of_an_intercommunicator_are_covered(world: Comm) -> Result<()> {
    let intercomm = spawn_intercomm(&world, 2).await?;
    kill_rank(&intercomm, 1).await;
    raises(ProcFailed, intercomm.agree(0).await);
    let failed = intercomm.get_failed();
    assert_eq!(failed.ranks_in(intercomm.group()), [1]);
    assert_eq!(failed.ranks_in(intercomm.remote_group().unwrap()), [1]);
    assert_eq!(intercomm.ack_failed(usize::MAX), 2);
    intercomm.agree(0).await.map(drop)
}
