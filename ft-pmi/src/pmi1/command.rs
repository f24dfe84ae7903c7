//! Reading the commands of PMI-1.
//!
//! A command is a line of `key=value` words. A spawn is a block instead, with one pair on each line,
//! from `mcmd=spawn` to `endcmd`.

use std::collections::BTreeMap;

/// The longest command. A spawn's arguments make it the longest kind.
pub const MAX_COMMAND_BYTES: usize = 1 << 20;

/// One command's pairs. A value is bytes, since a spawn's arguments need not be text.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Command<'a>(BTreeMap<&'a [u8], &'a [u8]>);

impl<'a> Command<'a> {
    /// The first command of `input` and its length, if all of it is there.
    pub fn parse(input: &'a [u8]) -> Result<Option<(Self, usize)>, String> {
        let is_block = input.starts_with(b"mcmd=");
        let (end, separator) =
            if is_block { (&b"\nendcmd\n"[..], b'\n') } else { (&b"\n"[..], b' ') };
        let bounded = &input[..input.len().min(MAX_COMMAND_BYTES)];
        let Some(len) = bounded.windows(end.len()).position(|it| it == end) else {
            return match input.len() < MAX_COMMAND_BYTES {
                true => Ok(None),
                false => Err(format!("a PMI command is over {MAX_COMMAND_BYTES} bytes long")),
            };
        };
        let (mut pairs, mut rest) = (BTreeMap::new(), &input[..len]);
        while !rest.is_empty() {
            // A value that is put comes last, and may have spaces.
            let is_last = !is_block && rest.starts_with(b"value=");
            let word_len =
                rest.iter().position(|&it| it == separator && !is_last).unwrap_or(rest.len());
            let word = &rest[..word_len];
            if let Some(at) = word.iter().position(|&byte| byte == b'=') {
                pairs.entry(&word[..at]).or_insert(&word[at + 1..]);
            }
            rest = rest.get(word_len + 1..).unwrap_or_default();
        }
        Ok(Some((Self(pairs), len + end.len())))
    }

    pub fn name(&self) -> Result<&'a str, String> {
        self.text("mcmd").or_else(|_| self.text("cmd"))
    }

    pub fn bytes(&self, key: &str) -> Result<&'a [u8], String> {
        self.0.get(key.as_bytes()).copied().ok_or_else(|| format!("a PMI command lacks `{key}`"))
    }

    pub fn text(&self, key: &str) -> Result<&'a str, String> {
        str::from_utf8(self.bytes(key)?)
            .map_err(|_| format!("`{key}` of a PMI command is not text"))
    }

    pub fn number<T: std::str::FromStr>(&self, key: &str) -> Result<T, String> {
        self.text(key)?
            .trim()
            .parse()
            .map_err(|_| format!("`{key}` of a PMI command is not a number"))
    }
}
