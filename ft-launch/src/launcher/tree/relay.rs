//! A host's relay: the event loop around a [`Relay`], which makes every decision. It is the parent of the
//! host's daemon, and ends whatever that leaves.

use std::collections::VecDeque;
use std::fs::File;
use std::future::poll_fn;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::process::Command;
use std::time::Duration;

use bytes::BytesMut;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use ulfm_control::event::LossCause;
use ulfm_control::protocol::MAX_LINK_BYTES;
use ulfm_control::tree::{Down, Hello, Relay, RelayAction, Snapshot, Term, Up};
use ulfm_respawn::hostlist::HostEntry;

use super::children::{Boot, Children};
use super::link::{Link, LinkEvent, LinkEvents, LinkId, Stream};
use super::starter::Starter;
use super::{alarm_at, now};
use crate::clock::within;
use crate::daemon::listen_for_relay;
use crate::greeting::{greeting, this_machine};
use crate::launcher::child::block_on;
use crate::launcher::daemon_set::{DaemonSet, Timeouts};
use crate::launcher::node::NodeEvent;
use crate::launcher::takeover::SUCCESSOR_SUBCOMMAND;
use crate::signals;
use crate::wire::{put_frame, take_message};

/// The argument with which this program must call [`run_relay`].
pub const RELAY_SUBCOMMAND: &str = "relay";

/// How many connections may be open that have not adopted the relay. A new one evicts the oldest.
const MAX_CALLERS: usize = 128;
const HANDSHAKE_TIME: Duration = Duration::from_secs(5);
const ACCEPT_RETRY: Duration = Duration::from_millis(10);

/// Serves the tree on `host`, whose first parent is on standard input and output. With no `host` it is a task of
/// srun: it prints its host and its port, and its parent connects.
pub fn run_relay(host: Option<String>) -> io::Result<()> {
    // It outlives whatever has started it.
    rustix::process::set_parent_process_death_signal(None)?;
    block_on(serve(host))
}

async fn serve(host: Option<String>) -> io::Result<()> {
    let catch = |number| signal(SignalKind::from_raw(number));
    let _ignored = [catch(libc::SIGHUP)?, catch(libc::SIGUSR1)?, catch(libc::SIGUSR2)?];
    let (mut terminated, mut interrupted) = (catch(libc::SIGTERM)?, catch(libc::SIGINT)?);
    let mut pausing = signals::Pausing::catch()?;
    signals::unblock_all();
    let Some(mut member) = Member::start(host).await? else { return Ok(()) };
    let cause = loop {
        if let Some(cause) = member.act() {
            break cause;
        }
        let Member { relay, children, daemon, listener, from_above, .. } = &mut member;
        tokio::select! {
            (host, event) = children.next() => relay.handle_child(now(), host, event),
            Some((id, event)) = from_above.recv() => member.handle_above(id, event),
            () = daemon.work() => member.handle_daemon(),
            accepted = listener.accept() => match accepted {
                Ok((socket, _)) => member.add_caller(socket),
                Err(_) => tokio::time::sleep(ACCEPT_RETRY).await,
            },
            () = alarm_at(relay.next_timeout()) => relay.handle_timeout(now()),
            _ = terminated.recv() => daemon.pass_on_sigterm(),
            _ = interrupted.recv() => break Some("it got SIGINT".into()),
            is_pausing = pausing.next() => relay.handle_pausing(now(), is_pausing),
        }
    };
    member.finish().await;
    cause.map_or(Ok(()), |cause| Err(io::Error::other(cause)))
}

struct Member {
    relay: Relay,
    boot: Boot,
    children: Children,
    /// It has the one daemon.
    daemon: DaemonSet,
    /// Why that has been lost, while its ranks are being killed.
    loss: Option<LossCause>,
    listener: TcpListener,
    parent: Option<Link<Up>>,
    /// The links on which a new parent may yet adopt the relay, the oldest first.
    callers: VecDeque<Link<Up>>,
    /// That of the login, whose end shows that nobody will adopt a new relay.
    login: Option<LinkId>,
    to_self: LinkEvents<Down>,
    from_above: UnboundedReceiver<(LinkId, LinkEvent<Down>)>,
    successors: Starter,
}

impl Member {
    /// `None` if the parent has hung up first.
    async fn start(host: Option<String>) -> io::Result<Option<Self>> {
        let (is_login, machine) = (host.is_some(), this_machine());
        let name = host.or_else(|| std::env::var("SLURMD_NODENAME").ok());
        let name = name.ok_or_else(|| io::Error::other("it has no host's name"))?;
        let mut stdio = take_stdio()?;
        if is_login {
            stdio.write(greeting(&machine)[..].into()).await;
        }
        let boot = stdio.read(|bytes| take_message::<Boot>(bytes, MAX_LINK_BYTES)).await?;
        let Some(boot) = boot else { return Ok(None) };
        let listener = TcpListener::from_std(listen_for_relay(boot.method.is_local(), boot.port)?)?;
        let hello = Hello { machine, port: listener.local_addr()?.port() };

        let timeouts = Timeouts {
            heartbeat: boot.heartbeat_timeout,
            launch: if is_login { boot.times.launch } else { boot.times.first_adoption() },
            watches_nodes: true,
        };
        let mut daemon =
            DaemonSet::start(timeouts, vec![HostEntry::new(&name, 1)], boot.method.here());
        loop {
            match daemon.next_event() {
                Some((_, NodeEvent::Lost(cause))) => {
                    return Err(io::Error::other(cause.to_string()));
                }
                Some(_) => break,
                None => daemon.work().await,
            }
        }
        let ((to_self, from_above), file_limit) = (unbounded_channel(), daemon.file_limit);
        let mut callers = VecDeque::new();
        if is_login {
            callers.push_back(Link::new(async { Ok(stdio) }, &to_self));
        } else {
            let line =
                [format!("{name} {} ", hello.port).into_bytes(), greeting(&hello.machine)].concat();
            stdio.write(line[..].into()).await;
        }
        Ok(Some(Self {
            relay: Relay::new(now(), hello, boot.times),
            children: Children::new(boot.clone(), file_limit),
            boot,
            daemon,
            loss: None,
            listener,
            parent: None,
            login: callers.front().map(|link| link.id),
            callers,
            to_self,
            from_above,
            successors: Starter::new(file_limit),
        }))
    }

