//! Making datatypes.

use super::prelude::*;
use crate::datatype::{Bounds, Datatype, Piece, narrow};

const ORDER_C: c_int = 0xc;
const ORDER_FORTRAN: c_int = 0xf;

/// Where a new datatype goes.
type NewType = Ptr<Type>;

/// `elements` extents of `inner`, in bytes.
fn scaled(elements: c_int, inner: Type) -> Result<isize> {
    narrow(i128::from(elements) * inner.get()?.bounds.extent as i128)
}

fn block_len(len: c_int) -> Result<usize> {
    natural(len, Class::ARG, "a block's length")
}

fn vector(rows: c_int, len: c_int, stride: isize, inner: Type) -> Result<Datatype> {
    let (rows, len) = (natural(rows, Class::COUNT, "the count")?, block_len(len)?);
    Datatype::of(vec![Piece { offset: 0, rows, stride, len, inner: inner.get()? }])
}

/// `describe` gives each block's length, its offset in bytes, and its type.
fn blocks(
    count: c_int,
    out: NewType,
    describe: impl Fn(usize) -> Result<(c_int, isize, Type)>,
) -> Result {
    let pieces = (0..natural(count, Class::COUNT, "the count")?).map(|at| {
        let (len, offset, inner) = describe(at)?;
        Ok(Piece::block(offset, block_len(len)?, inner.get()?))
    });
    out.give(Datatype::of(pieces.collect::<Result<_>>()?)?)
}

exports!(
    fn MPI_Type_contiguous(count: c_int, inner: Type, out: NewType) -> Result {
        natural(count, Class::COUNT, "the count")?;
        out.give(vector(1, count, 0, inner)?)
    }

    fn MPI_Type_vector(
        count: c_int,
        len: c_int,
        stride: c_int,
        inner: Type,
        out: NewType,
    ) -> Result {
        out.give(vector(count, len, scaled(stride, inner)?, inner)?)
    }

    fn MPI_Type_create_hvector(
        count: c_int,
        len: c_int,
        stride: isize,
        inner: Type,
        out: NewType,
    ) -> Result {
        out.give(vector(count, len, stride, inner)?)
    }

    fn MPI_Type_indexed(
        count: c_int,
        lens: Ints,
        places: Ints,
        inner: Type,
        out: NewType,
    ) -> Result {
        let offset = |at| scaled(places.at(at).get()?, inner);
        blocks(count, out, |at| Ok((lens.at(at).get()?, offset(at)?, inner)))
    }

    fn MPI_Type_create_hindexed(
        count: c_int,
        lens: Ints,
        offsets: Ptr<isize>,
        inner: Type,
        out: NewType,
    ) -> Result {
        blocks(count, out, |at| Ok((lens.at(at).get()?, offsets.at(at).get()?, inner)))
    }

    fn MPI_Type_create_indexed_block(
        count: c_int,
        len: c_int,
        places: Ints,
        inner: Type,
        out: NewType,
    ) -> Result {
        blocks(count, out, |at| Ok((len, scaled(places.at(at).get()?, inner)?, inner)))
    }

    fn MPI_Type_create_hindexed_block(
        count: c_int,
        len: c_int,
        offsets: Ptr<isize>,
        inner: Type,
        out: NewType,
    ) -> Result {
        blocks(count, out, |at| Ok((len, offsets.at(at).get()?, inner)))
    }

    fn MPI_Type_create_struct(
        count: c_int,
        lens: Ints,
        offsets: Ptr<isize>,
        types: Ptr<Type>,
        out: NewType,
    ) -> Result {
        let field = |at| Ok((lens.at(at).get()?, offsets.at(at).get()?, types.at(at).get()?));
        blocks(count, out, field)
    }

    fn MPI_Type_create_subarray(
        ndims: c_int,
        sizes: Ints,
        subsizes: Ints,
        starts: Ints,
        order: c_int,
        inner: Type,
        out: NewType,
    ) -> Result {
        let ndims = natural(ndims, Class::COUNT, "the number of dimensions")?;
        ensure([ORDER_C, ORDER_FORTRAN].contains(&order), Class::ARG, "there is no such order")?;
        // From the dimension that varies fastest, each is a block of whole rows of the one before.
        let mut whole = inner.get()?;
        for turn in 0..ndims {
            let at = if order == ORDER_C { ndims - 1 - turn } else { turn };
            let (size, len) = (sizes.at(at).get()?, subsizes.at(at).get()?);
            let start = starts.at(at).get()?;
            let fits = len > 0 && len <= size && (0..=size - len).contains(&start);
            ensure(fits, Class::ARG, format_args!("dimension {at} does not lie within the array"))?;
            let rows = |count: c_int| narrow(i128::from(count) * whole.bounds.extent as i128);
            let (offset, bounds) = (rows(start)?, Bounds { lower: 0, extent: rows(size)? });
            whole = Rc::new(Datatype::resized(Piece::block(offset, len as usize, whole), bounds)?);
        }
        ensure(ndims > 0, Class::ARG, "the array has no dimension")?;
        out.give(whole)
    }

    fn MPI_Type_create_resized(inner: Type, lower: isize, extent: isize, out: NewType) -> Result {
        out.give(Datatype::resized(Piece::block(0, 1, inner.get()?), Bounds { lower, extent })?)
    }

    fn MPI_Type_dup(original: Type, out: NewType) -> Result {
        out.give(Datatype::clone(&*original.get()?))
    }

    fn MPI_Type_commit(datatype: Ptr<Type>) -> Result {
        datatype.get()?.get().map(|datatype| datatype.committed.set(true))
    }

    fn MPI_Type_free(datatype: Ptr<Type>) -> Result {
        datatype.free()
    }
);
