//! Spawn, intercommunicators and merge, with rules 42 and 44 to 46.

use std::future::pending;
use std::path::Path;
use std::task::Poll;

use testkit::prelude::*;
use ulfm::ErrorKind::{InvalidArgument, NoRoom, ProcFailed, Spawn};
use ulfm::{ANY_SOURCE, Child, Comm, Result};

pub fn cases() -> Vec<Case> {
    vec![
        case!(rule_42_a_spawn_may_succeed_at_some_ranks_only, 4).may_spawn(1).loses([0]),
        case!(rule_42_a_merge_may_succeed_at_some_ranks_only, 3).spawns(2).loses([0]),
        case!(rule_44_a_failed_spawn_raises_alike_and_leaves_no_child, 3).only(Runner::Processes),
        case!(rule_44_children_of_a_lost_spawn_are_ended, 2).may_spawn(1).loses([1]),
        case!(rule_45_merge_puts_the_low_group_first, 2).spawns(3),
        case!(rule_46_a_child_outlives_the_rank_that_spawned_it, 1).spawns(2).loses([0]),
        case!(an_intercommunicator_addresses_the_remote_group, 2).spawns(3),
        case!(a_child_gets_its_host_arguments_variables_and_directory, 2)
            .spawns(2)
            .only(Runner::Processes),
    ]
}

async fn rule_42_a_spawn_may_succeed_at_some_ranks_only(world: Comm) -> Result<()> {
    if let Some(parents) = world.parent() {
        assert!(parents.barrier().await.unwrap_err().is_failure());
        return Ok(());
    }
    let outcome = spawn(&world, 1).await;
    if world.rank() == 0 {
        die().await
    }
    if let Some(intercomm) = may_raise(ProcFailed, outcome) {
        assert!(intercomm.barrier().await.unwrap_err().is_failure());
    }
    assert_whole(&world.shrink().await?, 3).await
}

async fn rule_42_a_merge_may_succeed_at_some_ranks_only(world: Comm) -> Result<()> {
    let intercomm = spawn_intercomm(&world, 2).await?;
    let outcome = intercomm.merge(is_child(&world)).await;
    if world.rank() == 0 && !is_child(&world) {
        die().await
    }
    if let Some(merged) = may_raise(ProcFailed, outcome) {
        assert!(merged.barrier().await.unwrap_err().is_failure());
    }
    assert_whole(&intercomm.shrink().await?.merge(is_child(&world)).await?, 4).await
}

async fn rule_44_a_failed_spawn_raises_alike_and_leaves_no_child(world: Comm) -> Result<()> {
    // A child that is left keeps the job from ending.
    if is_child(&world) {
        pending().await
    }
    let good = Child::same_program;
    let requests = [
        (Spawn, "no-such-program", vec![good(), Child::new("./no-such-program"), good()]),
        (Spawn, "no-such-directory", vec![good(), good().current_dir("no-such-directory")]),
        (Spawn, "no-such-host", vec![good().host("no-such-host")]),
        (NoRoom, "no room", vec![good(); 4096]),
        (InvalidArgument, "at least one child", Vec::new()),
    ];
    for (kind, cause, children) in requests {
        let message = raises(kind, world.spawn(1, &children).await).to_string();
        let mut at_root = message.clone();
        world.broadcast_value(1, &mut at_root).await?;
        assert!(message == at_root && message.contains(cause), "{message} / {at_root}");
    }
    Ok(())
}

async fn rule_44_children_of_a_lost_spawn_are_ended(world: Comm) -> Result<()> {
    if let Some(parent) = world.parent() {
        // Unless the parent's spawn has completed, this child runs until the launcher ends it.
        return if parent.agree(0).await.is_ok() { Ok(()) } else { pending().await };
    }
    let alone = world.split(Some(world.rank() as u32), 0).await?.unwrap();
    sync(&world).await;
    if world.rank() == 1 {
        let mut call = std::pin::pin!(spawn(&alone, 1));
        if let Poll::Ready(intercomm) = futures::poll!(&mut call) {
            let intercomm = intercomm?;
            sync(&intercomm).await;
            // The second agreement returns once the child has had the first decision, and has
            // exited.
            sync(&intercomm).await;
        }
        die().await
    }
    raises_failure_of(1, recv_unsent(&world, 1).await);
    Ok(())
}

