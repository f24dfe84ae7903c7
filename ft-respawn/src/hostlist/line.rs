//! One line of a hostfile: hosts, and then their attributes.

use std::fmt::Display;

use super::entry::{HostEntry, MAX_SLOTS};
use super::message::{quoted, suggestion};
use super::pattern::{self, is_ipv6};

#[derive(Clone, Copy)]
enum Key {
    Slots,
    MaxSlots,
    User,
    Port,
    /// A key of another launcher, which does not affect where ranks go.
    Ignored,
}

const KEYS: &[(&str, Key)] = &[
    ("slots", Key::Slots),
    ("count", Key::Slots),
    ("cpu", Key::Slots),
    ("max_slots", Key::MaxSlots),
    ("slots_max", Key::MaxSlots),
    ("max_count", Key::MaxSlots),
    ("count_max", Key::MaxSlots),
    ("max_cpu", Key::MaxSlots),
    ("cpu_max", Key::MaxSlots),
    ("user", Key::User),
    ("username", Key::User),
    ("user_name", Key::User),
    ("port", Key::Port),
    ("binding", Key::Ignored),
    ("ifhn", Key::Ignored),
    ("boards", Key::Ignored),
    ("sockets", Key::Ignored),
    ("sockets_per_board", Key::Ignored),
    ("cores", Key::Ignored),
    ("cores_per_socket", Key::Ignored),
];

const SPARE: &str = "spare";

pub(super) struct Line<'a> {
    pub entries: &'a str,
    pub attributes: Attributes,
    pub ignored: Vec<&'static str>,
}

impl<'a> Line<'a> {
    /// `None` for a blank line or a comment.
    pub fn parse(text: &'a str) -> Result<Option<Self>, String> {
        let comment = [text.find('#'), text.find("//")].into_iter().flatten().min();
        let text = text[..comment.unwrap_or(text.len())].trim();
        if text.is_empty() {
            return Ok(None);
        }
        let (entries, rest) = split_entries(text);
        let mut line = Self { entries, attributes: Attributes::default(), ignored: Vec::new() };
        let rest = rest.replace('=', " = ");
        let mut words = rest.split_whitespace().peekable();
        if let Some(slots) = words.next_if(|word| word.bytes().all(|it| it.is_ascii_digit())) {
            line.attributes.slots = Some(parse_slots(slots)?);
            // Grid Engine goes on with a queue and a range of processors.
            if words.next_if(|word| is_queue(word)).is_some() {
                words.next_if(|word| is_processor_range(word));
            }
        }
        while let Some(word) = words.next() {
            if words.next_if_eq(&"=").is_some() {
                let value = words.next().ok_or_else(|| format!("{} has no value", quoted(word)))?;
                line.assign(word, value)?;
            } else if word.eq_ignore_ascii_case(SPARE) {
                line.attributes.spare = true;
            } else {
                let hint = suggestion(&word.to_ascii_lowercase(), [SPARE]);
                let word = quoted(word);
                return Err(format!("expected `key=value` or `spare`, but found {word}{hint}"));
            }
        }
        Ok(Some(line))
    }

    fn assign(&mut self, key: &str, value: &str) -> Result<(), String> {
        let plain = key.to_ascii_lowercase().replace('-', "_");
        let Some(&(name, meaning)) = KEYS.iter().find(|(name, _)| *name == plain) else {
            let hint = match &*plain {
                SPARE => "; write the word `spare` alone".to_owned(),
                _ => suggestion(&plain, KEYS.iter().map(|&(name, _)| name)),
            };
            return Err(format!("unknown key {}{hint}", quoted(key)));
        };
        let Attributes { slots, max_slots, user, port, .. } = &mut self.attributes;
        match meaning {
            Key::Slots => set(slots, Some(parse_slots(value)?), "slots"),
            Key::MaxSlots => set(max_slots, Some(parse_slots(value)?), "max_slots"),
            Key::User => set(user, Some(parse_user(value)?), "user"),
            Key::Port => set(port, Some(parse_port(value)?), "port"),
            Key::Ignored => {
                self.ignored.push(name);
                Ok(())
            }
        }
    }
}

