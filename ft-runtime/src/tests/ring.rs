//! The ring at its real size, in a real segment. `tests/model` checks its interleavings.

use crate::ring::{LAP_SHIFT, LAST_FRAGMENT, Reader, Writer};
use crate::segment::Segment;

fn ring() -> (Writer, Reader) {
    let segment = Segment::create().unwrap();
    (Writer::open(&segment, 0, 1).unwrap(), Reader::open(&segment, 0, 1).unwrap())
}

/// A frame whose every word looks like a header of one of the next laps.
fn frame(number: usize) -> Vec<u8> {
    let word =
        |at: usize| ((1 + (number + at) as u64 % 400) << LAP_SHIFT | LAST_FRAGMENT).to_le_bytes();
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
