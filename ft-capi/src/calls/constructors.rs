//! Making datatypes.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::iter::repeat;

use super::prelude::*;
use crate::abi::UNDEFINED;
use crate::datatype::contents::{Combiner, Contents};
use crate::datatype::{Bounds, Datatype, Piece, narrow};
use crate::library::LIBRARY;
use crate::table::Reserved;

/// Where a new datatype goes.
type NewType = Ptr<Type>;

const INTEGER: c_int = 192;
const REAL: c_int = 193;
const COMPLEX: c_int = 194;

/// Fortran's numbers, narrowest first: the class, the size, the handle, the precision and the range.
const NUMBERS: [(c_int, c_int, usize, c_int, c_int); 8] = [
    (INTEGER, 1, 0x2c1, 0, 2),
    (INTEGER, 2, 0x2c9, 0, 4),
    (INTEGER, 4, 0x2d1, 0, 9),
    (INTEGER, 8, 0x2d9, 0, 18),
    (REAL, 4, 0x2d2, 6, 37),
    (REAL, 8, 0x2da, 15, 307),
    (COMPLEX, 8, 0x2db, 6, 37),
    (COMPLEX, 16, 0x2e3, 15, 307),
];

pub struct Globals {
    /// The types of `MPI_Type_create_f90_*`, by their arguments. The program never frees them.
    by_precision: RefCell<BTreeMap<(Combiner, c_int, c_int), Type>>,
}

impl Globals {
    pub const fn new() -> Self {
        Self { by_precision: RefCell::new(BTreeMap::new()) }
    }
}

#[inline(always)]
fn globals() -> &'static Globals {
    &LIBRARY.constructors
}

/// `elements` extents of `inner`, in bytes.
pub fn scaled(elements: isize, inner: &Datatype) -> Result<isize> {
    narrow(elements as i128 * inner.bounds.extent as i128)
}

fn block_len(len: isize) -> Result<usize> {
    natural(len, Class::ARG, "a block's length")
}

/// Blocks of these lengths and types, at these offsets in bytes.
fn blocks(
    contents: Contents,
    (lens, offsets): (impl IntoIterator<Item = isize>, Vec<isize>),
    types: impl IntoIterator<Item = Rc<Datatype>>,
    out: NewType,
) -> Result {
    let pieces = offsets
        .into_iter()
        .zip(lens)
        .zip(types)
        .map(|((offset, len), inner)| Ok(Piece::block(offset, block_len(len)?, inner)));
    out.give(contents.describe(Datatype::of(pieces.collect::<Result<_>>()?)?))
}

/// `count` blocks of `len`. `stride` notes its argument, and gives it in bytes.
fn vector(
    mut args: Contents,
    (count, len): (isize, isize),
    inner: Type,
    out: NewType,
    stride: impl FnOnce(&mut Contents, &Datatype) -> Result<isize>,
) -> Result {
    let (rows, len, inner) =
        (args.count(count)?, block_len(args.elements(len))?, args.datatype(inner)?);
    let piece = Piece { offset: 0, rows, stride: stride(&mut args, &inner)?, len, inner };
    out.give(args.describe(Datatype::of(vec![piece])?))
}

fn all_scaled(places: Vec<isize>, inner: &Datatype) -> Result<Vec<isize>> {
    places.into_iter().map(|place| scaled(place, inner)).collect()
}

fn by_precision(
    combiner: Combiner,
    class: c_int,
    precision: c_int,
    range: c_int,
    out: NewType,
) -> Result {
    if let Some(&known) = globals().by_precision.borrow().get(&(combiner, precision, range)) {
        return out.set(known);
    }
    let fits = NUMBERS.iter().find(|it| it.0 == class && precision <= it.3 && range <= it.4);
    let Some(number) = fits.filter(|_| (precision, range) != (UNDEFINED, UNDEFINED)) else {
        return fail(Class::ARG, "no type has that precision and range");
    };
    let (mut contents, slot) = (Contents::new(combiner, false), Reserved::new()?);
    contents.integers.extend((class != INTEGER).then_some(precision).into_iter().chain([range]));
    let mut datatype = contents.describe(Datatype::clone(&*Type::from_raw(number.2).get()?));
    datatype.labels.permanent = Some(slot.handle());
    globals().by_precision.borrow_mut().insert((combiner, precision, range), slot.handle());
    out.set(slot.fill(datatype))
}

pub fn MPI_Type_contiguous(count: isize, inner: Type, out: NewType, is_large: bool) -> Result {
    let mut args = Contents::new(Combiner::Contiguous, is_large);
    let piece = Piece::block(0, args.count(count)?, args.datatype(inner)?);
    out.give(args.describe(Datatype::of(vec![piece])?))
}

pub fn MPI_Type_vector(
    count: isize,
    len: isize,
    stride: isize,
    inner: Type,
    out: NewType,
    is_large: bool,
) -> Result {
    let args = Contents::new(Combiner::Vector, is_large);
    vector(args, (count, len), inner, out, |args, inner| scaled(args.elements(stride), inner))
}

