//! What the IR has for a function that is traced with symbolic [extents](Extent). `dynamic_shapes` removes it all.

use super::*;

/// A call of a module with dynamic shapes. No pass looks into its body.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ModuleCall {
    pub main: Structure,
    pub results: Vec<TensorType>,
}

/// What tracing has taken for granted, because the ranges of the symbols do not decide it. Each call checks it first, so a call
/// fails wherever a trace for its shapes would, even if the op in question is later removed.
#[derive(Clone, Debug)]
pub(crate) struct Assumption {
    /// This is at least zero.
    pub margin: Extent,
    /// What to say if it is not.
    pub failure: String,
    pub location: Location,
}

impl Body {
    /// Returns the extents that must be at least zero for an instruction to be valid. Type inference refuses only those that are
    /// negative for every value of the symbols.
    pub(crate) fn margins(&self, inst: &Inst) -> Vec<Extent> {
        let input = || self.shape(inst.operands[0]);
        let gaps = |large: &[usize], small: &[usize]| {
            large.iter().zip(small).map(|(&large, &small)| Extent::from(large) - small).collect_vec()
        };
        let result = || self.shape(inst.results[0]).iter().map(|&extent| Extent::from(extent)).collect_vec();
        match &inst.op {
            Op::Iota { .. } | Op::BroadcastInDim { .. } | Op::Pad(_) => result(),
            Op::Reshape { shape } => {
                let excess = Extent::count(shape) - Extent::count(input());
                [result(), vec![excess, -excess]].concat()
            }
            Op::Slice { starts, limits, .. } => {
                [starts.iter().copied().map_into().collect(), gaps(limits, starts), gaps(input(), limits)]
                    .concat()
            }
            Op::DynamicSlice { sizes } => gaps(input(), sizes),
            Op::DynamicUpdateSlice => gaps(input(), self.shape(inst.operands[1])),
            Op::TopK { .. } => gaps(input(), self.shape(inst.results[0])),
            Op::Convert(dtype) if dtype.is_integer() && dtype.bits() < 64 => {
                let Some(&Op::Extent(extent)) = self.definition(inst.operands[0]).map(|it| &it.op) else {
                    return Vec::new();
                };
                let least = if dtype.kind() == Kind::Signed { -1i64 << (dtype.bits() - 1) } else { 0 };
                vec![extent - least, -extent + (least + (1 << dtype.bits()) - 1)]
            }
            _ => Vec::new(),
        }
    }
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
