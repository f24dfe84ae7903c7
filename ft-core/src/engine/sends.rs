//! The sender's half of the rendezvous protocol.
//!
//! A small message goes at once (*eager*), as long as its receiver has granted credit for it. For
//! any other the sender sends a request to send (RTS), and keeps the message until a receive has
//! matched it. So a receiver's memory is bounded whatever its peers do. The receiver then reads
//! the message in place, or asks for each chunk with a clear to send (CTS), and ends with a FIN.

use rustc_hash::FxHashMap;

use super::common::Common;
use super::peers::Peers;
use super::transport::{ExposedPart, RemoteBuffer, Transport, WakePriority};
use super::wakes::{Parked, Wakes};
use super::wire::{self, Channel, Control, Envelope, Rts};
use crate::id::{CommId, ProcId};

/// A message whose RTS has been sent.
struct Outgoing {
    envelope: Envelope,
    to: ProcId,
    member: usize,
    parked: Parked,
    /// Whether the application has dropped the send, so that nobody will poll it.
    is_abandoned: bool,
    content: Content,
}

enum Content {
    /// This many bytes in the application's buffer, which only the transport can read.
    Exposed(RemoteBuffer, usize),
    Copied(Vec<u8>),
    /// The FIN has come.
    Finished,
}

/// The rendezvous sends, by their numbers.
#[derive(Default)]
pub(super) struct Sends {
    sends: FxHashMap<u64, Outgoing>,
    last_number: u64,
}

impl Sends {
    /// Sends the RTS of a message to `member`, which is the process `to`. Gives the send's number.
    pub fn post(
        &mut self,
        envelope: Envelope,
        (member, to): (usize, ProcId),
        data: &[u8],
        peers: &mut Peers<impl Transport>,
    ) -> u64 {
        let shares_node = peers.transport().shares_node(to);
        let exposed = if to == peers.me() { None } else { peers.transport().expose(data) };
        let content = match exposed {
            Some(exposed) => Content::Exposed(exposed, data.len()),
            None => Content::Copied(data.to_vec()),
        };
        self.last_number += 1;
        let (send, parked) = (self.last_number, Parked::Nobody);
        let outgoing = Outgoing { envelope, to, member, parked, is_abandoned: false, content };
        self.sends.insert(send, outgoing);
        let rts = Rts { send, len: data.len(), exposed: exposed.filter(|_| shares_node) };
        peers.send_control(to, WakePriority::Data, &Control::Rts(envelope, rts));
        send
    }

    /// The envelope of a send and the member that it waits for, unless its FIN has come.
    pub fn awaited(&self, number: u64) -> Option<(Envelope, usize)> {
        let send = &self.sends[&number];
        (!matches!(send.content, Content::Finished)).then_some((send.envelope, send.member))
    }

    pub fn parked(&mut self, number: u64) -> &mut Parked {
        &mut self.sends.get_mut(&number).expect("the send is being polled").parked
    }

    /// Ends a send. Its buffer goes back to the application, so a read under way must fail.
    pub fn remove(&mut self, number: u64, common: &mut Common<impl Transport>) {
        if let Some(mut send) = self.sends.remove(&number) {
            common.wakes.clear(&mut send.parked);
            if let Content::Exposed(..) = send.content {
                common.peers.transport().invalidate_exposed();
            }
        }
    }

    /// Lets a send go on from a copy of `data`, if a receive could still want the message.
    pub fn abandon(&mut self, number: u64, data: &[u8], common: &mut Common<impl Transport>) {
        let Some(send) = self.sends.get_mut(&number) else { return };
        let is_wanted = send.envelope.channel == Channel::User
            && !common.peers.is_dead(send.to)
            && common.comms.get(send.envelope.comm).is_some_and(|it| it.revoked().is_none());
        if !is_wanted || matches!(send.content, Content::Finished) {
            return self.remove(number, common);
        }
        send.is_abandoned = true;
        common.wakes.clear(&mut send.parked);
        if let Content::Exposed(..) = send.content {
            send.content = Content::Copied(data.to_vec());
            common.peers.transport().invalidate_exposed();
        }
    }

    /// Drops the abandoned sends to a dead process.
    pub fn drop_abandoned_to(&mut self, process: ProcId) {
        self.sends.retain(|_, send| !(send.is_abandoned && send.to == process));
    }

    /// Drops the abandoned sends on a communicator that is revoked or forgotten.
    pub fn drop_abandoned_on(&mut self, comm: CommId) {
        self.sends.retain(|_, send| !(send.is_abandoned && send.envelope.comm == comm));
    }

    /// Sends the chunk at `offset`. The error is the communicator of a send whose future was
    /// forgotten and whose buffer is gone: the engine must revoke that, or the receiver would hang.
    ///
    /// A CTS for a send that has ended goes unanswered: whatever interrupted the send interrupts
    /// the receive too.
    pub fn handle_cts(
        &self,
        number: u64,
        transfer: u64,
        offset: usize,
        peers: &mut Peers<impl Transport>,
    ) -> Result<(), CommId> {
        let Some(send) = self.sends.get(&number) else { return Ok(()) };
        let (header, transport) = (wire::chunk_header(transfer), peers.transport());
        // An empty message that found no credit still takes one empty chunk.
        let chunk = |len: usize| offset.min(len)..len.min(offset + transport.chunk_len(len));
        match send.content {
            Content::Copied(ref data) => {
                let payload = &data[chunk(data.len())];
                peers.send(send.to, WakePriority::Data, &header, payload);
            }
            Content::Exposed(exposed, len) => {
                let part = ExposedPart { exposed, range: chunk(len) };
                if !transport.send_exposed(send.to, &header, part) {
                    return Err(send.envelope.comm);
                }
            }
            Content::Finished => {}
        }
        Ok(())
    }

    pub fn handle_fin(&mut self, number: u64, wakes: &mut Wakes) {
        if let Some(send) = self.sends.get_mut(&number) {
            send.content = Content::Finished;
            wakes.wake(&mut send.parked);
            if send.is_abandoned {
                self.sends.remove(&number);
            }
        }
    }

    /// Wakes every send on `comm`.
    pub fn wake_on(&mut self, comm: CommId, wakes: &mut Wakes) {
        for send in self.sends.values_mut().filter(|send| send.envelope.comm == comm) {
            wakes.wake(&mut send.parked);
        }
    }

    /// A line for each send.
    pub fn waits(&self) -> impl Iterator<Item = String> {
        self.sends.values().map(|send| {
            let (Envelope { comm, channel, tag }, to) = (send.envelope, send.member);
            match channel {
                Channel::User => format!("send to member {to} with tag {tag} on {comm:?}"),
                Channel::Collective => {
                    format!("collective {tag} on {comm:?}, sending to member {to}")
                }
            }
        })
    }
}
