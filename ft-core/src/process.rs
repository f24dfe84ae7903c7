//! What all the communicators of one process share.

use std::future::poll_fn;
use std::sync::Arc;

use crate::backend::{Backend, Shape};
use crate::comm::Comm;
use crate::environment::Environment;
use crate::point::{Operation, Point};

/// A process's backend and environment.
pub struct Process {
    pub(crate) backend: Arc<dyn Backend>,
    environment: Arc<dyn Environment>,
    watches_points: bool,
    ticket: Option<Vec<u8>>,
}

/// The communicators that a process starts with.
#[derive(Clone, Debug)]
pub struct Start {
    /// The processes that were started together.
    pub world: Shape,
    /// The intercommunicator to those that spawned them.
    pub parent: Option<Shape>,
    /// What a repair tells its replacements.
    pub ticket: Option<Vec<u8>>,
}

impl Process {
    /// The process's world communicator, which owns its parent intercommunicator.
    pub fn start(
        backend: Arc<dyn Backend>,
        environment: Arc<dyn Environment>,
        start: Start,
    ) -> Comm {
        let watches_points = environment.watches_points();
        let process = Arc::new(Self { backend, environment, watches_points, ticket: start.ticket });
        process.reached(Point::Operation(Operation::Init));
        let parent = start.parent.map(|shape| Comm::new(process.clone(), shape, None));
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
    pub fn ticket(&self) -> Option<&[u8]> {
        self.ticket.as_deref()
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
        poll_fn(|cx| self.backend.poll_finalize(cx)).await;
    }
}
