//! How two daemons prove to each other that they hold the job's key.
//!
//! 1. The caller sends its [`Call`], a nonce, and a tag over both. The tag proves little, as it
//!    could be a replay, but it sets the job's own connections apart from strangers' at once.
//! 2. The answerer sends a nonce of its own, and a tag over all so far.
//! 3. The caller sends a tag over the same.
//!
//! Each tag is an HMAC-SHA-256 that starts with its step, so none can stand in for another. Every
//! message has a fixed length, so nothing past the handshake is read.

use std::io;

use bytes::{Buf, BufMut};
use hmac::{Hmac, KeyInit, Mac};
use rand::TryRngCore;
use rand::rngs::OsRng;
use sha2::Sha256;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use ulfm_control::protocol::Key;
use ulfm_core::id::{HostId, ProcId};

const TAG_BYTES: usize = 32;
const NONCE_BYTES: usize = 16;
const CALL_BYTES: usize = 4 * size_of::<u64>() + NONCE_BYTES;

/// Stands for the ranks of a call that has none.
const NOBODY: u64 = u64::MAX;

#[derive(Clone, Copy)]
enum Step {
    Call,
    Answer,
    Confirm,
}

pub fn random_key() -> io::Result<Key> {
    random().map(Key)
}

impl Step {
    fn mac(self, key: &Key, transcript: &[u8]) -> Hmac<Sha256> {
        let mac = Hmac::<Sha256>::new_from_slice(&key.0).expect("HMAC takes any key");
        mac.chain_update([self as u8]).chain_update(transcript)
    }

    fn tag(self, key: &Key, transcript: &[u8]) -> [u8; TAG_BYTES] {
        self.mac(key, transcript).finalize().into_bytes().into()
    }

    fn verify(self, key: &Key, transcript: &[u8], tag: &[u8]) -> io::Result<()> {
        let verified = self.mac(key, transcript).verify_slice(tag);
        verified.map_err(|_| io::Error::other("the other end does not have the job's key"))
    }
}

fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    OsRng.try_fill_bytes(&mut bytes).map_err(io::Error::other)?;
    Ok(bytes)
}

/// Who calls whom.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    pub from: HostId,
    pub to: HostId,
    /// The rank that dialled, and the one that it wants. `None` for a probe.
    pub ranks: Option<(ProcId, ProcId)>,
}

impl Call {
    /// The caller's side.
    pub async fn make(
        self,
        key: &Key,
        stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    ) -> io::Result<()> {
        let (caller, callee) = self.ranks.map_or((NOBODY, NOBODY), |(from, to)| (from.0, to.0));
        let mut transcript = Vec::new();
        for word in [self.from as u64, self.to as u64, caller, callee] {
            transcript.put_u64(word);
        }
        transcript.extend(random::<NONCE_BYTES>()?);
        stream.write_all(&[&transcript[..], &Step::Call.tag(key, &transcript)].concat()).await?;

        let mut answer = [0; NONCE_BYTES + TAG_BYTES];
        stream.read_exact(&mut answer).await?;
        let (nonce, tag) = answer.split_at(NONCE_BYTES);
        transcript.extend(nonce);
        Step::Answer.verify(key, &transcript, tag)?;
        stream.write_all(&Step::Confirm.tag(key, &transcript)).await
    }
}

/// A call that a holder of the key once made to this host.
pub struct PendingHandshake {
    call: Call,
    transcript: Vec<u8>,
}

impl PendingHandshake {
    /// The first half of the answerer's side. It writes nothing, so a stranger learns nothing.
    pub async fn hear(
        key: &Key,
        me: HostId,
        stream: &mut (impl AsyncRead + Unpin),
    ) -> io::Result<Self> {
        let mut message = [0; CALL_BYTES + TAG_BYTES];
        stream.read_exact(&mut message).await?;
        let (transcript, tag) = message.split_at(CALL_BYTES);
        Step::Call.verify(key, transcript, tag)?;
        let mut words = transcript;
        let [from, to, caller, callee] = std::array::from_fn(|_| words.get_u64());
        if to != me as u64 {
            return Err(io::Error::other("the call is for another host"));
        }
        let ranks = (caller != NOBODY).then_some((ProcId(caller), ProcId(callee)));
        Ok(Self {
            call: Call { from: from as HostId, to: me, ranks },
            transcript: transcript.into(),
        })
    }

    /// The second half.
    pub async fn answer(
        mut self,
        key: &Key,
        stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    ) -> io::Result<Call> {
        let nonce = random::<NONCE_BYTES>()?;
        self.transcript.extend(nonce);
        stream.write_all(&[&nonce[..], &Step::Answer.tag(key, &self.transcript)].concat()).await?;
        let mut tag = [0; TAG_BYTES];
        stream.read_exact(&mut tag).await?;
        Step::Confirm.verify(key, &self.transcript, &tag).map(|()| self.call)
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tokio::io::{duplex, join};

    use super::*;

    const CALL: Call = Call { from: 1, to: 2, ranks: Some((ProcId(7), ProcId(9))) };

    /// What host `me` makes of the bytes of `input`, and what it says.
    fn answer(key: &Key, me: HostId, input: &[u8]) -> (io::Result<Call>, Vec<u8>) {
        let mut stream = join(input, Vec::new());
        let answered = async {
            PendingHandshake::hear(key, me, &mut stream).await?.answer(key, &mut stream).await
        };
        (answered.now_or_never().unwrap(), stream.into_inner().1)
    }

    /// The first message of a call, and what its maker thinks of `answer`.
    fn call(key: &Key, answer: &[u8]) -> (Vec<u8>, io::Result<()>) {
        let mut stream = join(answer, Vec::new());
        let made = CALL.make(key, &mut stream).now_or_never().unwrap();
        (stream.into_inner().1, made)
    }

    #[tokio::test]
    async fn holders_of_the_key_connect_and_read_nothing_more() {
        for call in [CALL, Call { ranks: None, ..CALL }] {
            let (key, (mut near, mut far)) = (random_key().unwrap(), duplex(1024));
            let calling = async {
                call.make(&key, &mut near).await?;
                near.write_u8(42).await
            };
            let answering = async {
                PendingHandshake::hear(&key, 2, &mut far).await?.answer(&key, &mut far).await
            };
            assert_eq!(tokio::try_join!(calling, answering).unwrap().1, call);
            assert_eq!(far.read_u8().await.unwrap(), 42);
        }
    }

    #[test]
    fn another_key_another_host_or_a_changed_call_gets_no_answer() {
        let key = random_key().unwrap();
        let first = call(&key, &[]).0;
        assert!(!answer(&key, 2, &first).1.is_empty());
        assert!(answer(&random_key().unwrap(), 2, &first).1.is_empty());
        assert!(answer(&key, 3, &first).1.is_empty());
        for at in 0..first.len() {
            let mut changed = first.clone();
            changed[at] ^= 1;
            assert!(answer(&key, 2, &changed).1.is_empty());
        }
    }

    #[test]
    fn a_replayed_message_proves_nothing() {
        let key = random_key().unwrap();
        let first = call(&key, &[]).0;
        let second = answer(&key, 2, &first).1;
        assert!(call(&key, &second).1.is_err());
        let transcript = [&first[..CALL_BYTES], &second[..NONCE_BYTES]].concat();
        let third = Step::Confirm.tag(&key, &transcript);
        assert!(answer(&key, 2, &[&first[..], &third].concat()).0.is_err());
    }
}
