//! The pointers that C passes for arguments and results.

use std::ffi::{CStr, c_char, c_int};

use crate::error::{Class, Result, fail};

/// A pointer from C. None is ever made in Rust, except from another.
///
/// That is what makes its methods safe: the caller of an MPI function guarantees that each pointer
/// is null, or valid for as many `T` as the function's other arguments say, until the operation
/// is complete. Two may be the same, so no `&mut` is ever formed.
#[repr(transparent)]
pub struct Ptr<T>(*mut T);

impl<T> Clone for Ptr<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Ptr<T> {}

impl<T: Copy> Ptr<T> {
    pub fn raw(self) -> *mut T {
        self.0
    }

    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    /// For a result that is written only after work that cannot be undone.
    #[inline]
    pub fn check(self) -> Result<()> {
        if self.is_null() { fail(Class::ARG, "a pointer argument is null") } else { Ok(()) }
    }

    /// Like [`check`](Self::check), but an empty array may be null.
    pub fn check_array(self, len: usize) -> Result<()> {
        if len == 0 { Ok(()) } else { self.check() }
    }

    #[inline]
    pub fn get(self) -> Result<T> {
        // SAFETY: it is not null, so it is valid. See the type.
        self.check().map(|()| unsafe { self.0.read() })
    }

    #[inline]
    pub fn set(self, value: T) -> Result<()> {
        self.check().map(|()| self.set_if_wanted(value))
    }

    /// For a result that the caller may ignore by passing null.
    #[inline]
    pub fn set_if_wanted(self, value: T) {
        if !self.is_null() {
            // SAFETY: it is not null, so it is valid. See the type.
            unsafe { self.0.write(value) }
        }
    }

    /// An element of the array. Null stays null.
    #[inline]
    pub fn at(self, index: usize) -> Self {
        if self.is_null() { self } else { Self(self.0.wrapping_add(index)) }
    }

    pub fn to_vec(self, len: usize) -> Result<Vec<T>> {
        (0..len).map(|index| self.at(index).get()).collect()
    }

    pub fn fill(self, values: impl IntoIterator<Item = T>) -> Result<()> {
        values.into_iter().enumerate().try_for_each(|(index, value)| self.at(index).set(value))
    }
}

impl Ptr<c_char> {
    pub fn text(self) -> Result<Vec<u8>> {
        // SAFETY: it is not null, so it is a valid string. See the type.
        self.check().map(|()| unsafe { CStr::from_ptr(self.0) }.to_bytes().to_vec())
    }

    /// Writes as much of `text` as fits in `room` with its terminator, and gives that length.
    pub fn set_text(self, text: &[u8], room: usize) -> Result<c_int> {
        let text = &text[..text.len().min(room - 1)];
        self.fill(text.iter().chain(&[0]).map(|&byte| byte as c_char))?;
        Ok(text.len() as c_int)
    }
}

/// A length or a count, which is of `class` if it is negative.
#[inline]
pub fn natural(value: c_int, class: Class, what: &str) -> Result<usize> {
    usize::try_from(value).or_else(|_| fail(class, format_args!("{what} is negative: {value}")))
}

/// A rank of a group of `size`, which is of `class` if there is no such rank.
#[inline]
pub fn rank_among(rank: c_int, size: usize, class: Class) -> Result<usize> {
    match usize::try_from(rank) {
        Ok(rank) if rank < size => Ok(rank),
        _ => fail(class, format_args!("there is no rank {rank} in a group of {size}")),
    }
}
