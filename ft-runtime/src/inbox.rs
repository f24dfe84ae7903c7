//! Cutting what comes from a socket into frames.

use std::os::fd::BorrowedFd;

use rustix::buffer::spare_capacity;
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};

/// The longest frame. Users' bytes travel in much shorter ones; a split's table is the longest.
const MAX_FRAME_BYTES: usize = 64 << 20;
/// The bytes that give a frame's length.
pub(crate) const PREFIX: usize = size_of::<u32>();
/// The least room that a read is given. A longer frame is read into a buffer of its own.
const READ_BYTES: usize = 16 << 10;

#[derive(Default)]
pub(crate) struct Inbox {
    /// What has been read, of which `bytes[taken..]` is not yet handed on.
    bytes: Vec<u8>,
    taken: usize,
    /// A long frame that is under way, and how much of it has come. It is handed on uncopied.
    long: Option<(Vec<u8>, usize)>,
}

impl Inbox {
    /// Reads once. Call [`take_frame`](Self::take_frame) until it finds none before the next read.
    pub fn fill(&mut self, socket: BorrowedFd<'_>) -> Result<usize, Errno> {
        if let Some((frame, filled)) = &mut self.long {
            let (read, _) = recv(socket, &mut frame[*filled..], RecvFlags::DONTWAIT)?;
            *filled += read;
            return Ok(read);
        }
        self.bytes.drain(..std::mem::take(&mut self.taken));
        self.bytes.reserve(READ_BYTES);
        recv(socket, spare_capacity(&mut self.bytes), RecvFlags::DONTWAIT).map(|(read, _)| read)
    }

    /// Whether anything was read beyond the last frame taken.
    pub fn has_more(&self) -> bool {
        self.taken < self.bytes.len()
    }

    /// If the next frame starts with `header`, moves what has come of its payload to `into`. Gives
    /// how many bytes that was, and whether it was all. `None` if it is no use to wait for more.
    pub fn recv_direct(
        &mut self,
        socket: BorrowedFd<'_>,
        header: &[u8],
        into: &mut [u8],
        spare: &mut Vec<u8>,
    ) -> Option<(usize, bool)> {
        let some_or_none_yet = |read| match read {
            Ok(0) => None,
            Err(Errno::AGAIN) => Some(0),
            read => read.ok(),
        };
        if self.long.is_none() && !self.has_more() && some_or_none_yet(self.fill(socket))? == 0 {
            return Some((0, false));
        }
        let (len, begun) = match &self.long {
            Some((long, filled)) => (long.len(), &long[..*filled]),
            None => self.next_frame().map(|(len, rest)| (len, &rest[..len.min(rest.len())]))?,
        };
        let payload = begun.strip_prefix(header)?;
        let into = into.get_mut(..len - header.len()).filter(|into| !into.is_empty())?;
        let (payload_len, mut moved) = (into.len(), payload.len());
        into[..moved].copy_from_slice(payload);
        if moved == 0 {
            let read = recv(socket, into, RecvFlags::DONTWAIT);
            moved = some_or_none_yet(read.map(|(read, _)| read))?;
        }

        let held = PREFIX + begun.len();
        match self.long.take() {
            Some((long, _)) => *spare = long,
            None => self.taken += held,
        }
        if moved < payload_len {
            // Nothing later has been read, so the rest can pass for a frame that has just begun.
            self.bytes.drain(..std::mem::take(&mut self.taken));
            self.bytes.extend(((len - moved) as u32).to_le_bytes());
            self.bytes.extend_from_slice(header);
        }
        Some((moved, moved == payload_len))
    }

    /// The length of the next frame, and all that has been read from its start.
    fn next_frame(&self) -> Option<(usize, &[u8])> {
        let (prefix, rest) = self.bytes[self.taken..].split_first_chunk::<PREFIX>()?;
        Some((u32::from_le_bytes(*prefix) as usize, rest))
    }

