//! Waiting for a revoke.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use ulfm_core::ErrorKind;
use ulfm_core::backend::{Backend, RevokeScope};
use ulfm_core::id::CommId;
use ulfm_core::message::Tag;

use crate::engines;

#[test]
fn only_a_revoke_ends_the_wait_for_one() {
    let job = Arc::default();
    let engines = engines(&job);
    let cx = &mut Context::from_waker(Waker::noop());
    let mut poll = || engines[1].poll_revoked(CommId::WORLD, cx).map(|error| error.kind());
    engines[1].post_send(CommId::WORLD, 1, Tag::MAX, &[]).unwrap();
    job.announce_death(2);
    assert_eq!(poll(), Poll::Pending);
    engines[0].revoke(CommId::WORLD, RevokeScope::Alone);
    assert_eq!(poll(), Poll::Ready(ErrorKind::Revoked));
}
