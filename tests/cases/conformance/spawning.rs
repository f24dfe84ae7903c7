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
    if let Some(bridge) = may_raise(ProcFailed, outcome) {
        assert!(bridge.barrier().await.unwrap_err().is_failure());
    }
    assert_whole(&world.shrink().await?, 3).await
}

async fn rule_42_a_merge_may_succeed_at_some_ranks_only(world: Comm) -> Result<()> {
    let bridge = family(&world, 2).await?;
    let outcome = bridge.merge(is_child(&world)).await;
    if world.rank() == 0 && !is_child(&world) {
        die().await
    }
    if let Some(merged) = may_raise(ProcFailed, outcome) {
        assert!(merged.barrier().await.unwrap_err().is_failure());
    }
    assert_whole(&bridge.shrink().await?.merge(is_child(&world)).await?, 4).await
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
        // Unless its parent has taken it on, only the launcher ends this child.
        return if parent.agree(0).await.is_ok() { Ok(()) } else { pending().await };
    }
    let alone = world.split(Some(world.rank() as u32), 0).await?.unwrap();
    sync(&world).await;
    if world.rank() == 1 {
        let mut call = std::pin::pin!(spawn(&alone, 1));
        if let Poll::Ready(bridge) = futures::poll!(&mut call) {
            let bridge = bridge?;
            sync(&bridge).await;
            // This raises once the child has had the first decision, and has left.
            sync(&bridge).await;
        }
        die().await
    }
    blames(1, silence(&world, 1).await);
    Ok(())
}

async fn rule_45_merge_puts_the_low_group_first(world: Comm) -> Result<()> {
    let (bridge, is_child) = (family(&world, 3).await?, is_child(&world));
    let (local, remote) = (bridge.group(), bridge.remote_group().unwrap());
    for (high, first) in [(is_child, !is_child), (!is_child, is_child), (true, !is_child)] {
        let merged = bridge.merge(high).await?;
        assert_eq!(*merged.group(), if first { local.union(remote) } else { remote.union(local) });
        assert_eq!(Some(merged.rank()), local.translate(world.rank(), merged.group()));
        assert_whole(&merged, 5).await?;
    }
    Ok(())
}

async fn rule_46_a_child_outlives_the_rank_that_spawned_it(world: Comm) -> Result<()> {
    let bridge = family(&world, 2).await?;
    sync(&bridge).await;
    if !is_child(&world) {
        die().await
    }
    blames(0, silence(&bridge, 0).await);
    assert_whole(&world, 2).await
}

async fn an_intercommunicator_addresses_the_remote_group(world: Comm) -> Result<()> {
    let bridge = family(&world, 3).await?;
    let remote_size = bridge.remote_group().unwrap().size();
    assert_eq!((bridge.rank(), bridge.group()), (world.rank(), world.group()));
    assert_eq!(remote_size + world.size(), 5);
    assert!(world.remote_group().is_none() && !world.is_replacement());
    for rank in 0..remote_size {
        bridge.send(rank, 0, &[world.rank(), rank]).await?;
    }
    for _ in 0..remote_size {
        let (ranks, status) = bridge.recv_vec::<usize>(ANY_SOURCE, 0).await?;
        assert_eq!(ranks, [status.source(), world.rank()]);
    }
    raises(InvalidArgument, signal(&bridge, remote_size).await);
    raises(InvalidArgument, bridge.broadcast(0, &mut [0]).await);
    raises(InvalidArgument, bridge.split(None, 0).await);
    raises(InvalidArgument, spawn(&bridge, 1).await);
    raises(InvalidArgument, ulfm::repair(&bridge).await);
    bridge.barrier().await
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
    let bridge = world.spawn(1, if world.rank() == 1 { &children } else { &[] }).await?;
    if world.rank() == 1 {
        let arguments = vec![ODD.to_owned(), String::new()];
        let special = (own.0.clone(), arguments, Some(ODD.to_owned()), Path::new("/").to_owned());
        assert_eq!(bridge.recv_value::<Surroundings>(0, 0).await?.0, special);
        assert_eq!(bridge.recv_value::<Surroundings>(1, 0).await?.0, own);
    }
    Ok(())
}
