//! A large message, parts of which go straight to the buffer of a receive that then loses interest.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use ulfm_core::ErrorKind;
use ulfm_core::backend::{Backend, Request};
use ulfm_core::engine::Engine;
use ulfm_core::id::CommId;

use crate::{Engines, Job, engines};

const LEN: usize = 5_000_003;
/// Far more than the message needs.
const TURNS: usize = 20;

/// Rank 0 sends to rank 1.
struct Transfer {
    job: Arc<Job>,
    engines: Engines,
    data: Vec<u8>,
    send: Option<Request>,
    receive: Request,
    buffer: Vec<u8>,
}

impl Transfer {
    /// Gets as far as the first `moved` bytes having gone straight to the buffer.
    fn begun(moved: usize) -> Self {
        let job = Arc::new(Job { direct_budget: moved.into(), ..Job::default() });
        let (engines, data) = (engines(&job), Vec::from_iter((0..LEN).map(|at| (at % 251) as u8)));
        let send = engines[0].post_send(CommId::WORLD, 1, 0, &data).unwrap();
        let receive = engines[1].post_recv(CommId::WORLD, 0.into(), 0.into());
        let mut transfer = Self { job, engines, data, send, receive, buffer: vec![0; LEN] };
        assert!(transfer.poll_receive().is_pending() && !transfer.is_sent());
        assert!(transfer.poll_receive().is_pending());
        assert_eq!(*transfer.job.direct_budget.lock().unwrap(), 0);
        transfer
    }

    fn poll_receive(&mut self) -> Poll<Result<(), ErrorKind>> {
        let cx = &mut Context::from_waker(Waker::noop());
        let poll = self.engines[1].poll_recv(self.receive, &mut &mut self.buffer[..], cx);
        poll.map(|result| result.map(drop).map_err(|error| error.kind()))
    }

    fn is_sent(&mut self) -> bool {
        let cx = &mut Context::from_waker(Waker::noop());
        self.send
            .take_if(|send| self.engines[0].poll_send(*send, cx).map(Result::unwrap).is_ready());
        self.send.is_none()
    }

    /// The frames flow, and the receive is not polled.
    fn run_unpolled(&mut self, is_receiver_idle: bool) {
        for _ in 0..TURNS {
            self.is_sent();
            self.engines[1].with(Engine::progress);
            if is_receiver_idle {
                self.engines[1].with(Engine::about_to_wait);
            }
        }
    }

    fn replace_receive(&mut self) {
        self.engines[1].abandon_recv(self.receive);
        self.receive = self.engines[1].post_recv(CommId::WORLD, 0.into(), 0.into());
        self.buffer.fill(0);
    }

    fn assert_arrives(mut self) {
        let outcome =
            (0..TURNS).map(|_| (self.is_sent(), self.poll_receive()).1).find(Poll::is_ready);
        assert_eq!(outcome, Some(Poll::Ready(Ok(()))));
        assert!(self.buffer == self.data && self.is_sent());
    }
}

#[test]
fn it_arrives_whole_whichever_parts_go_straight() {
    for (first, later) in [(1, 0), (1 << 20, 0), (70_000, 1_500_000), (1 << 20, usize::MAX)] {
        let transfer = Transfer::begun(first);
        *transfer.job.direct_budget.lock().unwrap() = later;
        transfer.assert_arrives();
    }
}

#[test]
fn a_cancelled_receive_leaves_it_whole_for_the_next() {
    for has_all_come in [false, true] {
        let mut transfer = Transfer::begun(70_000);
        if has_all_come {
            transfer.run_unpolled(false);
        }
        transfer.replace_receive();
        transfer.assert_arrives();
    }
}

#[test]
fn a_receive_that_is_no_longer_polled_does_not_hold_up_its_sender() {
    for is_cancelled in [false, true] {
        let mut transfer = Transfer::begun(70_000);
        transfer.run_unpolled(true);
        assert!(transfer.is_sent());
        if is_cancelled {
            transfer.replace_receive();
        }
        transfer.assert_arrives();
    }
}

#[test]
fn it_comes_again_only_once() {
    let mut transfer = Transfer::begun(70_000);
    transfer.run_unpolled(false);
    transfer.engines[1].with(Engine::about_to_wait);
    *transfer.job.direct_budget.lock().unwrap() = LEN;
    let job = transfer.job.clone();
    transfer.assert_arrives();
    assert_eq!(*job.direct_budget.lock().unwrap(), LEN);
}

#[test]
fn its_senders_death_raises() {
    let mut transfer = Transfer::begun(70_000);
    transfer.job.announce_death(0);
    assert_eq!(transfer.poll_receive(), Poll::Ready(Err(ErrorKind::ProcFailed)));
}
