//! The geometry of a Cartesian topology.

#[derive(Clone, Copy)]
pub struct Axis {
    pub len: usize,
    pub periodic: bool,
}

impl Axis {
    /// `coordinate`, wrapped if the axis is periodic. `None` if it lies off the axis.
    pub fn wrap(self, coordinate: i64) -> Option<usize> {
        let wrapped = coordinate.rem_euclid(self.len as i64);
        (self.periodic || wrapped == coordinate).then_some(wrapped as usize)
    }
}

/// The axes of a grid whose ranks are in row-major order.
#[derive(Clone)]
pub struct Grid(pub Vec<Axis>);

impl Grid {
    /// How far apart in rank the neighbours along an axis are.
    pub fn stride(&self, axis: usize) -> usize {
        self.0[axis + 1..].iter().map(|axis| axis.len).product()
    }

    pub fn coordinate(&self, rank: usize, axis: usize) -> usize {
        rank / self.stride(axis) % self.0[axis].len
    }
}
