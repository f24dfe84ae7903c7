//! Old decisions are collected: a long series of agreements leaves memory flat.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use ulfm_core::{Comm, Result};
use ulfm_sim::Simulation;

thread_local! {
    /// The bytes that this thread holds. A simulation uses no other.
    static HELD: Cell<isize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: every call is passed to the system's allocator, and counting allocates nothing.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HELD.set(HELD.get() + layout.size() as isize);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        HELD.set(HELD.get() - layout.size() as isize);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

const WARM_UP: u32 = 1000;
/// Room for a few more frames under way than during the warm-up.
const SLACK: isize = 4096;

fn stays_flat(agreements: u32) {
    let (early, late) = (Cell::new(0), Cell::new(0));
    let program = async |world: Comm| -> Result<()> {
        for nth in 0..agreements {
            world.ack_failed(usize::MAX);
            assert_eq!(world.agree(nth).await.or_else(|it| it.agreed_flag().ok_or(it))?, nth);
            let peak = if nth < WARM_UP { &early } else { &late };
            peak.set(peak.get().max(HELD.get()));
        }
        Ok(())
    };
    // A dead member never says that it has a decision, and must not hold the collection up.
    let job = Simulation::new(7).fault("kill:rank=0@agree#100").max_events(u64::MAX);
    let outcome = job.run(program).unwrap();
    assert_eq!((outcome.status(), outcome.deaths().len()), (0, 1));
    let (early, late) = (early.get(), late.get());
    println!("peak heap: {early} bytes in the first {WARM_UP} agreements, {late} in the rest");
    assert!(late <= early + SLACK, "the heap grew from {early} to {late} bytes");
}

#[test]
fn ten_thousand_agreements_leave_memory_flat() {
    stays_flat(10_000);
}

#[test]
#[ignore = "long: run it with --release"]
fn a_million_agreements_leave_memory_flat() {
    stays_flat(1_000_000);
}
