//! No wake-up is lost. The threads here follow the same steps as the executor and the progress thread.

use std::rc::Rc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use loom::sync::atomic::AtomicBool;
use loom::thread::{self, JoinHandle};
use ulfm_core::engine::WakePriority::{self, Agreement, Data, Urgent};

use crate::doorbell::Doorbell;
use crate::{Reached, check, check_each_death};

/// Something for the reader to find, with the orderings of a ring's header.
#[derive(Default)]
struct Work(AtomicBool);

impl Work {
    fn publish(&self) {
        self.0.store(true, Release);
    }

    fn is_there(&self) -> bool {
        self.0.load(Acquire)
    }
}

/// The process that is woken.
#[derive(Default)]
struct Process {
    doorbell: Doorbell,
    frame: Work,
    other_frame: Work,
    death: Work,
}

impl Process {
    fn new() -> Rc<Self> {
        let process = Rc::<Self>::default();
        process.doorbell.reset();
        process
    }

    fn spawn(self: &Rc<Self>, run: impl FnOnce(&Self) + 'static) -> JoinHandle<()> {
        let process = self.clone();
        thread::spawn(move || run(&process))
    }

    fn send(&self, frame: &Work, priority: WakePriority) {
        frame.publish();
        self.doorbell.ring(priority as u32);
    }

    fn announce_death(&self) {
        self.death.publish();
        self.doorbell.ring_after_death();
    }

    fn progress_until(&self, is_done: impl Fn() -> bool) {
        while !is_done() {
            // A writer's late system call can end a later sleep, which then reports no wake-up.
            while !self.doorbell.sleep_progress_thread(Duration::MAX) {}
        }
    }

    /// For a model in which either thread may get the frame. If the application thread has not,
    /// the progress thread must, or else the model deadlocks.
    fn expect_frame_at_either_thread(
        self: &Rc<Self>,
        priority: WakePriority,
        application: impl FnOnce(&Self) -> bool,
    ) -> bool {
        let progress = self.spawn(|it| it.progress_until(|| it.frame.is_there()));
        let writer = self.spawn(move |it| it.send(&it.frame, priority));
        let application_has_it = application(self);
        writer.join().unwrap();
        if application_has_it {
            self.doorbell.ring_after_death();
        }
        progress.join().unwrap();
        application_has_it
    }
}

/// The application thread's wait inside a call.
pub fn wait_until(doorbell: &Doorbell, mut is_done: impl FnMut() -> bool) {
    doorbell.begin_wait();
    let mut done = false;
    while !done {
        doorbell.sleep_unless(|| {
            done = is_done();
            done
        });
    }
    doorbell.end_wait();
}

#[test]
fn a_frame_of_any_priority_wakes_the_application_thread() {
    for priority in [Urgent, Agreement, Data] {
        check(None, move || {
            let process = Process::new();
            let writer = process.spawn(move |it| it.send(&it.frame, priority));
            wait_until(&process.doorbell, || process.frame.is_there());
            writer.join().unwrap();
        });
    }
}

#[test]
fn two_writers_both_wake_the_application_thread() {
    check(Some(4), || {
        let process = Process::new();
        let first = process.spawn(|it| it.send(&it.frame, Data));
        let second = process.spawn(|it| it.send(&it.other_frame, Data));
        wait_until(&process.doorbell, || {
            process.frame.is_there() && process.other_frame.is_there()
        });
        first.join().unwrap();
        second.join().unwrap();
    });
}

#[test]
fn two_writers_of_urgent_frames_both_wake_the_progress_thread() {
    check(Some(4), || {
        let process = Process::new();
        let first = process.spawn(|it| it.send(&it.frame, Urgent));
        let second = process.spawn(|it| it.send(&it.other_frame, Urgent));
        process.progress_until(|| process.frame.is_there() && process.other_frame.is_there());
        first.join().unwrap();
        second.join().unwrap();
    });
}

/// Checks that `application`, which ends with a look for the frame, leaves it to neither thread.
fn check_handover(priority: WakePriority, application: fn(&Process)) {
    let (by_application, by_progress) = (Reached::default(), Reached::default());
    let reached = (by_application.clone(), by_progress.clone());
    check(Some(4), move || {
        let application_has_it =
            Process::new().expect_frame_at_either_thread(priority, |process| {
                application(process);
                process.frame.is_there()
            });
        reached.0.note_if(application_has_it);
        reached.1.note_if(!application_has_it);
    });
    assert!(by_application.get() && by_progress.get());
}

#[test]
fn a_frame_is_not_lost_while_the_interest_in_it_is_raised() {
    check_handover(Agreement, |process| process.doorbell.set_interest(Agreement as u32));
    check_handover(Data, |process| process.doorbell.set_interest(Data as u32));
}

#[test]
fn an_urgent_frame_is_not_lost_while_the_application_thread_stops_waiting() {
    check_handover(Urgent, |process| {
        process.doorbell.begin_wait();
        process.doorbell.end_wait();
    });
}

#[test]
fn an_urgent_frame_is_not_lost_while_the_application_thread_gives_up_a_sleep() {
    check_handover(Urgent, |process| wait_until(&process.doorbell, || true));
}

#[test]
fn a_writer_that_dies_at_any_step_does_not_leave_the_application_thread_asleep() {
    let deaths = check_each_death(Some(3), |killer| {
        let process = Process::new();
        let victim = process.spawn(move |it| {
            killer.run(|| it.doorbell.ring(Data as u32));
            it.announce_death();
        });
        let survivor = process.spawn(|it| it.send(&it.frame, Data));
        wait_until(&process.doorbell, || process.death.is_there() && process.frame.is_there());
        victim.join().unwrap();
        survivor.join().unwrap();
    });
    assert!(deaths >= 3, "a writer loads, swaps and wakes");
}

#[test]
fn a_writer_that_dies_at_any_step_does_not_leave_the_progress_thread_asleep() {
    let deaths = check_each_death(Some(3), |killer| {
        let process = Process::new();
        let victim = process.spawn(move |it| {
            killer.run(|| it.doorbell.ring_urgently());
            it.announce_death();
        });
        let survivor = process.spawn(|it| it.send(&it.frame, Urgent));
        process.progress_until(|| process.death.is_there() && process.frame.is_there());
        victim.join().unwrap();
        survivor.join().unwrap();
    });
    assert!(deaths >= 5, "a writer loads three words, swaps and wakes");
}

/// The writer dies as it wakes the progress thread, and the news of its death then wakes the
/// application thread. A later urgent frame must still reach the progress thread.
#[test]
fn a_death_that_the_application_thread_handles_does_not_leave_the_progress_thread_asleep() {
    let deaths = check_each_death(Some(3), |killer| {
        let process = Process::new();
        let progress = process.spawn(|it| it.progress_until(|| it.frame.is_there()));
        let victim = process.spawn(move |it| {
            killer.run(|| it.doorbell.ring_urgently());
            it.announce_death();
        });
        wait_until(&process.doorbell, || process.death.is_there());
        victim.join().unwrap();
        process.send(&process.frame, Urgent);
        progress.join().unwrap();
    });
    assert!(deaths >= 5, "a writer loads three words, swaps and wakes");
}
