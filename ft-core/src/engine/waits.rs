//! What a process is waiting for, in words, for reports of a hang.

use std::fmt::Display;

use super::Engine;
use super::transport::Transport;
use super::wire::Channel;
use crate::message::Match;

fn or_any(value: Match<impl Display>) -> String {
    match value {
        Match::Any => "any".to_owned(),
        Match::Exactly(value) => value.to_string(),
    }
}

impl<T: Transport> Engine<T> {
    /// One line for each unfinished operation, sorted.
    pub fn waits(&self) -> Vec<String> {
        let mut waits = Vec::new();
        for send in self.sends.values() {
            let (comm, tag, to) = (send.envelope.comm, send.envelope.tag, send.member);
            waits.push(match send.envelope.channel {
                Channel::User => format!("send to member {to} with tag {tag} on {comm:?}"),
                Channel::Collective => {
                    format!("collective {tag} on {comm:?}, sending to member {to}")
                }
            });
        }
        for (_, receive) in &self.receives {
            let (comm, tag, from) =
                (receive.comm, or_any(receive.filter.tag), or_any(receive.filter.source));
            waits.push(match receive.channel {
                Channel::User => format!("receive from member {from} with tag {tag} on {comm:?}"),
                Channel::Collective => {
                    format!("collective {tag} on {comm:?}, receiving from member {from}")
                }
            });
        }
        let undecided = self.replies.iter().filter(|(_, reply)| reply.outcome.is_none());
        waits
            .extend(undecided.map(|(_, reply)| format!("{} on {:?}", reply.operation, reply.comm)));
        for context in self.contexts.iter() {
            if !context.probes.is_empty() {
                waits.push(format!("probe on {:?}", context.id()));
            }
            if self.finalizing.is_some() && context.is_freed() {
                waits.push(format!("finalize, until all members have freed {:?}", context.id()));
            }
        }
        waits.sort();
        waits
    }
}
