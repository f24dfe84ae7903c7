//! Host names, and the ranges in them: `rack[1-2]-n[01-08,12]`.

use std::net::Ipv6Addr;
use std::ops::RangeInclusive;

use super::message::quoted;

/// The longest name that DNS allows.
const MAX_NAME_LEN: usize = 253;

/// Splits at the commas that are not in brackets, and leaves out empty items.
pub(super) fn split_list(text: &str) -> impl Iterator<Item = &str> {
    let mut in_brackets = false;
    let items = text.split(move |character| {
        in_brackets = character == '[' || (in_brackets && character != ']');
        character == ',' && !in_brackets
    });
    items.map(str::trim).filter(|item| !item.is_empty())
}

/// Whether `text` has no special meaning to a shell or to a command's option parser.
pub(super) fn is_plain_word(text: &str) -> bool {
    (1..=MAX_NAME_LEN).contains(&text.len()) && !text.starts_with('-') && text.chars().all(is_plain)
}

/// Whether this is an IPv6 address, with or without an interface: `fe80::1%eth0`.
pub(super) fn is_ipv6(text: &str) -> bool {
    let (address, interface) = text.split_once('%').unwrap_or((text, "any"));
    address.parse::<Ipv6Addr>().is_ok() && is_plain_word(interface)
}

fn is_plain(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '-' | '_' | '.')
}

/// A name that has been checked, but not yet expanded.
pub(super) struct Pattern<'a> {
    /// Each pair of brackets, with the text before it.
    parts: Vec<(&'a str, Vec<Numbers>)>,
    end: &'a str,
}

struct Numbers {
    range: RangeInclusive<u64>,
    width: usize,
}

impl<'a> Pattern<'a> {
    pub fn parse(text: &'a str) -> Result<Self, String> {
        if is_ipv6(text) {
            return Ok(Self { parts: Vec::new(), end: text });
        }
        Self::parse_name(text).map_err(|cause| format!("bad host name {}: {cause}", quoted(text)))
    }

    fn parse_name(text: &'a str) -> Result<Self, String> {
        if text.is_empty() {
            return Err("it is empty".into());
        } else if text.starts_with('-') {
            return Err("it starts with `-`".into());
        }
        let mut longest = 0;
        let mut check = |literal: &str, digits: usize| {
            longest += literal.len() + digits;
            match literal.matches(|it| !is_plain(it)).next() {
                Some(character) => Err(format!("it holds {}", quoted(character))),
                None if longest <= MAX_NAME_LEN => Ok(()),
                None => Err(format!("it is longer than {MAX_NAME_LEN} characters")),
            }
        };
        let (mut parts, mut end) = (Vec::new(), text);
        while let Some((before, rest)) = end.split_once('[') {
            let (list, after) = rest.split_once(']').ok_or("its `[` is never closed")?;
            let list: Vec<_> = list.split(',').map(Numbers::parse).collect::<Result<_, _>>()?;
            check(before, list.iter().map(Numbers::longest).max().unwrap_or(0))?;
            parts.push((before, list));
            end = after;
        }
        check(end, 0)?;
        Ok(Self { parts, end })
    }

    /// How many names the pattern expands to, saturating at `usize::MAX`.
    pub fn count(&self) -> usize {
        let sum = |list: &[Numbers]| list.iter().map(Numbers::count).fold(0, usize::saturating_add);
        self.parts.iter().map(|(_, list)| sum(list)).fold(1, usize::saturating_mul)
    }

    /// The names, with the last range counting fastest.
    pub fn names(&self) -> Vec<String> {
        let mut names = vec![String::new()];
        for (before, list) in &self.parts {
            let numbers: Vec<_> = list.iter().flat_map(Numbers::padded).collect();
            if let [only] = &numbers[..] {
                names.iter_mut().for_each(|name| name.extend([before, only.as_str()]));
            } else {
                let longer = |name| numbers.iter().map(move |it| format!("{name}{before}{it}"));
                names = names.iter().flat_map(longer).collect();
            }
        }
        names.iter_mut().for_each(|name| name.push_str(self.end));
        names
    }
}

impl Numbers {
    fn parse(text: &str) -> Result<Self, String> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let number = |digits: &str| {
            let number = digits.trim().parse().ok().filter(|_| !digits.contains('+'));
            number.ok_or_else(|| format!("{} is not a number or a range", quoted(text)))
        };
        let range = number(first)?..=number(last)?;
        if range.is_empty() {
            return Err(format!("the range {} runs backwards", quoted(text)));
        }
        Ok(Self { range, width: first.trim().len() })
    }

    fn count(&self) -> usize {
        let span = usize::try_from(self.range.end() - self.range.start());
        span.unwrap_or(usize::MAX).saturating_add(1)
    }

    fn longest(&self) -> usize {
        self.width.max(self.range.end().to_string().len())
    }

    fn padded(&self) -> impl Iterator<Item = String> {
        self.range.clone().map(|number| format!("{number:0width$}", width = self.width))
    }
}
