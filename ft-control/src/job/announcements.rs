//! The ends and departures that the nodes have yet to be told of.
//!
//! A death is told at once. Other ends come from all ranks at about the same time, and only a rank that still waits
//! for one needs it. So they are held for a while, and in a job that ends well most are never told.

use std::time::Duration;

use ulfm_core::RangeSet;
use ulfm_core::id::ProcId;

use super::processes::Process;
use crate::liveness::rank_beat_interval;
use crate::protocol::Order;

const MAX_HOLD_TIME: Duration = Duration::from_millis(50);

/// Each process is in it at most once for its end, and once for its departure.
pub struct Announcements {
    hold_time: Duration,
    /// The deaths, each behind the ends that came before it.
    urgent: Vec<ProcId>,
    ended: RangeSet,
    /// See [`Report::Departed`](crate::protocol::Report::Departed), which may be empty.
    departed: Option<RangeSet>,
    due: Option<Duration>,
}

impl Announcements {
    /// A side runtime reports a link that has been broken for one heartbeat, so a departure must come well before.
    pub fn new(heartbeat_timeout: Option<Duration>) -> Self {
        let hold_time = MAX_HOLD_TIME.min(rank_beat_interval(heartbeat_timeout) / 4);
        Self { hold_time, urgent: Vec::new(), ended: RangeSet::new(), departed: None, due: None }
    }

    pub fn add_death(&mut self, id: ProcId) {
        self.urgent.extend(std::mem::take(&mut self.ended).iter().map(ProcId).chain([id]));
    }

    pub fn add_end(&mut self, now: Duration, id: ProcId) {
        self.ended.insert(id.0);
        self.due.get_or_insert(now + self.hold_time);
    }

    pub fn add_departures(&mut self, now: Duration, ids: &[ProcId]) {
        let departed = self.departed.get_or_insert_default();
        ids.iter().for_each(|id| _ = departed.insert(id.0));
        self.due.get_or_insert(now + self.hold_time);
    }

    pub fn is_urgent(&self) -> bool {
        !self.urgent.is_empty()
    }

    pub fn next_timeout(&self) -> Option<Duration> {
        self.due
    }

    /// Tells whether the time is up, and one of `processes` may wait for what is held. If none does, that stays
    /// until the next order. A side runtime works on after its rank has finalized.
    pub fn handle_timeout<'a>(
        &mut self,
        now: Duration,
        mut processes: impl Iterator<Item = &'a Process>,
    ) -> bool {
        self.due.take_if(|due| *due <= now).is_some()
            && processes.any(|it| it.is_active() || (it.is_running() && self.departed.is_some()))
    }

    pub fn take(&mut self) -> impl Iterator<Item = Order> + use<> {
        self.due = None;
        let mut ended = std::mem::take(&mut self.urgent);
        ended.extend(std::mem::take(&mut self.ended).iter().map(ProcId));
        let departed =
            self.departed.take().map(|ids| Order::Departed(ids.iter().map(ProcId).collect()));
        (!ended.is_empty()).then_some(Order::Ended(ended)).into_iter().chain(departed)
    }
}
