//! What the IR has for a function that is traced with symbolic [extents](Extent). `dynamic_shapes` removes it all.

use super::*;

/// A call of a module with dynamic shapes. No pass looks into its body.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ModuleCall {
    pub main: Structure,
    pub results: Vec<TensorType>,
}

impl Op {
    /// Whether the op has a symbolic extent that its result's type need not show.
    pub(crate) fn has_symbolic_attribute(&self) -> bool {
        let in_edges =
            |low: i64, high: i64| Extent::from(low).is_symbolic() || Extent::from(high).is_symbolic();
        let in_window = |window: &[WindowAxis]| {
            window.iter().any(|it| is_symbolic(&[it.size]) || in_edges(it.low, it.high))
        };
        match self {
            Op::Slice { starts, limits, .. } => is_symbolic(starts) || is_symbolic(limits),
            Op::Pad(axes) => axes.iter().any(|it| in_edges(it.low, it.high)),
            Op::ReduceWindow(window) | Op::SelectAndScatter(window) => in_window(window),
            Op::Convolution(conv) => in_window(&conv.window),
            Op::Extent(_) | Op::ModuleCall(_) => true,
            _ => false,
        }
    }
}

impl Builder {
    /// An array of type `ty` that is filled with the value of an extent.
    pub fn full_of(&mut self, ty: &TensorType, extent: Extent) -> Value {
        if let Some(number) = extent.number() {
            return self.full(ty, number as f64);
        }
        let wide = self.emit(Op::Extent(extent), &[]);
        let scalar = self.convert(wide, ty.dtype);
        self.broadcast(scalar, &ty.shape, &[])
    }
}