/// Splits at the first space that is not in brackets, nor beside a `,` or the `:` before slots.
fn split_entries(text: &str) -> (&str, &str) {
    let (mut end, mut in_brackets, mut goes_on) = (0, false, true);
    for word in text.split_whitespace() {
        if !(goes_on || in_brackets || word.starts_with([',', ':'])) {
            break;
        }
        end = text.len() - text[end..].trim_start().len() + word.len();
        in_brackets = word.rfind(['[', ']']).map_or(in_brackets, |at| word[at..].starts_with('['));
        goes_on = word.ends_with([',', ':']) && !word.ends_with("::");
    }
    text.split_at(end)
}

fn is_queue(word: &str) -> bool {
    word.contains('@') || word.to_ascii_lowercase().ends_with(".q")
}

fn is_processor_range(word: &str) -> bool {
    ["undefined", "<null>"].iter().any(|it| it.eq_ignore_ascii_case(word))
        || word.starts_with(|it: char| it.is_ascii_digit())
}

/// What one mention says about a host.
#[derive(Clone, Default)]
pub(super) struct Attributes {
    slots: Option<usize>,
    max_slots: Option<usize>,
    spare: bool,
    user: Option<String>,
    port: Option<u16>,
}

impl Attributes {
    /// Takes the user and the slots from `user@host:slots`, and gives the host.
    pub fn take_from<'a>(&mut self, entry: &'a str) -> Result<&'a str, String> {
        let mut host = entry;
        if let Some((user, rest)) = entry.split_once('@') {
            if rest.contains('@') {
                return Err(format!("{} has more than one `@`", quoted(entry)));
            }
            set(&mut self.user, Some(parse_user(user)?), "user")?;
            host = rest;
        }
        if !is_ipv6(unbracketed(host))
            && let Some((name, slots)) = host.rsplit_once(':')
        {
            host = name.trim_end();
            if host.contains(':') && !(host.starts_with('[') && is_ipv6(unbracketed(host))) {
                return Err(format!("{} is not `host:slots` or an IPv6 address", quoted(entry)));
            }
            set(&mut self.slots, Some(parse_slots(slots.trim_start())?), "slots")?;
        }
        Ok(if is_ipv6(unbracketed(host)) { unbracketed(host) } else { host })
    }

    pub fn entry(&self, name: String) -> Result<HostEntry, String> {
        let Self { slots, max_slots, spare, ref user, port } = *self;
        let slots = slots.or(max_slots).unwrap_or(1);
        match max_slots {
            Some(max) if max < slots => Err(format!("slots={slots} is more than max_slots={max}")),
            _ => Ok(HostEntry { name, slots, max_slots, spare, user: user.clone(), port }),
        }
    }
}

fn unbracketed(text: &str) -> &str {
    text.strip_prefix('[').and_then(|text| text.strip_suffix(']')).unwrap_or(text)
}

/// Fills `field`, and fails if it already has another value.
pub(super) fn set<T: PartialEq + Display>(
    field: &mut Option<T>,
    new: Option<T>,
    key: &str,
) -> Result<(), String> {
    match (&*field, new) {
        (Some(old), Some(new)) if *old != new => {
            return Err(format!("the host has both {key}={old} and {key}={new}"));
        }
        (None, new) => *field = new,
        _ => {}
    }
    Ok(())
}

pub(super) fn parse_slots(text: &str) -> Result<usize, String> {
    let slots = text.parse().ok().filter(|&slots| slots <= MAX_SLOTS);
    slots.ok_or_else(|| format!("{} is not a number of slots from 0 to {MAX_SLOTS}", quoted(text)))
}

fn parse_port(text: &str) -> Result<u16, String> {
    let port = text.parse().ok().filter(|&port| port != 0);
    port.ok_or_else(|| format!("{} is not a port from 1 to 65535", quoted(text)))
}

fn parse_user(text: &str) -> Result<String, String> {
    let user = pattern::is_plain_word(text).then(|| text.to_owned());
    user.ok_or_else(|| format!("{} is not a user name", quoted(text)))
}
