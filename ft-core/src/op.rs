//! Operators for reductions.

use std::ops;

/// An associative way to combine two elements.
///
/// It need not be commutative: `lower` always comes from lower ranks than `higher`. Any closure of
/// two elements is one.
pub trait Op<T>: Send + Sync {
    /// Combines two elements.
    fn combine(&self, lower: T, higher: T) -> T;
}

impl<T, F: Fn(T, T) -> T + Send + Sync> Op<T> for F {
    fn combine(&self, lower: T, higher: T) -> T {
        self(lower, higher)
    }
}

macro_rules! operators {
    ($($(#[$doc:meta])* $name:ident: $bound:path => |$a:ident, $b:ident| $body:expr;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub struct $name;

        impl<T: $bound> Op<T> for $name {
            #[inline]
            fn combine(&self, $a: T, $b: T) -> T {
                $body
            }
        }
    )*};
}

operators! {
    /// Addition. Overflow does what `+` does.
    Sum: ops::Add<Output = T> => |a, b| a + b;
    /// Multiplication. Overflow does what `*` does.
    Product: ops::Mul<Output = T> => |a, b| a * b;
    /// The least element. A NaN wins, so that it is not hidden.
    Min: PartialOrd => |a, b| if b < a || is_nan(&b) { b } else { a };
    /// The greatest element. A NaN wins, so that it is not hidden.
    Max: PartialOrd => |a, b| if b > a || is_nan(&b) { b } else { a };
    /// Bitwise AND.
    BitAnd: ops::BitAnd<Output = T> => |a, b| a & b;
    /// Bitwise OR.
    BitOr: ops::BitOr<Output = T> => |a, b| a | b;
    /// Bitwise exclusive OR.
    BitXor: ops::BitXor<Output = T> => |a, b| a ^ b;
}

fn is_nan<T: PartialOrd>(value: &T) -> bool {
    value.partial_cmp(value).is_none()
}
