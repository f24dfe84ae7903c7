//! Groups, dup, split and create, with rules 42, 43 and 45.

use futures::future::maybe_done;
use testkit::prelude::*;
use ulfm::ErrorKind::{InvalidArgument, ProcFailed, Revoked};
use ulfm::{Comm, Group, Result};

pub fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(rule_45_split_orders_by_key_and_then_by_old_rank, 7),
        case!(create_follows_the_order_of_its_group, 4),
        case!(groups_follow_their_algebra, 5),
        case!(ranks_that_make_different_calls_all_get_an_error, 3),
    ];
    for creation in [Creation::Dup, Creation::Split, Creation::Create] {
        cases.extend([
            case!(rule_42_a_creation_may_succeed_at_some_ranks_only, 6, creation).loses([0]),
            case!(rule_43_a_communicator_that_a_peer_lacks_raises, 4, creation),
        ]);
    }
    cases
}

async fn rule_42_a_creation_may_succeed_at_some_ranks_only(
    world: Comm,
    creation: Creation,
) -> Result<()> {
    let outcome = creation.call(&world).await;
    if world.rank() == 0 {
        assert!(outcome.is_ok());
        die().await
    }
    if let Some(new) = may_raise(ProcFailed, outcome) {
        assert_eq!(new.group(), world.group());
        assert!(new.barrier().await.unwrap_err().is_failure());
    }
    assert_whole(&world.shrink().await?, 5).await
}

async fn rule_43_a_communicator_that_a_peer_lacks_raises(
    world: Comm,
    creation: Creation,
) -> Result<()> {
    for dropper in 0..world.size() {
        let parent = world.dup().await?;
        let mut call = Box::pin(maybe_done(creation.call(&parent)));
        if world.rank() != dropper {
            let _ = futures::poll!(&mut call);
        }
        sync(&world).await;
        if world.rank() == dropper {
            // This rank contributes last, so the revoke that its drop causes races with the others'
            // calls.
            let _ = futures::poll!(&mut call);
            if let Some(made) = call.as_mut().take_output() {
                made?.revoke();
            }
        } else {
            call.as_mut().await;
            if let Some(new) = may_raise(Revoked, call.as_mut().take_output().unwrap()) {
                raises(Revoked, recv_unsent(&new, dropper).await);
            }
        }
    }
    Ok(())
}

async fn rule_45_split_orders_by_key_and_then_by_old_rank(world: Comm) -> Result<()> {
    let colors = [Some(u32::MAX), Some(0), Some(u32::MAX), None, Some(0), Some(u32::MAX), Some(0)];
    let keys = [5, i64::MAX, 5, 0, i64::MIN, -1, 0];
    let color = colors[world.rank()];
    let part = world.split(color, keys[world.rank()]).await?;
    assert_eq!(part.is_some(), color.is_some());
    let Some(part) = part else { return Ok(()) };
    let expected = if color == Some(0) { [4, 6, 1] } else { [5, 0, 2] };
    assert_eq!(old_ranks(&part, &world), expected);
    assert_eq!(expected[part.rank()], world.rank());
    assert_whole(&part, 3).await
}

async fn create_follows_the_order_of_its_group(world: Comm) -> Result<()> {
    assert!(world.create(&world.group().include(&[])?).await?.is_none());
    let group = world.group().include(&[3, 0, 2])?;
    let part = world.create(&group).await?;
    assert_eq!(part.as_ref().map(Comm::rank), world.group().translate(world.rank(), &group));
    let Some(part) = part else { return Ok(()) };
    assert_eq!(*part.group(), group);
    assert_eq!(part.agree(1).await?, 1);
    raises(InvalidArgument, part.create(world.group()).await);
    Ok(())
}

async fn groups_follow_their_algebra(world: Comm) -> Result<()> {
    let all = world.group();
    let ranks = |group: Group| group.ranks_in(all);
    let (a, b) = (all.include(&[4, 0, 2])?, all.exclude(&[0, 3])?);
    assert_eq!(ranks(b.clone()), [1, 2, 4]);
    assert_eq!(ranks(a.union(&b)), [4, 0, 2, 1]);
    assert_eq!(ranks(a.intersection(&b)), [4, 2]);
    assert_eq!(ranks(b.difference(&a)), [1]);
    assert_eq!([0, 1, 2, 3].map(|rank| a.translate(rank, &b)), [Some(2), None, Some(1), None]);
    assert!(a.difference(all).is_empty() && a.size() == 3);
    assert!(a.union(&b) != b.union(&a) && a.union(&b).same_members(&b.union(&a)));
    assert!(!a.same_members(&b));
    for bad in [[0, 5], [1, 1]] {
        raises(InvalidArgument, all.include(&bad));
        raises(InvalidArgument, all.exclude(&bad));
    }
    Ok(())
}

async fn ranks_that_make_different_calls_all_get_an_error(world: Comm) -> Result<()> {
    let creation = if world.rank() == 1 { Creation::Split } else { Creation::Dup };
    raises(InvalidArgument, creation.call(&world).await);
    raises(InvalidArgument, world.create(&world.group().include(&[world.rank()])?).await);
    raises(InvalidArgument, world.merge(false).await);
    assert_whole(&world.dup().await?, 3).await
}
