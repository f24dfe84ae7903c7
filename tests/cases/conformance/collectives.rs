//! The result of every collective, for each size of communicator and of buffer.

use std::iter::repeat_n;

use testkit::prelude::*;
use ulfm::ErrorKind::{InvalidArgument, Revoked};
use ulfm::op::{BitAnd, BitOr, BitXor, Max, Min, Product, Sum};
use ulfm::{Comm, Result};

/// Elements for each rank: none, eager messages, and a rendezvous.
const LENS: [usize; 4] = [0, 1, 7, 20_003];

pub fn cases() -> Vec<Case> {
    let at_size = |size| {
        [
            case!(a_barrier_holds_everyone_until_the_last_enters, size),
            case!(broadcast_gather_and_scatter_work_from_any_root, size),
            case!(allgather_and_alltoall_put_each_part_in_its_place, size),
            case!(variable_size_forms_follow_their_counts, size),
            case!(reductions_combine_in_rank_order, size),
            case!(float_reductions_are_the_same_bit_for_bit, size),
        ]
        .map(|case| case.variant(size))
    };
    let mut cases = [1, 2, 3, 4, 5, 8].map(at_size).concat();
    cases.extend(
        [2, 3, 5, 6, 7, 8].map(|size| {
            case!(a_large_allreduce_groups_ranks_as_a_small_one_does, size).variant(size)
        }),
    );
    cases.push(case!(a_large_broadcast_arrives_whole, 5));
    cases.push(case!(large_buffers_of_different_lengths_raise, 3));
    cases.push(case!(each_operator_does_what_it_says, 3));
    cases.push(case!(a_bad_argument_is_named_and_releases_the_others, 3));
    cases
}

/// The part that rank `from` has for rank `to`.
fn part(from: usize, to: usize, len: usize) -> Vec<u32> {
    (0..len).map(|at| (at << 8 | from << 4 | to) as u32).collect()
}

/// One part for each rank, in rank order.
fn parts(comm: &Comm, part: impl Fn(usize) -> Vec<u32>) -> Vec<u32> {
    (0..comm.size()).flat_map(part).collect()
}

fn blank(expected: &[u32]) -> Vec<u32> {
    vec![u32::MAX; expected.len()]
}

/// A buffer that only the root needs.
fn at_root(comm: &Comm, root: usize, buffer: Vec<u32>) -> Vec<u32> {
    if comm.rank() == root { buffer } else { Vec::new() }
}

fn roots_and_lens(comm: &Comm) -> impl Iterator<Item = (usize, usize)> {
    (0..comm.size()).flat_map(|root| LENS.map(|len| (root, len)))
}

async fn a_barrier_holds_everyone_until_the_last_enters(world: Comm) -> Result<()> {
    let others = |last| (0..world.size()).filter(move |&rank| rank != last);
    for last in 0..world.size() {
        if world.rank() == last {
            for rank in others(last) {
                await_signal(&world, rank).await?;
            }
            sync(&world).await;
            world.barrier().await?;
        } else {
            let mut barrier = std::pin::pin!(world.barrier());
            assert!(futures::poll!(&mut barrier).is_pending());
            // Rank `last` cannot enter before this rank's share of the agreement.
            signal(&world, last).await?;
            assert!(futures::poll!(&mut barrier).is_pending());
            sync(&world).await;
            barrier.await?;
        }
    }
    Ok(())
}

async fn broadcast_gather_and_scatter_work_from_any_root(world: Comm) -> Result<()> {
    let me = world.rank();
    for (root, len) in roots_and_lens(&world) {
        let mut data = part(me, 0, len);
        world.broadcast(root, &mut data).await?;
        assert_same(&data, &part(root, 0, len));

        let all = at_root(&world, root, parts(&world, |rank| part(rank, root, len)));
        let mut gathered = blank(&all);
        world.gather(root, &part(me, root, len), &mut gathered).await?;
        assert_same(&gathered, &all);

        world.scatter(root, &all, &mut data).await?;
        assert_same(&data, &part(me, root, len));
    }
    Ok(())
}

