//! The line with which a daemon starts its stream. A login may have printed anything before it.

use std::fs;
use std::os::unix::fs::MetadataExt;

use bytes::{Buf, BytesMut};
use ulfm_control::protocol::{LINK_PROTOCOL, Machine};
use ulfm_control::rank_protocol::PROTOCOL;

/// What the line starts with, in every version. Its next word is the version.
const MARK: &[u8] = b"\x01ulfm-daemon ";

/// The most that may come before the end of the line.
const MAX_NOISE_BYTES: usize = 1 << 20;

pub fn this_machine() -> Machine {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let network = fs::metadata("/proc/self/ns/net").map_or(0, |namespace| namespace.ino());
    let name = rustix::system::uname().nodename().to_string_lossy().replace('\n', " ");
    Machine { identity: format!("{}/{network}", boot.trim()), name }
}

pub fn greeting(machine: &Machine) -> Vec<u8> {
    [MARK, format!("{} {} {}\n", version(), machine.identity, machine.name).as_bytes()].concat()
}

/// Takes the greeting, and all before it, from `bytes`, if it is all there.
pub fn take_greeting(bytes: &mut BytesMut) -> Result<Option<Machine>, String> {
    let start = bytes.windows(MARK.len()).position(|it| it == MARK).map(|at| at + MARK.len());
    let line = start.and_then(|start| {
        Some(start..start + bytes[start..].iter().position(|&byte| byte == b'\n')?)
    });
    let Some(line) = line else {
        if bytes.len() > MAX_NOISE_BYTES {
            return Err(format!("its login printed more than {MAX_NOISE_BYTES} bytes"));
        }
        return Ok(None);
    };
    let text = String::from_utf8_lossy(&bytes[line.clone()]).into_owned();
    bytes.advance(line.end + 1);
    let mut words = text.splitn(3, ' ').map(str::to_owned);
    let [theirs, identity, name] = std::array::from_fn(|_| words.next().unwrap_or_default());
    if theirs != version() {
        Err(format!("it has ulfm {}, and this is {}", theirs.escape_debug(), version()))
    } else if name.ends_with('\r') {
        Err("its login has a terminal, which changes the data: do not use `ssh -t`".to_owned())
    } else {
        Ok(Some(Machine { identity, name }))
    }
}

fn version() -> String {
    format!("{}+{PROTOCOL}.{LINK_PROTOCOL}", env!("CARGO_PKG_VERSION"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_greeting_is_found_after_noise_however_it_is_cut() {
        let stream = [b"Welcome\n\x01\xff".as_slice(), &greeting(&this_machine())].concat();
        let mut bytes = BytesMut::new();
        for &byte in &stream[..stream.len() - 1] {
            bytes.extend([byte]);
            assert_eq!(take_greeting(&mut bytes), Ok(None));
        }
        bytes.extend(b"\nrest");
        assert_eq!(take_greeting(&mut bytes), Ok(Some(this_machine())));
        assert_eq!(&bytes[..], b"rest");
    }

    #[test]
    fn another_version_a_terminal_and_endless_noise_are_named() {
        for (bytes, cause) in [
            ([MARK, b"0.0.1+0 a b\n"].concat(), "it has ulfm 0.0.1+0"),
            ([MARK, version().as_bytes(), b" a b\r\n"].concat(), "terminal"),
            (vec![b'y'; MAX_NOISE_BYTES + 1], "printed more than"),
        ] {
            let error = take_greeting(&mut bytes[..].into()).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}