    /// Carries out the relay's actions. Gives the cause once it is to exit.
    fn act(&mut self) -> Option<Option<String>> {
        while let Some(action) = self.relay.poll_action() {
            match action {
                RelayAction::Link(action) => self.children.carry_out(action),
                RelayAction::SendUp(up) => self.parent.iter().for_each(|link| link.send(&up)),
                RelayAction::CloseParent => self.parent = None,
                RelayAction::Deliver(order) => self.daemon.send(0, &order),
                RelayAction::Suspend(is_suspended) => self.daemon.set_suspended(is_suspended),
                RelayAction::Stand(term, snapshot) => self.start_successor(term, snapshot),
                RelayAction::HangUp => self.daemon.hang_up(),
                RelayAction::Kill => self.daemon.evict(0),
                RelayAction::Exit(cause) => return Some(cause),
            }
        }
        None
    }

    fn handle_above(&mut self, id: LinkId, event: LinkEvent<Down>) {
        let (now, caller) = (now(), self.callers.iter().position(|link| link.id == id));
        let is_parent =
            |parent: &Option<Link<Up>>| parent.as_ref().is_some_and(|link| link.id == id);
        let LinkEvent::Read(messages) = event else {
            caller.and_then(|at| self.callers.remove(at));
            if is_parent(&self.parent) || (caller.is_some() && self.login == Some(id)) {
                self.parent = None;
                self.relay.handle_parent_loss(now);
            }
            return;
        };
        if let Some(first) = messages.first()
            && let Some(link) = caller.and_then(|at| self.callers.remove(at))
            && let Down::Adopt(adoption) = *first
        {
            if self.relay.handle_adoption(now, adoption) {
                self.parent = Some(link);
            } else if let Some(refusal) = self.relay.refusal(now, adoption) {
                link.send(&refusal);
                self.callers.push_back(link);
            }
        }
        if is_parent(&self.parent) {
            messages.into_iter().for_each(|down| self.relay.handle_down(now, down));
        }
    }

    fn handle_daemon(&mut self) {
        while let Some((_, event)) = self.daemon.next_event() {
            match event {
                NodeEvent::Report(report) => self.relay.handle_report(report),
                NodeEvent::Lost(cause) => self.loss = Some(cause),
                NodeEvent::Fenced => {
                    let cause =
                        self.loss.take().unwrap_or(LossCause::Daemon("it has been evicted".into()));
                    self.relay.handle_daemon_loss(now(), cause);
                }
                _ => {}
            }
        }
    }

    fn add_caller(&mut self, socket: tokio::net::TcpStream) {
        let accepted = within(HANDSHAKE_TIME, Stream::accept(socket, self.boot.key.clone()));
        let stream = async { accepted.await.unwrap_or(Err(io::ErrorKind::TimedOut.into())) };
        if self.callers.len() == MAX_CALLERS {
            let oldest = self.callers.iter().position(|link| Some(link.id) != self.login);
            oldest.and_then(|at| self.callers.remove(at));
        }
        self.callers.push_back(Link::new(stream, &self.to_self));
    }

    fn start_successor(&self, term: Term, snapshot: Snapshot) {
        let (mut command, mut frame) = (Command::new(self.boot.method.ulfm()), BytesMut::new());
        command.arg(SUCCESSOR_SUBCOMMAND);
        put_frame(&(term, snapshot), &mut frame);
        let started = self.successors.clone().start(command, false);
        tokio::spawn(async move {
            match started.await.and_then(|(_, input, output)| Stream::over_pipes(output, input)) {
                Ok(mut pipes) => pipes.write(frame).await,
                Err(cause) => {
                    _ = writeln!(io::stderr(), "ulfm: cannot start a new launcher: {cause}")
                }
            }
        });
    }

    /// Slurm would kill a leader on this host as soon as the relay had exited.
    async fn finish(mut self) {
        drop((self.listener, self.callers));
        self.daemon.evict(0);
        self.daemon.wait_for_children().await;
        self.children.finish().await;
        drop(self.parent);
        for child in self.successors.finish().await {
            poll_fn(|cx| child.poll_exit(cx)).await;
        }
    }
}

/// The other end must see the stream end when the relay closes it.
fn take_stdio() -> io::Result<Stream> {
    let (input, output) =
        (io::stdin().as_fd().try_clone_to_owned()?, io::stdout().as_fd().try_clone_to_owned()?);
    let null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null).and(rustix::stdio::dup2_stdout(&null))?;
    Stream::over_pipes(input, output)
}
