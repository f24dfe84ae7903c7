//! What an `MPI_Request` names.

use std::cell::{Cell, RefCell};
use std::ffi::c_int;
use std::rc::Rc;
use std::task::{Context, Poll};

use futures::future::{FutureExt, LocalBoxFuture};

use crate::abi::Status;
use crate::communicator::Communicator;
use crate::entry::call;
use crate::fault::{Class, Result, ensure, fail};
use crate::handlers::ErrhandlerSlot;
use crate::pointer::{Ptr, natural};
use crate::progress::{self, poll_once};
use crate::table::{Handle, object};
use crate::transfer::{Completion, Inbound, Outbound, Receiving, Sending};

/// Where a new request goes.
pub type NewRequest = Ptr<Handle<Request>>;

pub struct Request {
    pub route: Rc<ErrhandlerSlot>,
    /// A persistent request may be started again while it still has its last place in the queue.
    pub is_queued: Cell<bool>,
    state: RefCell<State>,
    /// What each start of a persistent request does.
    persistent: Option<Plan>,
}

object!(Request, 0x180, REQUEST, "request");

#[derive(Clone)]
pub enum Plan {
    Send(Outbound),
    Receive(Inbound),
}

enum State {
    Inactive,
    Sending(Sending),
    Receiving(Receiving),
    /// A collective, an agreement or a shrink.
    Task(LocalBoxFuture<'static, Result<()>>),
    Complete(Completion),
}

/// What a look at a request finds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    Inactive,
    Running,
    /// It is a wildcard receive that an unacknowledged failure disturbs, and it stays posted.
    Disturbed,
    Succeeded,
    Failed,
}

impl Plan {
    fn post(self) -> Result<State> {
        Ok(match self {
            Self::Send(outbound) => match outbound.post()? {
                sending if sending.is_sent() => State::Complete(Ok(()).into()),
                sending => State::Sending(sending),
            },
            Self::Receive(inbound) => State::Receiving(inbound.post()),
        })
    }

    /// Starts it now.
    pub fn start(self, comm: &Communicator, out: NewRequest) -> Result<()> {
        out.check()?;
        let request = Request::new(comm, self.post()?, None);
        progress::watch_transfer(&request);
        out.give(request)
    }

    /// Makes a persistent request of it.
    pub fn keep(self, comm: &Communicator, out: NewRequest) -> Result<()> {
        out.give(Request::new(comm, State::Inactive, Some(self)))
    }
}

/// Makes a request of `task`. Its first poll is now, so that it reads its arguments during the call,
/// and so that collectives start in the order of their calls.
pub fn start_task(
    comm: &Communicator,
    out: NewRequest,
    task: impl Future<Output = Result<()>> + 'static,
) -> Result<()> {
    out.set(Handle::NULL)?;
    let mut task = task.boxed_local();
    let state = match poll_once(|cx| task.poll_unpin(cx)) {
        Poll::Pending => State::Task(task),
        // A failure is raised by completing a request, never by starting it.
        Poll::Ready(Err(fault))
            if ![Class::PROC_FAILED, Class::REVOKED].contains(&fault.class()) =>
        {
            return Err(fault);
        }
        Poll::Ready(result) => State::Complete(result.into()),
    };
    let request = Request::new(comm, state, None);
    progress::watch_task(&request);
    out.give(request)
}

impl Request {
    fn new(comm: &Communicator, state: State, persistent: Option<Plan>) -> Rc<Self> {
        Rc::new(Self {
            route: comm.route.clone(),
            is_queued: Cell::new(false),
            state: RefCell::new(state),
            persistent,
        })
    }

    pub fn is_running(&self) -> bool {
        // It is borrowed while the program's operator runs within it.
        let is_over = |state: &State| matches!(state, State::Inactive | State::Complete(_));
        !self.state.try_borrow().is_ok_and(|state| is_over(&state))
    }

    pub fn is_sending(&self) -> bool {
        self.state.try_borrow().is_ok_and(|state| matches!(*state, State::Sending(_)))
    }

