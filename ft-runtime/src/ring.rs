//! A ring buffer in shared memory, with one writer and one reader.
//!
//! The buffer is an array of cache lines. A frame travels as one or more fragments. A fragment
//! starts on a line with a header word, which the writer stores last and with release order, so a
//! writer that is killed half-way exposes nothing. The reader polls that word, so a small frame
//! costs the reader one cache miss.
//!
//! A header holds the fragment's length, a bit for the last fragment of a frame, and the number of
//! the lap, so that the reader does not take the previous lap's header for a new one. The reader
//! zeroes the first word of each of a fragment's further lines, so that it never takes old payload
//! for a header.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use memmap2::MmapRaw;

use crate::segment::Segment;

const LINE: usize = 64;
const WORD: usize = size_of::<u64>();
const RING_BYTES: usize = 32 << 10;
/// The bytes before the buffer: the reader's position, and whether the writer waits for room.
const PREAMBLE: usize = 2 * LINE;
const LINES: usize = (RING_BYTES - PREAMBLE) / LINE;
/// Long frames are cut so that the reader can start while the writer goes on.
const MAX_FRAGMENT_LINES: usize = 64;
/// The reader publishes its position only after this many lines, since that costs a fence. The
/// writer waits only when the ring looks full, so the reader is then sure to publish again.
const REPORT_LINES: u64 = LINES as u64 / 4;

const LAST_FRAGMENT: u64 = 1 << 16;
const LAP_SHIFT: u32 = 17;

/// One end's mapping of a ring, and its position.
struct End {
    memory: MmapRaw,
    /// The next line, below `LINES`.
    line: usize,
    /// From 1, so that no header is zero.
    lap: u64,
}

impl End {
    fn map(segment: &Segment, writer: u32, reader: u32) -> io::Result<Self> {
        Ok(Self { memory: segment.map_ring(writer, reader, RING_BYTES)?, line: 0, lap: 1 })
    }

    #[inline]
    fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(WORD) && offset < RING_BYTES);
        // SAFETY: the word is aligned and inside the mapping, which lives as long as `self`. The
        // other end uses it only atomically, or as payload while this end leaves the line alone.
        unsafe { AtomicU64::from_ptr(self.memory.as_mut_ptr().add(offset).cast()) }
    }

    fn lines_read(&self) -> &AtomicU64 {
        self.word(0)
    }

    fn writer_waits(&self) -> &AtomicU64 {
        self.word(LINE)
    }

    #[inline]
    fn first_word(&self, line: usize) -> &AtomicU64 {
        self.word(PREAMBLE + line * LINE)
    }

    /// Where the `len` bytes of a fragment at this end's position are.
    #[inline]
    fn payload(&self, len: usize) -> *mut u8 {
        assert!(self.line + lines_for(len) <= LINES, "a fragment overruns its ring");
        self.memory.as_mut_ptr().wrapping_add(PREAMBLE + self.line * LINE + WORD)
    }

    /// How many lines this end has passed.
    #[inline]
    fn position(&self) -> u64 {
        (self.lap - 1) * LINES as u64 + self.line as u64
    }

    #[inline]
    fn advance(&mut self, len: usize) {
        self.line += lines_for(len);
        if self.line == LINES {
            (self.line, self.lap) = (0, self.lap + 1);
        }
    }
}

#[inline]
fn lines_for(len: usize) -> usize {
    (WORD + len).div_ceil(LINE)
}

/// The writing end.
pub(crate) struct Writer {
    end: End,
    /// The position up to which lines are known to be free.
    free_until: u64,
}

impl Writer {
    pub fn open(segment: &Segment, writer: u32, reader: u32) -> io::Result<Self> {
        Ok(Self { end: End::map(segment, writer, reader)?, free_until: LINES as u64 })
    }

    /// Writes as much as fits of the frame that `parts` make up, and leaves the rest in `parts`.
    /// Tells whether the frame is complete. If not, a later read has [`Fragment::wake_writer`] set.
    #[inline]
    pub fn write(&mut self, parts: &mut [&[u8]; 2]) -> bool {
        loop {
            if self.free_until == self.end.position() && !self.find_room() {
                return false;
            }
            let free = (self.free_until - self.end.position()) as usize;
            let room = free.min(LINES - self.end.line).min(MAX_FRAGMENT_LINES) * LINE - WORD;
            let left = parts[0].len() + parts[1].len();
            let len = left.min(room);

            let (payload, mut written) = (self.end.payload(len), 0);
            for part in &mut *parts {
                let (now, later) = part.split_at(part.len().min(len - written));
                // SAFETY: `payload` checked that `len` bytes fit, and `written + now.len()` is at
                // most `len`. The reader has left these lines and waits for their header.
                unsafe { payload.add(written).copy_from_nonoverlapping(now.as_ptr(), now.len()) };
                (*part, written) = (later, written + now.len());
            }
            let last = if len == left { LAST_FRAGMENT } else { 0 };
            self.end
                .first_word(self.end.line)
                .store(self.end.lap << LAP_SHIFT | last | len as u64, Release);
            self.end.advance(len);
            if len == left {
                return true;
            }
        }
    }