    /// Puts the next frame in `frame`, if it is whole. A long one takes the buffer in `spare`, and
    /// in the end leaves another there. The error is a length that is over the limit.
    pub fn take_frame(&mut self, frame: &mut Vec<u8>, spare: &mut Vec<u8>) -> Result<bool, usize> {
        if let Some((long, _)) = self.long.take_if(|(long, filled)| *filled == long.len()) {
            *spare = std::mem::replace(frame, long);
            return Ok(true);
        }
        let Some((len, rest)) = self.next_frame() else { return Ok(false) };
        if let Some(whole) = rest.get(..len) {
            whole.clone_into(frame);
            self.taken += PREFIX + len;
            return Ok(true);
        } else if len > MAX_FRAME_BYTES {
            return Err(len);
        } else if len > READ_BYTES {
            let mut long = std::mem::take(spare);
            long.resize(len, 0);
            long[..rest.len()].copy_from_slice(rest);
            (self.long, self.taken) = (Some((long, rest.len())), self.bytes.len());
        }
        Ok(false)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::fd::AsFd;
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    fn frames_come_out_whole_wherever_the_stream_is_cut() {
        let lens = [0, 3, READ_BYTES, 70_000, READ_BYTES + 1, 1, 40_000, 0];
        let frames = lens.map(|len| (0..len).map(|at| (at * 7 + len) as u8).collect::<Vec<_>>());
        let with_prefix =
            |frame: &Vec<u8>| [&(frame.len() as u32).to_le_bytes()[..], frame].concat();
        let stream: Vec<u8> = frames.iter().flat_map(with_prefix).collect();
        for cut in [3, 1000, READ_BYTES, 50_000] {
            let (mut writer, reader) = UnixStream::pair().unwrap();
            let (mut inbox, mut frame, mut spare, mut got) =
                (Inbox::default(), vec![], vec![], vec![]);
            for piece in stream.chunks(cut) {
                writer.write_all(piece).unwrap();
                while inbox.fill(reader.as_fd()).is_ok() {
                    while inbox.take_frame(&mut frame, &mut spare).unwrap() {
                        got.push(frame.clone());
                    }
                }
            }
            assert!(got == frames, "cut every {cut} bytes");
        }
    }

    #[test]
    fn a_payload_arrives_whole_whichever_parts_of_it_are_read_directly() {
        let payload: Vec<u8> = (0..150_000u32).map(|at| (at % 251) as u8).collect();
        let frame = |header: &[u8], part: &[u8]| {
            [&((header.len() + part.len()) as u32).to_le_bytes()[..], header, part].concat()
        };
        let parts = [0..70_000, 70_000..70_009, 70_009..150_000].map(|part| &payload[part]);
        let stream = parts.map(|part| [frame(b"mine", part), frame(b"other", b"")].concat());
        for (cut, pattern) in [7, 1000, 50_000].into_iter().flat_map(|cut| {
            [0x5555_5555u32, 0x0000_ffff, 0x9e37_79b9, !1].map(|pattern| (cut, pattern))
        }) {
            let (mut writer, reader) = UnixStream::pair().unwrap();
            let (mut inbox, mut frame, mut spare) = (Inbox::default(), vec![], vec![]);
            let (mut got, mut len, mut moved, mut others) = (vec![0; payload.len()], 0, 0, 0);
            let stream = stream.concat();
            for (turn, piece) in stream.chunks(cut).chain([&[][..]; 64]).enumerate() {
                writer.write_all(piece).unwrap();
                if pattern >> (turn % 32) & 1 == 1 {
                    let into = &mut got[len..];
                    let (more, _) = inbox
                        .recv_direct(reader.as_fd(), b"mine", into, &mut spare)
                        .unwrap_or_default();
                    (len, moved) = (len + more, moved + more);
                    continue;
                }
                loop {
                    while inbox.take_frame(&mut frame, &mut spare).unwrap() {
                        others += usize::from(frame == b"other");
                        let part = frame.strip_prefix(b"mine").unwrap_or_default();
                        got[len..][..part.len()].copy_from_slice(part);
                        len += part.len();
                    }
                    if inbox.fill(reader.as_fd()).is_err() {
                        break;
                    }
                }
            }
            assert!(got == payload && others == 3 && moved > 0, "{cut} bytes, {pattern:x}");
        }
    }

    #[test]
    fn a_length_over_the_limit_is_refused() {
        let mut inbox = Inbox { bytes: vec![0xFF; PREFIX], ..Inbox::default() };
        assert_eq!(inbox.take_frame(&mut vec![], &mut vec![]), Err(u32::MAX as usize));
    }
}
