//! Ranks that are frozen, busy or idle, and a launcher that is killed.

use std::fs;
use std::future::pending;
use std::path::Path;
use std::time::{Duration, Instant};

use futures::future::join;
use rustix::process::{Pid, Signal, getpid, kill_process};
use testkit::prelude::*;
use testkit::procfs::{cpu_ticks, proc_status};
use ulfm::ErrorKind::Revoked;
use ulfm::{Comm, Result, repair};
use ulfm_core::environment::ARITY;
use ulfm_launch::JobSpec;

const TIMEOUT: Duration = Duration::from_millis(300);
const WITH_TIMEOUT: &str = "--heartbeat-timeout 300ms";

/// Longer than the default, so that a launcher that ignores the option gives its verdict too early.
const LONG_TIMEOUT: Duration = JobSpec::DEFAULT_HEARTBEAT_TIMEOUT.saturating_mul(2);

/// The first rank of the second level of the tree of agreement and revoke. Its parent is rank 1.
const FIRST_GRANDCHILD: usize = ARITY as usize + 1;

pub fn cases() -> Vec<Case> {
    vec![
        case!(scenario_13_a_frozen_rank_is_raised_and_killed, 4).loses_by(Cause::Frozen, 1).script(
            |launch| {
                let option = format!("--heartbeat-timeout {}ms", LONG_TIMEOUT.as_millis());
                launch.judge(launch.job(&option));
            },
        ),
        case!(scenario_14_computing_during_a_slow_respawn_is_no_death, 4).replaces([1]).script(
            |launch| {
                let slow_again = "mkdir $ULFM_RANK 2>&- || sleep 1.5; exec \"$0\"";
                launch.judge_in_new_directory(launch.wrapped(WITH_TIMEOUT, slow_again));
            },
        ),
        case!(scenario_19_killing_the_launcher_ends_every_process, 3).script(kill_the_launcher),
        case!(computing_ranks_forward_a_revoke, FIRST_GRANDCHILD + 1)
            .script(|launch| drop(launch.judge_in_new_directory(launch.job("")))),
        case!(a_computing_rank_answers_for_an_old_agreement, FIRST_GRANDCHILD + 2)
            .loses_by(Cause::Frozen, 1)
            .script(|launch| drop(launch.judge_in_new_directory(launch.job(WITH_TIMEOUT)))),
        case!(a_blocked_rank_does_not_run, 2).script(watch_a_blocked_rank),
    ]
}

fn freeze() {
    kill_process(getpid(), Signal::STOP).unwrap();
}