pub fn MPI_Type_create_hvector(
    count: isize,
    len: isize,
    stride: isize,
    inner: Type,
    out: NewType,
    is_large: bool,
) -> Result {
    let args = Contents::new(Combiner::Hvector, is_large);
    vector(args, (count, len), inner, out, |args, _| Ok(args.bytes(stride)))
}

pub fn MPI_Type_indexed(
    count: isize,
    lens: Counts,
    places: Counts,
    inner: Type,
    out: NewType,
    is_large: bool,
) -> Result {
    let mut args = Contents::new(Combiner::Indexed, is_large);
    let (count, inner) = (args.count(count)?, args.datatype(inner)?);
    let layout = (args.list(lens, count)?, all_scaled(args.list(places, count)?, &inner)?);
    blocks(args, layout, repeat(inner), out)
}

pub fn MPI_Type_create_hindexed(
    count: isize,
    lens: Counts,
    offsets: Ptr<isize>,
    inner: Type,
    out: NewType,
    is_large: bool,
) -> Result {
    let mut args = Contents::new(Combiner::Hindexed, is_large);
    let (count, inner) = (args.count(count)?, args.datatype(inner)?);
    let layout = (args.list(lens, count)?, args.offsets(offsets, count)?);
    blocks(args, layout, repeat(inner), out)
}

pub fn MPI_Type_create_indexed_block(
    count: isize,
    len: isize,
    places: Counts,
    inner: Type,
    out: NewType,
    is_large: bool,
) -> Result {
    let mut args = Contents::new(Combiner::IndexedBlock, is_large);
    let (count, inner) = (args.count(count)?, args.datatype(inner)?);
    let layout = (repeat(args.elements(len)), all_scaled(args.list(places, count)?, &inner)?);
    blocks(args, layout, repeat(inner), out)
}

pub fn MPI_Type_create_hindexed_block(
    count: isize,
    len: isize,
    offsets: Ptr<isize>,
    inner: Type,
    out: NewType,
    is_large: bool,
) -> Result {
    let mut args = Contents::new(Combiner::HindexedBlock, is_large);
    let (count, inner) = (args.count(count)?, args.datatype(inner)?);
    let layout = (repeat(args.elements(len)), args.offsets(offsets, count)?);
    blocks(args, layout, repeat(inner), out)
}

pub fn MPI_Type_create_struct(
    count: isize,
    lens: Counts,
    offsets: Ptr<isize>,
    types: Ptr<Type>,
    out: NewType,
    is_large: bool,
) -> Result {
    let mut args = Contents::new(Combiner::Struct, is_large);
    let count = args.count(count)?;
    let layout = (args.list(lens, count)?, args.offsets(offsets, count)?);
    let types =
        (0..count).map(|at| args.datatype(types.at(at).get()?)).collect::<Result<Vec<_>>>()?;
    blocks(args, layout, types, out)
}

pub fn MPI_Type_create_resized(
    inner: Type,
    lower: isize,
    extent: isize,
    out: NewType,
    is_large: bool,
) -> Result {
    let mut args = Contents::new(Combiner::Resized, is_large);
    let bounds = Bounds { lower: args.bytes(lower), extent: args.bytes(extent) };
    let pieces = vec![Piece::block(0, 1, args.datatype(inner)?)];
    out.give(args.describe(Datatype::resized(pieces, bounds)?))
}

pub fn MPI_Type_dup(handle: Type, out: NewType) -> Result {
    let mut args = Contents::new(Combiner::Dup, false);
    let original = args.datatype(handle)?;
    out.check()?;
    let (mut copy, copied) =
        (args.describe(Datatype::clone(&original)), original.labels.attributes.copy(handle.raw()));
    copy.labels.attributes = copied.0;
    out.give(copy)?;
    copied.1.inspect_err(|_| _ = super::datatypes::MPI_Type_free(out))
}

pub fn MPI_Type_create_f90_integer(range: c_int, out: NewType) -> Result {
    by_precision(Combiner::F90Integer, INTEGER, UNDEFINED, range, out)
}

pub fn MPI_Type_create_f90_real(precision: c_int, range: c_int, out: NewType) -> Result {
    by_precision(Combiner::F90Real, REAL, precision, range, out)
}

pub fn MPI_Type_create_f90_complex(precision: c_int, range: c_int, out: NewType) -> Result {
    by_precision(Combiner::F90Complex, COMPLEX, precision, range, out)
}

pub fn MPI_Type_match_size(class: c_int, size: c_int, out: NewType) -> Result {
    match NUMBERS.iter().find(|it| (it.0, it.1) == (class, size)) {
        Some(number) => out.set(Type::from_raw(number.2)),
        None => fail(Class::ARG, format_args!("no type of that class has {size} bytes")),
    }
}
