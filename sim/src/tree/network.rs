//! Links that keep their order, and hold their messages while the way is cut.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use ulfm_control::tree::{ChildEvent, Down, LinkAction, Reach, Up};
use ulfm_core::codec;
use ulfm_core::id::HostId;

use super::{Actor, Event, Place, World};

/// A cut that lasts this long never heals.
pub const FOR_GOOD: Duration = Duration::from_secs(1 << 20);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum End {
    Parent,
    Child,
}

enum Message {
    Down(Down),
    Up(Up),
    Closed,
}

struct Link {
    parent: Actor,
    host: HostId,
    /// The child's node. For a login it is known once that has arrived.
    child: Option<usize>,
    /// Whether the child has taken the link for that to its parent.
    is_adopted: bool,
    /// What is on its way to each end, and whether that end is open.
    queues: [VecDeque<Message>; 2],
    is_open: [bool; 2],
}

/// Until then nothing gets from the places of the first mask to those of the second.
pub struct Cut(pub u64, pub u64, pub Duration);

#[derive(Default)]
pub struct Network {
    links: Vec<Link>,
    children: BTreeMap<(Actor, HostId), usize>,
    pub cuts: Vec<Cut>,
    /// The places from which nothing comes any more.
    pub silent: Vec<Place>,
    pub most_links: usize,
    /// If it is not empty, the bytes that have been sent to and from each host on the link to its parent.
    pub bytes: Vec<u64>,
    /// The latest messages for all hosts with their lengths, some of which take long to encode.
    long: Vec<(Down, usize)>,
}

impl Network {
    pub fn mean_bytes(&self) -> u64 {
        self.bytes.iter().sum::<u64>() / self.bytes.len() as u64
    }

    fn count(&mut self, host: HostId, message: &Message) {
        let known = |down: &Down| self.long.iter().rev().find(|it| it.0 == *down).map(|it| it.1);
        let (len, began) = match message {
            _ if self.bytes.is_empty() => return,
            Message::Down(down) => match known(down) {
                Some(len) => (len, None),
                None => (codec::encode(down).map_or(0, |it| it.len()), Some(down)),
            },
            Message::Up(up) => (codec::encode(up).map_or(0, |it| it.len()), None),
            Message::Closed => return,
        };
        self.long.extend(began.filter(|it| it.is_for_all()).map(|it| (it.clone(), len)));
        self.long.drain(..self.long.len().saturating_sub(16));
        self.bytes[host] += len as u64;
    }
}

impl World {
    pub(super) fn carry_out(&mut self, parent: Actor, action: LinkAction) {
        match action {
            LinkAction::Open(host, reach) => {
                let child =
                    if let Reach::Dial(address) = reach { Some(address.port.into()) } else { None };
                let (queues, is_open) = (Default::default(), [true; 2]);
                self.network.links.push(Link {
                    parent,
                    host,
                    child,
                    is_adopted: false,
                    queues,
                    is_open,
                });
                let old =
                    self.network.children.insert((parent, host), self.network.links.len() - 1);
                old.into_iter().for_each(|link| self.close(link, End::Parent));
                let links =
                    self.network.children.range((parent, 0)..=(parent, HostId::MAX)).count();
                self.network.most_links = self.network.most_links.max(links);
            }
            LinkAction::Send(host, down) => {
                if let Some(&link) = self.network.children.get(&(parent, host)) {
                    self.send(link, End::Child, Message::Down(down));
                }
            }
            LinkAction::Close(host) => {
                let link = self.network.children.remove(&(parent, host));
                link.into_iter().for_each(|link| self.close(link, End::Parent));
            }
        }
    }

    pub(super) fn send_up(&mut self, link: usize, up: Up) {
        self.send(link, End::Parent, Message::Up(up));
    }

    pub(super) fn close(&mut self, link: usize, end: End) {
        if std::mem::take(&mut self.network.links[link].is_open[end as usize]) {
            self.send(
                link,
                if end == End::Parent { End::Child } else { End::Parent },
                Message::Closed,
            );
        }
    }

