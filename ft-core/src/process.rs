//! What all the communicators of one process share.

use std::any::Any;
use std::future::poll_fn;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};
use ulfm_agree::RangeSet;

use crate::backend::{Backend, CommInfo};
use crate::comm::Comm;
use crate::environment::Environment;
use crate::id::HostId;
use crate::point::{Operation, Point};
use crate::pool::ParkedPool;

/// A process's backend and environment.
pub struct Process {
    pub(crate) backend: Arc<dyn Backend>,
    environment: Arc<dyn Environment>,
    watches_points: bool,
    join_info: Option<Vec<u8>>,
    is_replacement: AtomicBool,
    repair_history: Mutex<RepairHistory>,
    pool: Mutex<Option<ParkedPool>>,
    /// What the layers above keep for this process: at most one value of each type.
    extensions: Mutex<Vec<Arc<dyn Any + Send + Sync>>>,
}

/// What the planner remembers. Every survivor of a repair adds the same to it, and replacements
/// inherit it, so it outlives any one process.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RepairHistory {
    /// How many repairs have replaced ranks.
    pub repairs: u64,
    /// The hosts that have lost a rank.
    pub suspects: RangeSet,
    /// The hosts that have been given a replacement, and so are not spares.
    pub used: RangeSet,
}

impl RepairHistory {
    /// Ranks were lost on these hosts.
    pub fn note_losses(&mut self, hosts: impl IntoIterator<Item = HostId>) {
        self.suspects.union_with(&hosts.into_iter().map(|host| host as u64).collect());
    }

    /// A repair has put its replacements on these hosts.
    pub fn note_repair(&mut self, hosts: impl IntoIterator<Item = HostId>) {
        self.repairs += 1;
        self.used.union_with(&hosts.into_iter().map(|host| host as u64).collect());
    }
}

/// The communicators that a process starts with.
#[derive(Clone, Debug)]
pub struct Start {
    /// The processes that were started together.
    pub world: CommInfo,
    /// The intercommunicator to those that spawned them.
    pub parent: Option<CommInfo>,
    /// What a repair tells its replacements.
    pub join_info: Option<Vec<u8>>,
}

impl Process {
    /// The process's world communicator, which owns its parent intercommunicator.
    pub fn start(
        backend: Arc<dyn Backend>,
        environment: Arc<dyn Environment>,
        start: Start,
    ) -> Comm {
        let watches_points = environment.watches_points();
        let process = Arc::new(Self {
            backend,
            environment,
            watches_points,
            is_replacement: start.join_info.is_some().into(),
            join_info: start.join_info,
            repair_history: Mutex::default(),
            pool: Mutex::default(),
            extensions: Mutex::default(),
        });
        process.reached(Point::Operation(Operation::Init));
        let parent = start.parent.map(|info| Comm::new(process.clone(), info, None));
        Comm::new(process, start.world, parent)
    }

    /// The backend.
    pub fn backend(&self) -> &dyn Backend {
        &*self.backend
    }

    /// The environment.
    pub fn environment(&self) -> &dyn Environment {
        &*self.environment
    }

    /// What the repair that started this process told it, if one did.
    pub fn join_info(&self) -> Option<&[u8]> {
        self.join_info.as_deref()
    }

    /// Whether it has taken over a rank on which the program had begun.
    pub fn is_replacement(&self) -> bool {
        self.is_replacement.load(Relaxed)
    }

    /// Settles that, before the program begins.
    pub fn set_replacement(&self, is_replacement: bool) {
        self.is_replacement.store(is_replacement, Relaxed);
    }

    /// This process's value of type `T`. It starts as the default.
    pub fn extension<T: Any + Default + Send + Sync>(&self) -> Arc<T> {
        let mut extensions = self.extensions.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(found) = extensions.iter().find_map(|it| it.clone().downcast().ok()) {
            return found;
        }
        let new = Arc::<T>::default();
        extensions.push(new.clone());
        new
    }

    /// Replaces this process's value of type `T`.
    pub fn set_extension<T: Any + Send + Sync>(&self, value: T) {
        let mut extensions = self.extensions.lock().unwrap_or_else(PoisonError::into_inner);
        extensions.retain(|it| !it.is::<T>());
        extensions.push(Arc::new(value));
    }

    pub(crate) fn pool(&self) -> MutexGuard<'_, Option<ParkedPool>> {
        self.pool.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The repairs that this process, or one that it descends from, has taken part in.
    pub fn repair_history(&self) -> MutexGuard<'_, RepairHistory> {
        self.repair_history.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives an injected fault its chance.
    #[inline]
    pub fn reached(&self, point: Point) {
        if self.watches_points {
            self.environment.reached(point);
        }
    }

    /// Frees every communicator and waits until no other process needs this one.
    pub async fn finalize(&self) {
        self.reached(Point::Operation(Operation::Finalize));
        self.release_spares();
        poll_fn(|cx| self.backend.poll_finalize(cx)).await;
    }
}