/// Stays out of the library until `condition` holds.
fn compute_until(condition: impl Fn() -> bool) {
    while !condition() {
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Tells ranks that make no library call, through a file, that this rank has got this far.
fn write_marker(world: &Comm) -> Result<()> {
    Ok(fs::write(world.rank().to_string(), "")?)
}

fn has_marker(rank: usize) -> bool {
    Path::new(&rank.to_string()).exists()
}

async fn scenario_13_a_frozen_rank_is_raised_and_killed(world: Comm) -> Result<()> {
    // Rank 1 cannot freeze before this rank has entered the agreement.
    let start = Instant::now();
    sync(&world).await;
    if world.rank() == 1 {
        freeze();
    }
    raises_failure_of(1, world.barrier().await);
    // The timeout counts from the last heartbeat, which may come a little before the freeze. The
    // upper margin is for a busy machine, where the time that the daemon loses does not count.
    let allowed = LONG_TIMEOUT * 3 / 4..LONG_TIMEOUT + Duration::from_secs(5);
    assert!(allowed.contains(&start.elapsed()), "{:?} is not in {allowed:?}", start.elapsed());
    Ok(())
}

async fn scenario_14_computing_during_a_slow_respawn_is_no_death(mut world: Comm) -> Result<()> {
    if !world.is_replacement() {
        kill_rank(&world, 1).await;
        // Rank 2 computes after the repair's first poll, and so delays the repair.
        let compute = async {
            let start = Instant::now();
            while world.rank() == 2 && start.elapsed() < 5 * TIMEOUT {}
        };
        let (repaired, report) = join(repair(&world), compute).await.0?;
        assert_eq!((report.lost_ranks(), report.attempts()), (vec![1], 1));
        world = repaired;
    }
    assert_whole(&world, 4).await
}

async fn scenario_19_killing_the_launcher_ends_every_process(mut world: Comm) -> Result<()> {
    if !world.is_replacement() {
        kill_rank(&world, 1).await;
        world = repair(&world).await?.0;
    }
    println!("{} {}", world.rank(), world.is_replacement());
    pending().await
}

fn kill_the_launcher(launch: &Launch) {
    let wrapper = "[ $ULFM_RANK = 2 ] || exec \"$0\"; \"$0\"; sleep 1000";
    let mut job = launch.wrapped("", wrapper).start();
    job.wait_for_lines(3);
    assert_eq!(job.rank(2).len(), 2, "rank 2 has a wrapper");
    let killed = Instant::now();
    job.child.kill().unwrap();
    job.wait_until("no process is left", |job| job.processes().is_empty());
    assert!(killed.elapsed() < Duration::from_secs(2), "{:?}", killed.elapsed());
    assert_eq!(job.wait().sorted_lines(), ["0 false", "1 true", "2 false"]);
}

async fn computing_ranks_forward_a_revoke(world: Comm) -> Result<()> {
    // These two are leaves of different branches, so the path between them leads through the root.
    let (revoker, waiter) = (2, FIRST_GRANDCHILD);
    sync(&world).await;
    if world.rank() == waiter {
        raises(Revoked, recv_unsent(&world, revoker).await);
        return write_marker(&world);
    }
    if world.rank() == revoker {
        compute_until(|| (0..waiter).all(|rank| rank == revoker || has_marker(rank)));
        world.revoke();
    }
    write_marker(&world)?;
    compute_until(|| has_marker(waiter));
    Ok(())
}

/// Rank 1 freezes after it forwards its children's flags. So the children miss the decision, and
/// must get it from the root's progress thread, since the root has returned and is computing.
async fn a_computing_rank_answers_for_an_old_agreement(world: Comm) -> Result<()> {
    let mut pid = [getpid().as_raw_pid()];
    world.broadcast(1, &mut pid).await?;
    let order = world.dup().await?;
    let early = (world.rank() != 0).then(|| world.agree(!(1 << world.rank())));
    // This agreement takes the same path to the root, so its end shows that the flags have arrived.
    sync(&order).await;
    if world.rank() == 1 {
        freeze();
    }
    let agreement = early.unwrap_or_else(|| {
        let state = || proc_status(Pid::from_raw(pid[0]).unwrap(), "State");
        compute_until(|| state().is_none_or(|state| state == "T"));
        world.agree(!1)
    });
    assert_eq!(flag_of(&agreement.await), u32::MAX << world.size());
    write_marker(&world)?;
    compute_until(|| (2..world.size()).all(has_marker));
    raises_failure_of(1, recv_unsent(&world, 1).await);
    Ok(())
}

async fn a_blocked_rank_does_not_run(world: Comm) -> Result<()> {
    if world.rank() == 0 {
        std::io::stdin().read_line(&mut String::new())?;
        return signal(&world, 1).await;
    }
    println!("about to receive");
    await_signal(&world, 0).await
}

/// The context switches and the clock ticks of processor time of all the threads of `pid`.
fn activity(pid: Pid) -> [u64; 2] {
    let mut switches = 0;
    for task in fs::read_dir(format!("/proc/{}/task", pid.as_raw_pid())).unwrap() {
        let status = fs::read_to_string(task.unwrap().path().join("status")).unwrap();
        let counts = status.lines().filter_map(|line| line.split_once("ctxt_switches:"));
        switches += counts.map(|(_, count)| count.trim().parse::<u64>().unwrap()).sum::<u64>();
    }
    [switches, cpu_ticks(pid)]
}

fn watch_a_blocked_rank(launch: &Launch) {
    let mut job = launch.job("").stdin(std::process::Stdio::piped()).start();
    job.wait_for_lines(1);
    let rank = job.rank(1)[0];
    job.wait_until("it sleeps", |_| proc_status(rank, "State").as_deref() == Some("S"));
    let (start, before) = (Instant::now(), activity(rank));
    std::thread::sleep(Duration::from_secs(1));
    let (after, seconds) = (activity(rank), start.elapsed().as_secs());
    // Only the heartbeat is left. Polling each 10 ms would make 100 switches a second.
    assert!(after[0] - before[0] <= 25 * seconds, "switches: {before:?} to {after:?}");
    assert!(after[1] - before[1] <= 2 * seconds, "ticks: {before:?} to {after:?}");
    drop(job.child.stdin.take());
    job.wait().assert_status(0);
}
