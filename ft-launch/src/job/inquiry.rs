//! Ending a job for a signal. Its ranks are first asked what they are waiting for, since a job that
//! someone ends has often hung.

use std::collections::BTreeSet;
use std::time::Duration;

use ulfm_core::id::ProcId;

use super::Job;
use crate::protocol::Order;
use crate::record::{Event, Reason};

/// How long the ranks have to answer. Only a frozen one takes it all.
pub const INQUIRY_TIME: Duration = Duration::from_secs(1);

pub struct Inquiry {
    awaited: BTreeSet<ProcId>,
    pub until: Duration,
}

impl Job {
    /// Like [`stop`](Self::stop), for a signal. A second one waits for no answer.
    pub fn interrupt(&mut self, now: Duration, status: u8, cause: String) {
        self.advance(now);
        let able = self.process_table.iter().filter(|(_, it)| it.joined && it.is_at_work());
        let awaited: BTreeSet<_> = able.map(|(&id, _)| id).collect();
        if self.stopped.is_some() || self.started_at.is_none() || awaited.is_empty() {
            self.end_inquiry();
            return self.stop(status, Reason::Interrupted, cause);
        }
        self.stopped = Some((status, Reason::Interrupted, cause));
        self.inquiry = Some(Inquiry { awaited, until: self.now + INQUIRY_TIME });
        self.broadcast(&Order::Inquire);
    }

    pub(super) fn hear_waits(&mut self, id: ProcId, waits: Vec<String>) {
        if self.inquiry.as_mut().is_some_and(|inquiry| inquiry.awaited.remove(&id)) {
            self.record(self.now, Event::Waits { process: id.0, waits });
        }
    }

    /// Ends the inquiry, and with it the job, once there is no answer left to wait for.
    pub(super) fn review_inquiry(&mut self) {
        let Some(Inquiry { awaited, until }) = &self.inquiry else { return };
        let may_answer =
            |id| self.process_table.get(id).is_some_and(|process| process.is_at_work());
        if self.now >= *until || !awaited.iter().any(may_answer) {
            self.end_inquiry();
        }
    }

    fn end_inquiry(&mut self) {
        if self.inquiry.take().is_some() {
            self.dismiss(&(0..self.next_id));
        }
    }
}