    /// Tells whether the reader has freed a line. If not, the writer sets `writer_waits` and checks
    /// again. The reader publishes its position and then reads `writer_waits`. Each has a fence
    /// between its two steps, so either the writer finds room or the reader sees the flag.
    fn find_room(&mut self) -> bool {
        for announced in [false, true] {
            if announced {
                self.end.writer_waits().store(1, SeqCst);
                fence(SeqCst);
            }
            // The reader's position falls back to zero when the reader dies and the ring is freed.
            let free_until = self.end.lines_read().load(Acquire) + LINES as u64;
            self.free_until = self.free_until.max(free_until);
            if self.free_until > self.end.position() {
                return true;
            }
        }
        false
    }
}

/// What a read found.
pub(crate) struct Fragment {
    /// The fragment ends its frame.
    pub last: bool,
    /// The writer waits for room, which this read has made. The caller must wake the writer.
    pub wake_writer: bool,
}

/// The reading end.
pub(crate) struct Reader {
    end: End,
    /// The position that the writer was last shown.
    reported: u64,
}

impl Reader {
    pub fn open(segment: &Segment, writer: u32, reader: u32) -> io::Result<Self> {
        Ok(Self { end: End::map(segment, writer, reader)?, reported: 0 })
    }

    /// Appends the next fragment to `frame`, if there is one.
    #[inline]
    pub fn read(&mut self, frame: &mut Vec<u8>) -> Option<Fragment> {
        let header = self.end.first_word(self.end.line).load(Acquire);
        if header >> LAP_SHIFT != self.end.lap {
            return None;
        }
        let len = (header % LAST_FRAGMENT) as usize;
        // SAFETY: `payload` checked that `len` bytes lie in the mapping. The header shows that the
        // writer is done with them, and it does not come back until this end reports its position.
        frame.extend_from_slice(unsafe { std::slice::from_raw_parts(self.end.payload(len), len) });
        for line in 1..lines_for(len) {
            self.end.first_word(self.end.line + line).store(0, Relaxed);
        }
        self.end.advance(len);

        let mut wake_writer = false;
        if self.end.position() - self.reported >= REPORT_LINES {
            self.reported = self.end.position();
            self.end.lines_read().store(self.reported, Release);
            fence(SeqCst);
            wake_writer = self.end.writer_waits().swap(0, SeqCst) != 0;
        }
        Some(Fragment { last: header & LAST_FRAGMENT != 0, wake_writer })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ring() -> (Writer, Reader) {
        let segment = Segment::create().unwrap();
        (Writer::open(&segment, 0, 1).unwrap(), Reader::open(&segment, 0, 1).unwrap())
    }

    /// A frame whose every word looks like a header of one of the next laps.
    fn frame(number: usize) -> Vec<u8> {
        let word = |at: usize| {
            ((1 + (number + at) as u64 % 400) << LAP_SHIFT | LAST_FRAGMENT).to_le_bytes()
        };
        (0..).flat_map(word).take(number * number % 5000 + number % 3 / 2 * 40_000).collect()
    }

    #[test]
    fn frames_of_any_length_arrive_whole_and_in_order_across_threads() {
        let (mut writer, mut reader) = ring();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for frame in (0..800).map(frame) {
                    let mut parts = frame.split_at(frame.len().min(16)).into();
                    while !writer.write(&mut parts) {
                        std::thread::yield_now();
                    }
                }
            });
            for number in 0..800 {
                let mut bytes = Vec::new();
                while !reader.read(&mut bytes).is_some_and(|fragment| fragment.last) {
                    std::thread::yield_now();
                }
                assert!(bytes == frame(number), "frame {number} differs");
            }
        });
        assert!(reader.read(&mut Vec::new()).is_none());
    }

    #[test]
    fn a_writer_that_finds_the_ring_full_is_woken_once_there_is_room() {
        let (mut writer, mut reader) = ring();
        while writer.write(&mut [&[7; 8], &[]]) {}
        let mut read = std::iter::from_fn(|| reader.read(&mut Vec::new()));
        assert!(read.any(|fragment| fragment.wake_writer));
        assert!(writer.write(&mut [&[7; 8], &[]]));
    }

    #[test]
    fn a_full_ring_stays_full_when_its_dead_readers_memory_is_freed() {
        let segment = Segment::create().unwrap();
        let mut writer = Writer::open(&segment, 0, 1).unwrap();
        let mut reader = Reader::open(&segment, 0, 1).unwrap();
        let mut write = || writer.write(&mut [&[7; 8], &[]]);
        while write() {}
        while reader.read(&mut Vec::new()).is_some() {}
        while write() {}
        segment.free_ring(0, 1);
        assert_eq!([write(), write()], [false, false]);
    }
}
