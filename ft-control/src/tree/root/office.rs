//! What the root concludes from the answers to its rounds: what has arrived, whether it is elected, and for how
//! long it still leads.

use std::time::Duration;

use ulfm_core::id::HostId;

use super::{Dropped, Root, RootEvent};
use crate::tree::messages::Body;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Office {
    /// It waits until every host has joined or is lost. Hosts promise it nothing yet, so a rival of a higher term,
    /// whose own host it never gets, can still take them all.
    Canvassing,
    /// It has a majority, and waits for its promises, which rounds from this one on ask for.
    Binding(u64),
    Leading,
    Deposed,
}

impl Root {
    pub(super) fn check_office(&mut self, now: Duration) -> bool {
        if self.office != Office::Deposed && self.is_deposed(now) {
            self.stand_down();
        }
        self.office != Office::Deposed
    }

    pub(super) fn stand_down(&mut self) {
        self.office = Office::Deposed;
        self.branch.drop_all();
        self.events = [RootEvent::Deposed].into();
    }

    /// Whether it canvasses from this host, without which it gives up.
    pub(super) fn is_candidate_of(&self, host: HostId) -> bool {
        self.office == Office::Canvassing && self.term.host.0 == host
    }

    /// Its own host has joined, and so has followed no rival since it stood.
    pub(super) fn canvass(&mut self, now: Duration) {
        let others = Vec::from_iter(self.shape.below(None).skip(1));
        others.into_iter().for_each(|host| self.order_adoption(now, host));
        self.start_round(now);
    }

    pub(super) fn majority(&self) -> usize {
        self.members.len() / 2 + 1
    }

    /// While so many hosts follow this leader, the others are too few to elect another.
    pub(super) fn blocking(&self) -> usize {
        (self.members.len() + 1 - self.majority()).saturating_sub(self.retired)
    }

    pub(super) fn start_round(&mut self, now: Duration) {
        self.round += 1;
        self.rounds.retain(|&(_, at)| at + self.times.grant() > now);
        self.rounds.push_back((self.round, now));
        let is_binding = self.office != Office::Canvassing;
        self.route(
            None,
            true,
            Body::Round { number: self.round, stable: self.stable, is_binding }.into(),
        );
        if self.snapshot.is_none() {
            self.extend_grant(now, now);
        }
    }

    /// The latest round that so many hosts have seen, since the last change of shape.
    fn seen_by(&self, hosts: usize) -> Option<u64> {
        if hosts == 0 {
            return Some(self.round);
        }
        let mut statuses =
            Vec::from_iter(self.branch.statuses().filter(|it| it.round >= self.shaped_for));
        statuses.sort_unstable_by_key(|status| std::cmp::Reverse(status.round));
        let mut counted = 0;
        let enough = statuses.iter().find(|status| {
            counted += status.hosts;
            counted >= hosts
        });
        enough.map(|status| status.round)
    }

    /// Draws the conclusions from the children's statuses.
    pub(super) fn count(&mut self, now: Duration) {
        if let Some(round) = self.seen_by(self.live).filter(|&round| round > self.stable) {
            self.stable = round;
            self.log.trim(round);
            // Every parent has dropped them by now, so none gets a later grant.
            for Dropped { host, may_have_ranks, may_vote } in self.dropping.drain(..) {
                self.fencing.extend(may_have_ranks.then_some((now + self.times.fencing(), host)));
                self.retiring.extend(may_vote.then_some(now + self.times.retirement()));
            }
        }
        let majority = self.majority();
        match self.office {
            Office::Canvassing if self.seen_by(self.live.max(majority)).is_some() => {
                self.office = Office::Binding(self.round + 1);
                self.start_round(now);
            }
            Office::Binding(first) if self.stable >= first && self.live >= majority => {
                let is_elected = self.extend_grant_from(now, self.stable);
                if let Some(snapshot) = self.snapshot.clone().filter(|_| is_elected) {
                    self.office = Office::Leading;
                    self.events.push_front(RootEvent::Elected(snapshot));
                }
            }
            Office::Leading if self.snapshot.is_some() => {
                if let Some(round) = self.seen_by(self.blocking()) {
                    self.extend_grant_from(now, round);
                    self.events.extend(self.doubted.drain(..));
                    if !self.is_ending && self.ends_after.is_some_and(|first| round >= first) {
                        self.send_end();
                    }
                }
            }
            _ => {}
        }
    }

    /// Tells whether the round is recent enough to give a grant.
    fn extend_grant_from(&mut self, now: Duration, round: u64) -> bool {
        let sent = self.rounds.iter().find(|it| it.0 == round).map(|&(_, at)| at);
        sent.inspect(|&at| self.extend_grant(now, at)).is_some()
    }

    fn extend_grant(&mut self, now: Duration, from: Duration) {
        if from + self.times.grant() > self.granted {
            self.granted = from + self.times.grant();
            self.deposed_at.iter_mut().for_each(|at| *at = self.granted + self.times.patience());
            self.branch.grant(now, self.granted);
        }
    }
}