    /// The kernel closes the links of a process that has ended.
    pub(super) fn close_children(&mut self, parent: Actor) {
        let hosts =
            self.network.children.range((parent, 0)..=(parent, HostId::MAX)).map(|(key, _)| key.1);
        Vec::from_iter(hosts)
            .into_iter()
            .for_each(|host| self.carry_out(parent, LinkAction::Close(host)));
    }

    fn send(&mut self, link: usize, to: End, message: Message) {
        self.network.count(self.network.links[link].host, &message);
        let queue = &mut self.network.links[link].queues[to as usize];
        queue.push_back(message);
        if queue.len() == 1 {
            let delay = Duration::from_micros(20 + self.random.scaled(20_000));
            self.at(self.now + delay, Event::Arrive(link, to));
        }
    }

    fn healed_at(&self, from: Place, to: Place) -> Duration {
        let cuts = self
            .network
            .cuts
            .iter()
            .filter(|cut| from != to && (cut.0 >> from) & (cut.1 >> to) & 1 == 1);
        cuts.map(|cut| cut.2).max().unwrap_or_default()
    }

    /// Passes on all that waits at an end, as one read would.
    pub(super) fn arrive(&mut self, index: usize, end: End) {
        let Link { parent, host, child, .. } = self.network.links[index];
        let (from, to, reader) = match end {
            End::Parent => (host, self.place_of(parent), Some(parent)),
            End::Child => (self.place_of(parent), host, child.map(Actor::Relay)),
        };
        let time = self
            .healed_at(from, to)
            .max(reader.and_then(|it| self.runs_at(it)).unwrap_or_default());
        if time >= FOR_GOOD || self.network.silent.contains(&from) {
            return;
        } else if time > self.now {
            return self.at(time, Event::Arrive(index, end));
        }
        if reader.is_none() && !self.is_crashed[host] {
            self.network.links[index].child = Some(self.start_node(host));
        }
        for message in std::mem::take(&mut self.network.links[index].queues[end as usize]) {
            let Link { child, is_open, is_adopted, .. } = self.network.links[index];
            let reader = if end == End::Parent { Some(parent) } else { child.map(Actor::Relay) };
            if !is_open[end as usize] || reader.and_then(|it| self.runs_at(it)).is_none() {
                return self.close(index, end);
            }
            match (message, child.filter(|_| end == End::Child)) {
                (Message::Up(up), _) => self.read_child(parent, host, ChildEvent::Read(vec![up])),
                (Message::Closed, None) => {
                    self.network.children.remove(&(parent, host));
                    self.network.links[index].is_open[end as usize] = false;
                    let lost = ChildEvent::Lost { cause: String::new(), may_pass: !is_adopted };
                    self.read_child(parent, host, lost);
                }
                (Message::Down(Down::Adopt(adoption)), Some(node)) => {
                    self.network.links[index].is_adopted = true;
                    if !self.adopt(node, index, adoption) {
                        self.network.links[index].is_adopted = false;
                        match self.nodes[node].relay.refusal(self.now, adoption) {
                            Some(refusal) => self.send_up(index, refusal),
                            None => self.close(index, end),
                        }
                    }
                }
                (_, Some(_)) if !is_adopted => self.close(index, end),
                (Message::Down(down), Some(node)) => self.read_parent(node, Some(down)),
                (_, node) => node.into_iter().for_each(|node| self.read_parent(node, None)),
            }
        }
    }

    fn read_child(&mut self, parent: Actor, host: HostId, event: ChildEvent) {
        match parent {
            Actor::Relay(node) => {
                self.nodes[node].relay.handle_child(self.now, host, event);
                self.follow_relay(node);
            }
            Actor::Leader(leader) => {
                self.leaders[leader].root.handle_child(self.now, host, event);
                self.follow_leader(leader);
            }
        }
    }
}