async fn allgather_and_alltoall_put_each_part_in_its_place(world: Comm) -> Result<()> {
    let me = world.rank();
    for len in LENS {
        let mut all = vec![0; len * world.size()];
        world.allgather(&part(me, 0, len), &mut all).await?;
        assert_same(&all, &parts(&world, |rank| part(rank, 0, len)));

        world.alltoall(&parts(&world, |rank| part(me, rank, len)), &mut all).await?;
        assert_same(&all, &parts(&world, |rank| part(rank, me, len)));
    }
    Ok(())
}

async fn variable_size_forms_follow_their_counts(world: Comm) -> Result<()> {
    let (me, size) = (world.rank(), world.size());
    for root in 0..size {
        let len = |from: usize, to: usize| LENS[(from + 3 * to + root + 1) % LENS.len()];
        let share = |from, to| part(from, to, len(from, to));
        let counts = Vec::from_iter((0..size).map(|rank| len(rank, 0)));
        let (own, all) = (share(me, 0), parts(&world, |rank| share(rank, 0)));

        let mut gathered = blank(&all);
        world.allgatherv(&own, &mut gathered, &counts).await?;
        assert_same(&gathered, &all);

        let (all, counts) = if me == root { (all, counts) } else { Default::default() };
        let (mut gathered, mut scattered) = (blank(&all), blank(&own));
        world.gatherv(root, &own, &mut gathered, &counts).await?;
        assert_same(&gathered, &all);
        world.scatterv(root, &all, &counts, &mut scattered).await?;
        assert_same(&scattered, &own);

        let (to, from): (Vec<_>, Vec<_>) = (0..size).map(|it| (len(me, it), len(it, me))).unzip();
        let expected = parts(&world, |rank| share(rank, me));
        let mut received = blank(&expected);
        world.alltoallv(&parts(&world, |rank| share(me, rank)), &to, &mut received, &from).await?;
        assert_same(&received, &expected);
    }
    Ok(())
}

/// Joins two strings of hexadecimal digits other than 0: associative, but not commutative.
fn concatenate(lower: u64, higher: u64) -> u64 {
    lower << (4 * (higher.ilog2() / 4 + 1)) | higher
}

async fn reductions_combine_in_rank_order(world: Comm) -> Result<()> {
    let digit = |rank: usize, at: usize| ((rank + at) % 15 + 1) as u64;
    for (root, len) in roots_and_lens(&world) {
        let own = || Vec::from_iter((0..len).map(|at| digit(world.rank(), at)));
        let of_first = |ranks: usize| {
            let element = |at| (0..ranks).map(|rank| digit(rank, at)).fold(0, concatenate);
            Vec::from_iter((0..len).map(element))
        };
        let mut data = own();
        world.reduce(root, &mut data, concatenate).await?;
        if world.rank() == root {
            assert_same(&data, &of_first(world.size()));
        }
        if root == 0 {
            let (mut reduced, mut scanned) = (own(), own());
            world.allreduce(&mut reduced, concatenate).await?;
            assert_same(&reduced, &of_first(world.size()));
            world.scan(&mut scanned, concatenate).await?;
            assert_same(&scanned, &of_first(world.rank() + 1));
        }
    }
    Ok(())
}

async fn float_reductions_are_the_same_bit_for_bit(world: Comm) -> Result<()> {
    // The magnitudes differ so much that another grouping would round differently.
    let term =
        |at: usize| ((world.rank() * 31 + at * 7) as f64).sin() * 1e3_f64.powi(at as i32 % 5);
    let bits = |sums: &[f64]| Vec::from_iter(sums.iter().map(|sum| sum.to_bits()));
    let terms = Vec::from_iter((0..64).map(term));
    let mut reference = terms.clone();
    world.allreduce(&mut reference, Sum).await?;
    world.broadcast(0, &mut reference).await?;

    for copies in [1, 1, 500] {
        let mut sums = Vec::from_iter(repeat_n(&terms, copies).flatten().copied());
        world.allreduce(&mut sums, Sum).await?;
        assert_same(&bits(&sums), &bits(&reference).repeat(copies));
    }
    let mut at_first_root = None;
    for root in 0..world.size() {
        let mut sums = terms.clone();
        world.reduce(root, &mut sums, Sum).await?;
        world.broadcast(root, &mut sums).await?;
        assert_same(&bits(&sums), at_first_root.get_or_insert(bits(&sums)));
    }
    Ok(())
}