    /// Takes the operation as far as it can go.
    pub fn advance(&self, cx: &mut Context<'_>) -> Progress {
        let Ok(mut state) = self.state.try_borrow_mut() else { return Progress::Running };
        let polled = match &mut *state {
            State::Inactive => return Progress::Inactive,
            State::Complete(done) if done.result.is_ok() => return Progress::Succeeded,
            State::Complete(_) => return Progress::Failed,
            State::Sending(sending) => sending.poll(cx),
            State::Receiving(receiving) => receiving.poll(cx),
            State::Task(task) => task.poll_unpin(cx).map(Completion::from),
        };
        let Poll::Ready(completion) = polled else { return Progress::Running };
        let progress = match &completion.result {
            Ok(()) => Progress::Succeeded,
            Err(fault) if fault.class() == Class::PROC_FAILED_PENDING => {
                return Progress::Disturbed;
            }
            Err(_) => Progress::Failed,
        };
        *state = State::Complete(completion);
        progress
    }

    /// What to tell the program of a request in which [`advance`](Self::advance) found `progress`.
    pub fn outcome(&self, progress: Progress) -> Completion {
        let mut completion = match (progress, &*self.state.borrow()) {
            (Progress::Inactive, _) => Ok(()).into(),
            (Progress::Succeeded | Progress::Failed, State::Complete(done)) => done.clone(),
            (Progress::Disturbed, _) => {
                fail(Class::PROC_FAILED_PENDING, "a failure is unacknowledged").into()
            }
            _ => fail(Class::PENDING, "another request failed first").into(),
        };
        completion.result = completion.result.map_err(|fault| fault.via(&self.route));
        completion
    }

    /// The program has been told that the request at `handle` is complete.
    pub fn retire(&self, handle: Ptr<Handle<Self>>) -> Result<()> {
        self.state.replace(State::Inactive);
        if self.persistent.is_some() { Ok(()) } else { handle.free() }
    }

    /// Gives the operation up, whatever its state.
    pub fn abandon(&self) {
        self.state.replace(State::Inactive);
    }

    fn start(self: &Rc<Self>) -> Result<()> {
        let is_inactive = matches!(*self.state.borrow(), State::Inactive);
        let Some(plan) = self.persistent.as_ref().filter(|_| is_inactive) else {
            return fail(Class::REQUEST, "the request is active, or is not persistent");
        };
        self.state.replace(plan.clone().post()?);
        progress::watch_transfer(self);
        Ok(())
    }

    fn check_not_collective(&self) -> Result<()> {
        let is_task = matches!(*self.state.borrow(), State::Task(_));
        ensure(!is_task, Class::REQUEST, "a collective request can only be completed")
    }

    /// Only a receive whose message has not begun to arrive is cancelled. A send completes as usual.
    fn cancel(&self) -> Result<()> {
        self.check_not_collective()?;
        poll_once(|cx| self.advance(cx));
        if matches!(&*self.state.borrow(), State::Receiving(it) if !it.has_begun()) {
            let mut completion = Completion::from(Ok(()));
            completion.status.cancelled = 1;
            self.state.replace(State::Complete(completion));
        }
        Ok(())
    }
}

/// Runs `work` on a request, with its errors going to the request's communicator.
fn with(handle: Ptr<Handle<Request>>, work: impl FnOnce(&Rc<Request>) -> Result<()>) -> Result<()> {
    let request = handle.get()?.get()?;
    work(&request).map_err(|fault| fault.via(&request.route))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPI_Start(request: Ptr<Handle<Request>>) -> c_int {
    call(|| with(request, Request::start))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPI_Startall(count: c_int, requests: Ptr<Handle<Request>>) -> c_int {
    call(|| {
        let count = natural(count, Class::ARG, "the number of requests")?;
        (0..count).try_for_each(|at| with(requests.at(at), Request::start))
    })
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPI_Cancel(request: Ptr<Handle<Request>>) -> c_int {
    call(|| with(request, |request| request.cancel()))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPI_Request_free(handle: Ptr<Handle<Request>>) -> c_int {
    call(|| with(handle, |request| request.check_not_collective().and_then(|()| handle.free())))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPI_Test_cancelled(status: Ptr<Status>, flag: Ptr<c_int>) -> c_int {
    call(|| flag.set(status.get()?.cancelled))
}