async fn rule_45_merge_puts_the_low_group_first(world: Comm) -> Result<()> {
    let (intercomm, is_child) = (spawn_intercomm(&world, 3).await?, is_child(&world));
    let (local, remote) = (intercomm.group(), intercomm.remote_group().unwrap());
    for (high, first) in [(is_child, !is_child), (!is_child, is_child), (true, !is_child)] {
        let merged = intercomm.merge(high).await?;
        assert_eq!(*merged.group(), if first { local.union(remote) } else { remote.union(local) });
        assert_eq!(Some(merged.rank()), local.translate(world.rank(), merged.group()));
        assert_whole(&merged, 5).await?;
    }
    Ok(())
}

async fn rule_46_a_child_outlives_the_rank_that_spawned_it(world: Comm) -> Result<()> {
    let intercomm = spawn_intercomm(&world, 2).await?;
    sync(&intercomm).await;
    if !is_child(&world) {
        die().await
    }
    raises_failure_of(0, recv_unsent(&intercomm, 0).await);
    assert_whole(&world, 2).await
}

async fn an_intercommunicator_addresses_the_remote_group(world: Comm) -> Result<()> {
    let intercomm = spawn_intercomm(&world, 3).await?;
    let remote_size = intercomm.remote_group().unwrap().size();
    assert_eq!((intercomm.rank(), intercomm.group()), (world.rank(), world.group()));
    assert_eq!(remote_size + world.size(), 5);
    assert!(world.remote_group().is_none() && !world.is_replacement());
    for rank in 0..remote_size {
        intercomm.send(rank, 0, &[world.rank(), rank]).await?;
    }
    for _ in 0..remote_size {
        let (ranks, status) = intercomm.recv_vec::<usize>(ANY_SOURCE, 0).await?;
        assert_eq!(ranks, [status.source(), world.rank()]);
    }
    raises(InvalidArgument, signal(&intercomm, remote_size).await);
    raises(InvalidArgument, intercomm.broadcast(0, &mut [0]).await);
    raises(InvalidArgument, intercomm.split(None, 0).await);
    raises(InvalidArgument, spawn(&intercomm, 1).await);
    raises(InvalidArgument, ulfm::repair(&intercomm).await);
    intercomm.barrier().await
}

async fn a_child_gets_its_host_arguments_variables_and_directory(world: Comm) -> Result<()> {
    type Surroundings = (String, Vec<String>, Option<String>, std::path::PathBuf);
    const ODD: &str = "a b $c 'd'";
    let own: Surroundings = (
        world.host_of(world.rank())?,
        std::env::args().skip(1).collect(),
        std::env::var("GREETING").ok(),
        std::env::current_dir()?,
    );
    if let Some(parents) = world.parent() {
        return parents.send_value(1, 0, &own).await;
    }
    let special = Child::new(std::env::current_exe()?).args([ODD, ""]).env("GREETING", ODD);
    let children = [special.current_dir("/").host(&own.0), Child::same_program()];
    let intercomm = world.spawn(1, if world.rank() == 1 { &children } else { &[] }).await?;
    if world.rank() == 1 {
        let arguments = vec![ODD.to_owned(), String::new()];
        let special = (own.0.clone(), arguments, Some(ODD.to_owned()), Path::new("/").to_owned());
        assert_eq!(intercomm.recv_value::<Surroundings>(0, 0).await?.0, special);
        assert_eq!(intercomm.recv_value::<Surroundings>(1, 0).await?.0, own);
    }
    Ok(())
}
