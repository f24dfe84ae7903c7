//! The predefined datatypes of C and C++.

use std::rc::Rc;

use super::{Datatype, Piece, Type};
use crate::kernels::{LONG_DOUBLE_SIZE, Scalar};

pub fn define_predefined() {
    use Scalar::{Bool, Byte, Complex, LocatedInteger, LocatedReal, Real, Signed, Unsigned};

    let char = if std::ffi::c_char::MIN == 0 { Unsigned(1) } else { Signed(1) };
    let basic: [(&[usize], Scalar); 17] = [
        (&[0x240, 0x244], Signed(1)),
        (&[0x241, 0x245], Unsigned(1)),
        (&[0x208, 0x248], Signed(2)),
        (&[0x20c, 0x249], Unsigned(2)),
        (&[0x209, 0x250], Signed(4)),
        (&[0x20d, 0x251], Unsigned(4)),
        (&[0x201, 0x202, 0x203, 0x20a, 0x20b, 0x258], Signed(8)),
        (&[0x20e, 0x20f, 0x259], Unsigned(8)),
        (&[0x210], Real(4)),
        (&[0x214], Real(8)),
        (&[0x220], Real(LONG_DOUBLE_SIZE)),
        (&[0x212, 0x213], Complex(4)),
        (&[0x216, 0x217], Complex(8)),
        (&[0x224, 0x225], Complex(LONG_DOUBLE_SIZE)),
        (&[0x238, 0x239], Bool),
        (&[0x247], Byte),
        (&[0x243], char),
    ];
    for (handles, scalar) in basic {
        let datatype = Rc::new(match scalar {
            Signed(size) | Unsigned(size) | Real(size) => Datatype::basic(size, size, Some(scalar)),
            Complex(size) => Datatype::basic(2 * size, size, Some(scalar)),
            _ => Datatype::basic(1, 1, Some(scalar)),
        });
        handles.iter().for_each(|&handle| Type::from_raw(handle).define(datatype.clone()));
    }
    // MPI_PACKED and MPI_WCHAR.
    for (handle, size) in [(0x207, 1), (0x23c, size_of::<libc::wchar_t>())] {
        Type::from_raw(handle).define(Datatype::basic(size, size, None));
    }
    for (handle, size, scalar) in [
        (0x228, 4, LocatedReal as fn(usize) -> Scalar),
        (0x229, 8, LocatedReal),
        (0x22a, 8, LocatedInteger),
        (0x22b, 4, LocatedInteger),
        (0x22c, 2, LocatedInteger),
        (0x22d, LONG_DOUBLE_SIZE, LocatedReal),
    ] {
        let field =
            |offset, size| Piece::block(offset, 1, Datatype::basic(size, size, None).into());
        let pair = Datatype::of(vec![field(0, size), field(size.max(4) as isize, 4)]);
        let Ok(pair) = pair else { unreachable!("a pair is small") };
        let pair = Datatype { scalar: Some(scalar(size)), committed: true.into(), ..pair };
        Type::from_raw(handle).define(pair);
    }
}
