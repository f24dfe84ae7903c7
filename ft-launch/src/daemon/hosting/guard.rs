//! Catching a program whose MPI the job does not serve.
//!
//! Such a program would run as a job of one on every rank, and exit with 0. So where the launcher
//! cannot tell the MPI, as behind a script, ranks are also given the variables of the other servers.
//! Those lead here, and a rank that follows them ends the job.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::task::{Context, Poll};

use bytes::BytesMut;
use rustix::io::FdFlags;
use ulfm_control::mode::{GUARD_NAMESPACE, Mpi};
use ulfm_pmi::message::Variables;
use ulfm_pmi::{open_mpi, pmi1};

use crate::wire::Source;

/// How many connections are listened to at a time, and for how many bytes. Anyone on the machine can
/// connect, so the oldest makes way.
const MAX_CALLERS: usize = 8;
const MAX_GREETING_BYTES: usize = 4096;

#[derive(Default)]
pub struct Guard {
    variables: Variables,
    has_fired: bool,
    /// The daemon's end, and the end that every rank inherits.
    pmi: Option<(Source, UnixStream)>,
    pmix: Option<tokio::net::TcpListener>,
    /// The name that a rank gives when it connects, and that no other user can know.
    namespace: String,
    callers: Vec<(Source, BytesMut)>,
}

impl Guard {
    /// Guards against the MPIs other than `served`.
    pub fn new(served: &Mpi) -> io::Result<Self> {
        let mut guard = Self::default();
        if *served != Mpi::Pmi {
            let (ours, theirs) = UnixStream::pair()?;
            rustix::io::fcntl_setfd(&theirs, FdFlags::empty())?;
            guard.variables.push((pmi1::ENV_SOCKET.into(), theirs.as_raw_fd().to_string().into()));
            guard.pmi = Some((Source::new(ours)?, theirs));
        }
        // A job that needs no network must start where loopback is down.
        if !matches!(served, Mpi::Pmix { .. })
            && let Ok(listener) = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
        {
            guard.namespace = format!("{GUARD_NAMESPACE}{:016x}", crate::handshake::random_tag()?);
            guard.variables.extend(open_mpi::leading_to(&guard.namespace, listener.local_addr()?));
            listener.set_nonblocking(true)?;
            guard.pmix = Some(tokio::net::TcpListener::from_std(listener)?);
        }
        Ok(guard)
    }

    /// The variables of a rank. Wrapper scripts read PMIx's, so that is the true one.
    pub fn variables(&self, rank: usize) -> Variables {
        let own = self.pmix.as_ref().map(|_| ("PMIX_RANK".into(), rank.to_string().into()));
        self.variables.iter().cloned().chain(own).collect()
    }

    /// Ready once, with advice for the user, when a rank has come.
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<String> {
        let advice = |mpi, word| {
            format!(
                "the program uses {mpi}, and would run as a job of one on each rank: add `--mpi {word}`"
            )
        };
        // The sockets stay open, so that the ranks wait until they are killed.
        if self.has_fired {
            Poll::Pending
        } else if self.pmi.as_ref().is_some_and(|(ours, _)| ours.poll_readable(cx).is_ready()) {
            self.has_fired = true;
            Poll::Ready(advice("MPICH or a relative of it", "pmi"))
        } else if self.has_pmix_caller(cx) {
            self.has_fired = true;
            Poll::Ready(advice("Open MPI, or PMIx", "pmix"))
        } else {
            Poll::Pending
        }
    }

    fn has_pmix_caller(&mut self, cx: &mut Context<'_>) -> bool {
        while let Some(Poll::Ready(Ok((stream, _)))) =
            self.pmix.as_ref().map(|it| it.poll_accept(cx))
        {
            let Ok(source) = stream.into_std().and_then(Source::new) else { continue };
            self.callers.insert(0, (source, BytesMut::new()));
            self.callers.truncate(MAX_CALLERS);
        }
        let mut has_come = false;
        self.callers.retain_mut(|(source, greeting)| {
            loop {
                let polled = source.poll_read(cx, greeting);
                has_come |= memchr::memmem::find(greeting, self.namespace.as_bytes()).is_some();
                if polled != Poll::Ready(true) || greeting.len() > MAX_GREETING_BYTES {
                    return polled.is_pending();
                }
            }
        });
        has_come
    }
}
