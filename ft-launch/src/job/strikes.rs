//! Carrying out the faults that the injector chooses.

use std::collections::BTreeMap;
use std::time::Duration;

use ulfm_core::id::{HostId, ProcId};

use super::Job;
use crate::fault::{Fault, Target};
use crate::protocol::{Inject, Order};

impl Job {
    pub(super) fn fire_due_faults(&mut self) {
        if self.started_at.is_none() {
            return;
        }
        for (fault, host) in self.injector.due_nodes(self.now) {
            self.strike_node(fault, host);
        }
        let mut strikes = BTreeMap::<_, Vec<_>>::new();
        while let Some(strike) = self.injector.next_strike(self.now, &mut self.process_table) {
            let host = self.process_table[&strike.process].host;
            if self.injector.fault(strike.fault).target.is_node() {
                self.strike_node(strike.fault, host);
            } else {
                strikes.entry(host).or_default().push(strike);
            }
        }
        strikes.into_iter().for_each(|(host, strikes)| self.order(host, Order::Inject(strikes)));
    }

    /// A process waits at the trigger of `fault`.
    pub(super) fn reached(&mut self, fault: usize, id: ProcId) {
        match self.injector.reached(fault, id, self.now, &mut self.process_table) {
            None => self.order_for(id, Order::Proceed(id)),
            Some(_) if self.injector.fault(fault).target.is_node() => {
                self.strike_node(fault, self.process_table[&id].host);
            }
            Some(strike) => self.order_for(id, Order::Inject(vec![strike])),
        }
    }

    pub(super) fn struck(&mut self, strike: Inject) {
        let fault = self.injector.struck(strike.fault, self.now);
        let Some(process) = self.process_table.get_mut(&strike.process) else { return };
        process.injected = Some(strike.action);
        let (label, at) = (process.label, process.targeted_at.unwrap_or(self.now));
        let host = process.host;
        self.record_fault(&fault, host, Some((strike.process, label)), at);
        self.say_fired(&fault, &label.to_string(), at);
    }

    /// The daemon cannot confirm it, so it counts as fired when it is sent.
    fn strike_node(&mut self, fault: usize, host: HostId) {
        let node = &mut self.nodes[host];
        let is_first = node.is_alive() && !std::mem::replace(&mut node.targeted, true);
        if !is_first {
            return self.injector.cancel(fault);
        }
        let fault = self.injector.struck(fault, self.now);
        for process in self.process_table.values_mut().filter(|it| it.host == host && it.is_alive())
        {
            (process.targeted_at, process.injected) = (Some(self.now), Some(fault.action));
        }
        self.order(host, Order::StrikeNode(fault.action));
        self.record_fault(&fault, host, None, self.now);
        self.say_fired(&fault, &format!("node {}", self.nodes[host].name), self.now);
    }

    fn say_fired(&mut self, fault: &Fault, victim: &str, at: Duration) {
        let seed = match fault.target {
            Target::AnyRank | Target::AnyNode => format!(" (--seed {})", self.seed),
            Target::Rank(_) | Target::Node(_) => String::new(),
        };
        self.say(format!("fault {fault} fired on {victim} at {:.3} s{seed}", at.as_secs_f64()));
    }
}
