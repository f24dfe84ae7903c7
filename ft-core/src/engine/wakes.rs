//! The tasks that wait for the engine.

use std::task::Waker;

/// Who waits for one operation.
#[derive(Debug, Default)]
pub(super) enum Parked {
    #[default]
    Nobody,
    /// The executor that drives the engine. It needs no waker, which keeps the fast path cheap.
    Driver,
    /// A task of any other executor.
    Task(Waker),
}

/// Collects wake-ups, because a waker may be neither woken nor dropped under the engine's lock:
/// either can run code that calls the engine.
#[derive(Debug, Default)]
pub(super) struct Wakes {
    pub driver: bool,
    pub tasks: Vec<Waker>,
    /// How many [`Parked::Task`] exist. While any does, the engine must be driven for it.
    pub parked_tasks: usize,
}

impl Wakes {
    #[inline]
    pub fn has_any(&self) -> bool {
        self.driver || !self.tasks.is_empty()
    }

    #[inline]
    pub fn park(&mut self, slot: &mut Parked, waker: &Waker, is_driver: bool) {
        if !matches!(slot, Parked::Task(parked) if parked.will_wake(waker)) {
            self.clear(slot);
            *slot = if is_driver { Parked::Driver } else { Parked::Task(waker.clone()) };
            self.parked_tasks += usize::from(!is_driver);
        }
    }

    /// Parks in a list, unless the task is in it already.
    pub fn park_among(&mut self, slots: &mut Vec<Parked>, waker: &Waker, is_driver: bool) {
        let present = slots.iter().any(|slot| match slot {
            Parked::Task(parked) => parked.will_wake(waker),
            _ => is_driver,
        });
        if !present {
            let mut slot = Parked::Nobody;
            self.park(&mut slot, waker, is_driver);
            slots.push(slot);
        }
    }

    #[inline]
    pub fn wake(&mut self, slot: &mut Parked) {
        self.driver |= matches!(slot, Parked::Driver);
        self.clear(slot);
    }

    pub fn wake_all(&mut self, slots: &mut Vec<Parked>) {
        slots.drain(..).for_each(|mut slot| self.wake(&mut slot));
    }

    /// Empties a slot whose operation is over.
    #[inline]
    pub fn clear(&mut self, slot: &mut Parked) {
        if let Parked::Task(waker) = std::mem::take(slot) {
            self.parked_tasks -= 1;
            self.tasks.push(waker);
        }
    }
}
