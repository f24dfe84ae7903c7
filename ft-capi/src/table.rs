//! Handles, and the tables of the objects that they name.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::rc::Rc;

use crate::error::{Class, Result, fail};
use crate::pointer::Ptr;

/// Something that C holds by a handle.
pub trait Object: Sized + 'static {
    /// The null handle. The predefined ones follow it.
    const NULL: usize;
    /// The class of the error for a bad handle.
    const CLASS: Class;
    const NOUN: &str;

    fn table() -> &'static Table<Self>;
}

/// Implements [`Object`].
macro_rules! object {
    ($type:ty, $null:literal, $class:ident, $noun:literal) => {
        impl $crate::table::Object for $type {
            const NULL: usize = $null;
            const CLASS: $crate::error::Class = $crate::error::Class::$class;
            const NOUN: &str = $noun;

            #[inline]
            fn table() -> &'static $crate::table::Table<Self> {
                use $crate::table::Table;
                $crate::single_threaded::single_threaded!(
                    static TABLE: Table<$type> = Table::new();
                );
                &TABLE
            }
        }
    };
}
pub(crate) use object;

/// The ABI keeps the values below 2 to this power for predefined handles.
const INDEX_SHIFT: u32 = 12;
const GENERATION_SHIFT: u32 = 36;
/// How many objects of one kind can exist at once.
const MAX_OBJECTS: usize = 1 << (GENERATION_SHIFT - INDEX_SHIFT);

/// A handle is never followed as a pointer. Its bits are its kind's null handle, an index in the
/// table and that slot's generation. So a stale, mistyped or wild handle is a clean error.
#[repr(transparent)]
pub struct Handle<T>(usize, PhantomData<fn() -> T>);

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}

impl<T> PartialEq for Handle<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

pub struct Table<T> {
    slots: RefCell<Vec<(usize, Option<Rc<T>>)>>,
    /// The next handle of each empty slot.
    vacant: RefCell<Vec<Handle<T>>>,
}

impl<T> Table<T> {
    pub const fn new() -> Self {
        Self { slots: RefCell::new(Vec::new()), vacant: RefCell::new(Vec::new()) }
    }

    pub fn clear(&self) {
        drop((self.slots.take(), self.vacant.take()));
    }
}

impl<T: Object> Handle<T> {
    pub const NULL: Self = Self::from_raw(T::NULL);
    /// The slots that are kept for predefined objects.
    const RESERVED: usize = 0x60;

    pub const fn from_raw(value: usize) -> Self {
        Self(value, PhantomData)
    }

    pub const fn raw(self) -> usize {
        self.0
    }

    #[inline]
    pub fn is_predefined(self) -> bool {
        self.0 >> INDEX_SHIFT == 0
    }

    #[inline]
    fn index(self) -> usize {
        match self.is_predefined() {
            true => self.0.wrapping_sub(T::NULL),
            false => (self.0 >> INDEX_SHIFT) % MAX_OBJECTS,
        }
    }

    /// Gives `object` a new handle.
    pub fn new(object: impl Into<Rc<T>>) -> Result<Self> {
        let vacant = T::table().vacant.borrow_mut().pop();
        let next = T::table().slots.borrow().len().max(Self::RESERVED);
        if vacant.is_none() && next == MAX_OBJECTS {
            return fail(Class::NO_MEM, format_args!("there are too many {} handles", T::NOUN));
        }
        let handle = vacant.unwrap_or(Self(next << INDEX_SHIFT | T::NULL, PhantomData));
        handle.define(object);
        Ok(handle)
    }

    pub fn define(self, object: impl Into<Rc<T>>) {
        let mut slots = T::table().slots.borrow_mut();
        if slots.len() <= self.index() {
            slots.resize(self.index() + 1, (0, None));
        }
        slots[self.index()] = (self.0, Some(object.into()));
    }

    #[inline]
    pub fn get(self) -> Result<Rc<T>> {
        match T::table().slots.borrow().get(self.index()) {
            Some((handle, Some(object))) if *handle == self.0 => Ok(object.clone()),
            _ => self.invalid(),
        }
    }

    #[cold]
    fn invalid(self) -> Result<Rc<T>> {
        let state = if self == Self::NULL { "is null" } else { "was freed, or never existed" };
        fail(T::CLASS, format_args!("the {} {state}", T::NOUN))
    }

    /// The object, if the program made it and so may free it.
    pub fn get_own(self) -> Result<Rc<T>> {
        let object = self.get()?;
        if self.is_predefined() {
            return fail(T::CLASS, format_args!("the {} is predefined", T::NOUN));
        }
        Ok(object)
    }

    /// Ends the handle. The object lasts for as long as anything still uses it.
    pub fn remove(self) -> Result {
        let _object = self.get_own()?;
        T::table().slots.borrow_mut()[self.index()].1 = None;
        let next = Self(self.0.wrapping_add(1 << GENERATION_SHIFT), PhantomData);
        T::table().vacant.borrow_mut().push(next);
        Ok(())
    }
}

impl<T: Object> Ptr<Handle<T>> {
    /// Makes a handle for `object`, and writes it to this result.
    pub fn give(self, object: impl Into<Rc<T>>) -> Result {
        self.check()?;
        self.set(Handle::new(object)?)
    }

    /// Ends the caller's handle, and sets it to null.
    pub fn free(self) -> Result {
        self.get()?.remove()?;
        self.set(Handle::NULL)
    }
}