async fn a_large_allreduce_groups_ranks_as_a_small_one_does(world: Comm) -> Result<()> {
    // Not associative, so any other grouping or order gives another result.
    let mix = |a: [u32; 3], b: [u32; 3]| [a[0], a[1].wrapping_mul(31) ^ b[1].rotate_left(7), b[2]];
    let element = |at: usize| [at as u32, (world.rank() + 1) as u32 * 1009, at as u32];
    let [_, mixed, _] = world.allreduce_one(element(0), mix).await?;
    // The second length is one slice of full shares, plus one element, so most ranks have no share
    // of the last slice.
    for len in [30_011, (512 << 10) / 12 * world.size() + 1] {
        let mut data = Vec::from_iter((0..len).map(element));
        world.allreduce(&mut data, mix).await?;
        assert_same(&data, &Vec::from_iter((0..len as u32).map(|at| [at, mixed, at])));
    }
    Ok(())
}

async fn a_large_broadcast_arrives_whole(world: Comm) -> Result<()> {
    for (root, len) in [(0, 1 << 18), (3, 700_001)] {
        let mut data = part(world.rank(), 0, len);
        world.broadcast(root, &mut data).await?;
        assert_same(&data, &part(root, 0, len));
    }
    Ok(())
}

async fn large_buffers_of_different_lengths_raise(world: Comm) -> Result<()> {
    for odd_len in [1, 1 << 19] {
        let mut data = vec![0u32; if world.rank() == 1 { odd_len } else { 1 << 18 }];
        assert!(world.dup().await?.allreduce(&mut data, Sum).await.is_err());
        let received = world.dup().await?.broadcast(0, &mut data).await;
        assert!(world.rank() != 1 || received.is_err());
    }
    Ok(())
}

async fn each_operator_does_what_it_says(world: Comm) -> Result<()> {
    let own = [0b0111, 0b0101, 0b1100][world.rank()];
    assert_eq!(world.allreduce_one(own, Sum).await?, 24);
    assert_eq!(world.allreduce_one(own, Product).await?, 420);
    assert_eq!(world.allreduce_one(own, Min).await?, 5);
    assert_eq!(world.allreduce_one(own, Max).await?, 12);
    assert_eq!(world.allreduce_one(own, BitAnd).await?, 0b0100);
    assert_eq!(world.allreduce_one(own, BitOr).await?, 0b1111);
    assert_eq!(world.allreduce_one(own, BitXor).await?, 0b1110);
    for holder in 0..world.size() {
        let own = if world.rank() == holder { f64::NAN } else { 1.0 };
        assert!(world.allreduce_one(own, Min).await?.is_nan());
        assert!(world.allreduce_one(own, Max).await?.is_nan());
    }
    Ok(())
}

async fn a_bad_argument_is_named_and_releases_the_others(world: Comm) -> Result<()> {
    let causes = ["no rank 3", "has 2 elements", "2 counts for 3", "has 4 elements", "add up to"];
    for (mistake, cause) in causes.into_iter().enumerate() {
        let comm = world.dup().await?;
        if comm.rank() != 1 {
            raises(Revoked, comm.barrier().await);
            continue;
        }
        let result = match mistake {
            0 => comm.broadcast(3, &mut [0]).await,
            1 => comm.gather(1, &[0], &mut [0; 2]).await,
            2 => comm.allgatherv(&[0], &mut [0; 2], &[1, 1]).await,
            3 => comm.alltoall(&[0; 4], &mut [0; 4]).await,
            _ => comm.scatterv(1, &[0], &[usize::MAX, 1, 1], &mut [0]).await,
        };
        let error = raises(InvalidArgument, result);
        assert!(error.to_string().contains(cause), "{error}");
    }

    // Lengths that differ are an error too. The error revokes, so all must have finished the dups.
    sync(&world).await;
    let mut data = vec![1; 1 + world.rank()];
    assert!(world.allreduce(&mut data, Sum).await.is_err());
    Ok(())
}
