//! The links of the launcher or a relay to its children, and the logins behind them.

use std::collections::HashMap;
use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use rustix::process::Rlimit;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use ulfm_control::event::Cause;
use ulfm_control::protocol::Key;
use ulfm_control::tree::{ChildEvent, Down, LinkAction, Reach, Times, Up};
use ulfm_core::id::HostId;
use ulfm_respawn::hostlist::HostEntry;

use super::link::{Link, LinkEvent, LinkEvents, LinkId, Stream};
use super::starter::Starter;
use crate::greeting::take_greeting;
use crate::launcher::child::Child;
use crate::launcher::method::LaunchMethod;
use crate::wire::put_frame;

/// How long a child's process has to exit once its link has ended.
const EXIT_TIME: Duration = Duration::from_secs(1);

/// The first thing that a relay reads from its standard input.
#[derive(Clone, Serialize, Deserialize)]
pub struct Boot {
    pub key: Key,
    pub times: Times,
    pub heartbeat_timeout: Option<Duration>,
    /// How it starts its own children.
    pub method: LaunchMethod,
    /// Where it listens if it can.
    pub port: u16,
}

impl Boot {
    pub fn frame(&self) -> BytesMut {
        let mut frame = BytesMut::new();
        put_frame(self, &mut frame);
        frame
    }
}

pub struct Children {
    boot: Boot,
    /// Each with whether it is a connection.
    links: HashMap<HostId, (Link<Down>, bool)>,
    hosts: HashMap<LinkId, HostId>,
    /// No login is ended before the job is, since the relays that it has started may live on.
    starter: Starter,
    sender: LinkEvents<Up>,
    events: UnboundedReceiver<(LinkId, LinkEvent<Up>)>,
}

impl Children {
    pub fn new(boot: Boot, file_limit: Rlimit) -> Self {
        let ((sender, events), (links, hosts)) = (unbounded_channel(), Default::default());
        Self { boot, links, hosts, starter: Starter::new(file_limit), sender, events }
    }

    pub fn carry_out(&mut self, action: LinkAction) {
        match action {
            LinkAction::Open(host, reach) => {
                self.close(host);
                let link = match reach {
                    Reach::Start(entry) => (self.start(&entry), false),
                    Reach::Dial(address) => (
                        Link::new(Stream::connect(address, self.boot.key.clone()), &self.sender),
                        true,
                    ),
                };
                self.hosts.insert(link.0.id, host);
                self.links.insert(host, link);
            }
            LinkAction::Send(host, down) => {
                self.links.get(&host).into_iter().for_each(|it| it.0.send(&down))
            }
            LinkAction::Close(host) => self.close(host),
        }
    }

    fn close(&mut self, host: HostId) {
        self.links.remove(&host).and_then(|(link, _)| self.hosts.remove(&link.id));
    }

    fn start(&mut self, host: &HostEntry) -> Link<Down> {
        let (command, is_remote) = self.boot.method.relay(host);
        let program = format!("`{}`", command.get_program().display());
        let title = if is_remote { program.clone() } else { "its relay".into() };
        let (boot, starter) = (self.boot.frame(), self.starter.clone());
        let greeted = async move {
            let (child, input, output) = starter
                .start(command, is_remote)
                .await
                .map_err(|cause| io::Error::other(format!("cannot run {program}: {cause}")))?;
            let mut stream = Stream::over_pipes(output, input)?;
            let has_greeted = tokio::select! {
                biased;
                greeting = stream.read(|bytes| take_greeting(bytes).map_err(io::Error::other)) => greeting?.is_some(),
                _ = poll_fn(|cx| child.poll_exit(cx)) => false,
            };
            if has_greeted {
                stream.write(boot).await;
                return Ok(stream);
            }
            let exit = poll_fn(|cx| child.poll_exit(cx)).await;
            // That is all that ssh says of a login that has failed.
            let kind = if is_remote && exit == Cause::Failed(255) {
                io::ErrorKind::ConnectionRefused
            } else {
                io::ErrorKind::Other
            };
            Err(io::Error::new(kind, format!("{title} {exit}")))
        };
        Link::new(greeted, &self.sender)
    }

    /// It is safe to cancel.
    pub async fn next(&mut self) -> (HostId, ChildEvent) {
        loop {
            let event = self.events.recv().await.expect("a sender is kept");
            if let Some(event) = self.translate(event) {
                return event;
            }
        }
    }

    /// An event that is there already.
    pub fn try_next(&mut self) -> Option<(HostId, ChildEvent)> {
        loop {
            let event = self.events.try_recv().ok()?;
            if let Some(event) = self.translate(event) {
                return Some(event);
            }
        }
    }

    fn translate(&mut self, (id, event): (LinkId, LinkEvent<Up>)) -> Option<(HostId, ChildEvent)> {
        let host = *self.hosts.get(&id)?;
        let is_connection = self.links[&host].1;
        let (cause, may_pass) = match event {
            LinkEvent::Read(messages) => return Some((host, ChildEvent::Read(messages))),
            LinkEvent::Failed(cause) => (
                cause.to_string(),
                is_connection || cause.kind() == io::ErrorKind::ConnectionRefused,
            ),
            LinkEvent::Ended(cause) => (cause, is_connection),
        };
        self.close(host);
        Some((host, ChildEvent::Lost { cause, may_pass }))
    }

    /// Closes the links, and gives the processes once they have had time to exit.
    pub async fn finish(self) -> Vec<Arc<Child>> {
        drop(self.links);
        let processes = self.starter.finish().await;
        wait_for_exits(&processes, EXIT_TIME).await;
        processes
    }
}

pub async fn wait_for_exits(processes: &[Arc<Child>], time: Duration) {
    let exits = processes.iter().map(|child| poll_fn(|cx| child.poll_exit(cx)));
    let _ = tokio::time::timeout(time, futures::future::join_all(exits)).await;
}
