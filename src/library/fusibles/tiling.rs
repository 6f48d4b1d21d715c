//! How much a kernel takes on in one step.

/// The extents of one step of a kernel. By default, the kernel chooses them from its operands' shapes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tiling(Option<[usize; 3]>);

impl Tiling {
    /// Tiles of the result of `rows` by `columns`, and steps of `depth` along the contracted axis. Each is cut down to
    /// what the arrays have.
    pub const fn new(rows: usize, columns: usize, depth: usize) -> Self {
        Self(Some([rows, columns, depth]))
    }

    /// Returns the given extents, or else equal shares of `whole` of at most `largest`, so that tiles hardly overlap.
    pub(super) fn extents(self, whole: [usize; 3], largest: [usize; 3]) -> [usize; 3] {
        let share = |extent: usize, largest: usize| extent.div_ceil(extent.div_ceil(largest));
        self.0.unwrap_or([0, 1, 2].map(|axis| share(whole[axis].max(1), largest[axis].max(1))))
    }
}
