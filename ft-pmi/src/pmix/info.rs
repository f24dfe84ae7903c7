//! Lists of attributes: making them for libpmix, and reading those that it passes.

use std::any::Any;
use std::ffi::{CStr, OsStr, OsString, c_char};
use std::os::unix::ffi::OsStrExt;
use std::ptr::null;

use super::abi::{Bytes, Data, DataArray, Envar, Info, Proc, Value, tag, terminated, text_of};

/// An attribute's value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Attribute {
    Flag(bool),
    /// Without a NUL.
    Text(Vec<u8>),
    Bytes(Vec<u8>),
    U16(u16),
    U32(u32),
    Int(i32),
    Rank(u32),
    Persistence(u8),
    Proc(String, u32),
    Variable(OsString, OsString),
    List(Vec<(&'static str, Attribute)>),
    /// Of a type that this server has no use for.
    Other,
}

impl Attribute {
    pub fn text(text: impl AsRef<OsStr>) -> Self {
        Self::Text(text.as_ref().as_bytes().into())
    }
}

/// Owns the memory that the values which it has made point to.
#[derive(Default)]
pub struct Arena(Vec<Box<dyn Any>>);

impl Arena {
    /// A vector's elements stay where they are when it moves. The pointer allows writes, since
    /// libpmix declares some of its lists without `const`, and may set flags in them.
    fn keep<T: 'static>(&mut self, mut items: Vec<T>) -> *const T {
        let start = items.as_mut_ptr();
        self.0.push(Box::new(items));
        start
    }

    pub fn value(&mut self, attribute: Attribute) -> Value {
        let (tag, data) = match attribute {
            Attribute::Flag(flag) => (tag::BOOL, Data { byte: flag.into() }),
            Attribute::Text(mut text) => {
                text.push(0);
                (tag::STRING, Data { pointer: self.keep(text).cast() })
            }
            Attribute::Bytes(bytes) => (
                tag::BYTE_OBJECT,
                Data { bytes: Bytes { len: bytes.len(), start: self.keep(bytes) } },
            ),
            Attribute::U16(uint16) => (tag::UINT16, Data { uint16 }),
            Attribute::U32(uint32) => (tag::UINT32, Data { uint32 }),
            Attribute::Int(integer) => (tag::INT, Data { integer }),
            Attribute::Rank(uint32) => (tag::PROC_RANK, Data { uint32 }),
            Attribute::Persistence(byte) => (tag::PERSIST, Data { byte }),
            Attribute::Proc(namespace, rank) => {
                (tag::PROC, Data { pointer: self.keep(vec![Proc::new(&namespace, rank)]).cast() })
            }
            Attribute::List(list) => {
                let (start, len) = self.list(list);
                let array = DataArray { tag: tag::INFO, len, start: start.cast() };
                (tag::DATA_ARRAY, Data { pointer: self.keep(vec![array]).cast() })
            }
            Attribute::Variable(..) | Attribute::Other => (tag::UNDEF, Data { pointer: null() }),
        };
        Value { tag, data }
    }

    /// The start and the length of an array of these attributes.
    pub fn list(&mut self, list: Vec<(&str, Attribute)>) -> (*const Info, usize) {
        let info = |(key, attribute)| Info {
            key: terminated(key),
            flags: 0,
            value: self.value(attribute),
        };
        let infos: Vec<_> = list.into_iter().map(info).collect();
        let len = infos.len();
        (self.keep(infos), len)
    }
}

/// A C array, whose start may be null if it is empty.
///
/// # Safety
/// Unless null, `start` must point to `len` items that stay unchanged for `'a`.
pub unsafe fn slice<'a, T>(start: *const T, len: usize) -> &'a [T] {
    // SAFETY: the caller guarantees it.
    if start.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(start, len) } }
}

/// A copy of a C string. Null gives an empty one.
///
/// # Safety
/// Unless null, `text` must end with a NUL.
pub unsafe fn string(text: *const c_char) -> OsString {
    // SAFETY: the caller guarantees it.
    let text = if text.is_null() { c"" } else { unsafe { CStr::from_ptr(text) } };
    OsStr::from_bytes(text.to_bytes()).into()
}

/// A copy of an array like `argv`.
///
/// # Safety
/// Unless null, `list` must point to C strings that a null pointer follows.
pub unsafe fn strings(list: *const *const c_char) -> Vec<OsString> {
    let mut strings = Vec::new();
    // SAFETY: the caller guarantees it, and the loop stops at the null pointer.
    unsafe {
        while !list.is_null() && !list.add(strings.len()).read().is_null() {
            strings.push(string(list.add(strings.len()).read()));
        }
    }
    strings
}

/// A copy of the attributes that libpmix has passed.
pub struct Attributes(pub Vec<(String, Attribute)>);

impl Attributes {
    /// # Safety
    /// Unless null, `start` must point to `len` valid `pmix_info_t`.
    pub unsafe fn read(start: *const Info, len: usize) -> Self {
        // SAFETY: the caller guarantees it, which covers each value.
        unsafe {
            Self(
                slice(start, len)
                    .iter()
                    .map(|it| (text_of(&it.key).into(), read(&it.value)))
                    .collect(),
            )
        }
    }

    pub fn get(&self, key: &str) -> Option<&Attribute> {
        self.0.iter().find(|(it, _)| it == key).map(|(_, attribute)| attribute)
    }

    pub fn text(&self, key: &str) -> Option<&OsStr> {
        if let Attribute::Text(text) = self.get(key)? {
            Some(OsStr::from_bytes(text))
        } else {
            None
        }
    }
}

/// # Safety
/// The tag must say which member of the union is set, and its pointers must be valid or null.
unsafe fn read(Value { tag, data }: &Value) -> Attribute {
    // SAFETY: each arm reads the member that the tag names.
    unsafe {
        match *tag {
            // A key with no value is a flag that is set.
            tag::UNDEF => Attribute::Flag(true),
            tag::BOOL => Attribute::Flag(data.byte != 0),
            tag::STRING => Attribute::text(string(data.pointer.cast())),
            tag::BYTE_OBJECT => Attribute::Bytes(slice(data.bytes.start, data.bytes.len).into()),
            tag::INT | tag::INT32 | tag::UINT32 => Attribute::Int(data.integer),
            tag::PERSIST => Attribute::Persistence(data.byte),
            tag::ENVAR => {
                let Envar { name, value, .. } = data.envar;
                Attribute::Variable(string(name), string(value))
            }
            _ => Attribute::Other,
        }
    }
}
