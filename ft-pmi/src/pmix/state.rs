//! What the server's main thread and libpmix's progress thread share.

use std::collections::HashMap;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use ulfm_control::pmi::{Call, Calls, Reply, Request};
use ulfm_core::id::ProcId;
use ulfm_core::{RangeSet, codec};

use super::abi::{self, Proc, Status, text_of};
use super::library::Pmix;
use super::toolkit::Mailboxes;
use crate::message::FromServer;
use crate::worlds::{Worlds, id_of};

/// Passes the launcher's reply to libpmix. It must run on the progress thread.
pub type Answer = Box<dyn FnOnce(Reply) + Send>;

pub struct State {
    daemon: UnixStream,
    pub worlds: Worlds,
    /// The processes whose deaths have been announced.
    pub dead: RangeSet,
    /// The requests that the launcher has yet to answer. Each blocks a rank.
    pub answers: HashMap<Call, Answer>,
    numbers: Calls,
    pub mailboxes: Mailboxes,
    /// `None` until it has been loaded, which is before any upcall.
    pub pmix: Option<Pmix>,
}

static STATE: OnceLock<Mutex<State>> = OnceLock::new();

/// Calls are numbered from `first_call`.
pub fn install(daemon: UnixStream, worlds: Worlds, first_call: Call) {
    STATE.get_or_init(|| {
        let (answers, mailboxes, pmix) = Default::default();
        Mutex::new(State {
            daemon,
            worlds,
            dead: RangeSet::new(),
            answers,
            numbers: Calls::above(first_call),
            mailboxes,
            pmix,
        })
    });
}

/// Never wait for libpmix while holding this, since its callbacks take it.
pub fn lock() -> MutexGuard<'static, State> {
    STATE
        .get()
        .expect("it is installed before libpmix starts")
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
}

impl State {
    /// The message is in the daemon's socket when this returns. So the daemon finds what a rank has
    /// said before the rank can exit, as it would in the rank's own socket.
    pub fn send(&mut self, message: &FromServer) {
        tracing::trace!(?message);
        let bytes = codec::encode(message).expect("the messages serialize");
        let frame = [&(bytes.len() as u32).to_be_bytes()[..], &bytes].concat();
        if self.daemon.write_all(&frame).is_err() {
            super::exit();
        }
    }

    /// Asks the launcher, and gives the status that tells libpmix to await a callback.
    pub fn request(
        &mut self,
        request: Request,
        answer: impl FnOnce(Reply) + Send + 'static,
    ) -> Status {
        let call = self.numbers.number(&request);
        self.answers.insert(call, Box::new(answer));
        self.send(&FromServer::Request(call, request));
        abi::SUCCESS
    }

    /// Runs `answer` on the progress thread, once any upcall that is under way has returned.
    pub fn answer_soon(&self, answer: Answer, reply: Reply) {
        self.pmix.expect("libpmix has asked").on_progress_thread(move || answer(reply));
    }

    pub fn identify(&self, process: &Proc) -> Result<ProcId, Status> {
        let world = self.worlds.named(text_of(&process.namespace)).ok_or(abi::ERR_NOT_FOUND)?;
        let rank = process.rank as usize;
        (rank < world.hosts.len()).then(|| id_of(world, rank)).ok_or(abi::ERR_NOT_FOUND)
    }

    /// The identities of `processes`, each of which may stand for a whole world.
    pub fn identify_all(&self, processes: &[Proc]) -> Result<RangeSet, Status> {
        let mut ids = RangeSet::new();
        for process in processes {
            if process.rank < abi::RANK_VALID {
                ids.insert(self.identify(process)?.0);
            } else {
                let world =
                    self.worlds.named(text_of(&process.namespace)).ok_or(abi::ERR_NOT_FOUND)?;
                ids.insert_range(world.ids.clone());
            }
        }
        Ok(ids)
    }

    /// What PMIx calls a process.
    pub fn name(&self, id: ProcId) -> Option<(String, u32)> {
        let (world, rank) = self.worlds.locate(id)?;
        Some((self.worlds.site.name_of(world.number), rank as u32))
    }
}
