//! The scalar expressions that a loop nest evaluates at each point. Equal expressions are one node.

use super::index::Index;
use crate::common::*;
use crate::ir::*;
use crate::machine::{binary_cycles, unary_cycles};
use tracelo_runtime::reference::ScalarFunction;

/// A node. Its inputs have smaller ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Id(u32);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Node {
    pub expr: Expr,
    pub dtype: DType,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Expr {
    // The atoms of an `Index`.
    Var {
        dim: usize,
        extent: usize,
    },
    Div(Index, i64),
    Mod(Index, i64),
    Offset {
        value: Id,
        min: i64,
        max: i64,
    },
    /// A product of the atoms of sizes.
    Size(Size),
    /// Another atom, times such a product.
    Times(Id, Size),
    /// An index, lowered to this size if it is above, and then raised to zero.
    Clamped(Index, Size),

    Const(u64),
    /// An index as an integer element.
    Position(Index),
    InRange(Index, i64),
    /// Like `InRange`, for an extent that varies.
    Within(Index, Size),
    /// An element of an operand. Outside the operand the value is arbitrary, and no memory is touched.
    Load {
        operand: usize,
        index: Index,
    },
    Unary(UnaryOp, Id),
    Binary(BinaryOp, Id, Id),
    Compare(Direction, CompareType, Id, Id),
    Select(Id, Id, Id),
    /// A fused multiply-add of `f32` or `f64`.
    Fma(Id, Id, Id),
    Convert(Id),
    /// A float of 6 bits, which no integer is as wide as, is cast to and from the low bits of a byte.
    Bitcast(Id),
    /// A complex number as its two parts. Every complex node is a pair, so generated code sees only real numbers.
    Pair(Id, Id),
    /// One part of the result of a function of complex numbers, which are given by their parts.
    Part {
        function: ScalarFunction,
        arguments: SmallVec<[Id; 4]>,
        part: usize,
    },

    /// The value so far of an accumulator: the left input of a combiner.
    Accumulated(usize),
    /// The right input of a combiner.
    Incoming(usize),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Graph {
    nodes: Vec<Node>,
    ids: FxHashMap<Node, Id>,
    /// Whether any node may hold a size.
    pub(super) has_sizes: bool,
}

impl Id {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl Expr {
    pub fn as_index(&self) -> Option<&Index> {
        match self {
            Expr::Div(index, _) | Expr::Mod(index, _) | Expr::InRange(index, _) => Some(index),
            Expr::Position(index) | Expr::Load { index, .. } => Some(index),
            Expr::Clamped(index, _) | Expr::Within(index, _) => Some(index),
            _ => None,
        }
    }

    pub fn inputs(&self) -> SmallVec<[Id; 4]> {
        match *self {
            Expr::Var { .. } | Expr::Const(_) | Expr::Accumulated(_) | Expr::Incoming(_) => SmallVec::new(),
            Expr::Size(_) => SmallVec::new(),
            Expr::Times(x, _) => [x][..].into(),
            Expr::Div(..)
            | Expr::Mod(..)
            | Expr::InRange(..)
            | Expr::Position(_)
            | Expr::Load { .. }
            | Expr::Clamped(..)
            | Expr::Within(..) => {
                self.as_index().iter().flat_map(|index| &index.terms).map(|term| term.0).collect()
            }
            Expr::Offset { value: x, .. } | Expr::Unary(_, x) | Expr::Convert(x) | Expr::Bitcast(x) => {
                [x][..].into()
            }
            Expr::Binary(_, x, y) | Expr::Compare(_, _, x, y) | Expr::Pair(x, y) => [x, y][..].into(),
            Expr::Select(x, y, z) | Expr::Fma(x, y, z) => [x, y, z][..].into(),
            Expr::Part { ref arguments, .. } => arguments.clone(),
        }
    }
}

impl std::ops::Index<Id> for Graph {
    type Output = Node;

    fn index(&self, id: Id) -> &Node {
        &self.nodes[id.index()]
    }
}

impl Graph {
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// Roughly how many instructions the graph's nodes become.
    pub fn code_size(&self) -> usize {
        let size = |node: &Node| match node.expr {
            // The size of these ops includes their argument reduction, and the rare path for huge arguments.
            Expr::Unary(UnaryOp::Sin | UnaryOp::Cos, _) | Expr::Part { .. } => 100,
            Expr::Unary(op, _) if unary_cycles(op) > unary_cycles(UnaryOp::Exp) => 100,
            Expr::Unary(op, _) if unary_cycles(op) > unary_cycles(UnaryOp::Sqrt) => 30,
            Expr::Binary(BinaryOp::Polygamma | BinaryOp::Zeta, ..) => 400,
            Expr::Binary(BinaryOp::Pow, ..) => 100,
            Expr::Binary(op, ..) if binary_cycles(op) > binary_cycles(BinaryOp::Div) => 30,
            _ => 1,
        };
        self.nodes.iter().map(size).sum()
    }

    pub fn node(&mut self, expr: Expr, dtype: DType) -> Id {
        *self.ids.entry(Node { expr, dtype }).or_insert_with_key(|node| {
            self.nodes.push(node.clone());
            Id(self.nodes.len() as u32 - 1)
        })
    }

    pub fn find(&self, expr: Expr, dtype: DType) -> Option<Id> {
        self.ids.get(&Node { expr, dtype }).copied()
    }

    /// The nodes that `roots` depend on, inputs first.
    pub fn reachable(&self, roots: impl IntoIterator<Item = Id>) -> Vec<Id> {
        let mut live = vec![false; self.len()];
        roots.into_iter().for_each(|root| live[root.index()] = true);
        for (position, node) in self.nodes.iter().enumerate().rev() {
            if live[position] {
                node.expr.inputs().iter().for_each(|input| live[input.index()] = true);
            }
        }
        (0..self.len() as u32).map(Id).filter(|id| live[id.index()]).collect()
    }

    pub fn constant(&mut self, dtype: DType, bits: u128) -> Id {
        let width = dtype.real().bits();
        let mut part = |bits: u128| self.node(Expr::Const((bits & ((1 << width) - 1)) as u64), dtype.real());
        let real = part(bits);
        if dtype.is_complex() {
            let imaginary = part(bits >> width);
            return self.pair(real, imaginary);
        }
        real
    }

    pub fn number(&mut self, dtype: DType, value: f64) -> Id {
        self.constant(dtype, Tensor::scalar(dtype, value).bits_at(0))
    }

    pub fn boolean(&mut self, value: bool) -> Id {
        self.constant(DType::Bool, value.into())
    }

    /// The value of an integer or boolean constant.
    pub fn integer_constant(&self, id: Id) -> Option<i128> {
        let Node { expr: Expr::Const(bits), dtype } = self[id] else { return None };
        let unused = 128 - dtype.bits();
        match dtype.kind() {
            Kind::Signed => Some(i128::from(bits) << unused >> unused),
            Kind::Unsigned | Kind::Bool => Some(bits.into()),
            Kind::Float | Kind::Complex => None,
        }
    }

    /// The value of an `f32` or `f64` constant.
    pub fn float_constant(&self, id: Id) -> Option<f64> {
        match self[id] {
            Node { expr: Expr::Const(bits), dtype: DType::F32 } => Some(f32::from_bits(bits as u32).into()),
            Node { expr: Expr::Const(bits), dtype: DType::F64 } => Some(f64::from_bits(bits)),
            _ => None,
        }
    }

    pub fn position(&mut self, index: Index, dtype: DType) -> Id {
        let narrow = if self.is_within(&index, i32::MAX.into()) { DType::I32 } else { DType::I64 };
        let integer = if dtype.is_integer() { dtype } else { narrow };
        let position = if index.terms.is_empty() {
            self.constant(integer, index.constant as u128)
        } else {
            self.node(Expr::Position(index), integer)
        };
        self.convert(position, dtype)
    }

    pub fn load(&mut self, operand: usize, index: Index, dtype: DType) -> Id {
        self.assemble(dtype, |graph, part, parts| {
            graph.node(Expr::Load { operand, index: index.clone() * parts + part }, dtype.real())
        })
    }

    /// Makes a value from its real parts. `part` is given the number of each part, and how many there are.
    pub fn assemble(&mut self, dtype: DType, mut part: impl FnMut(&mut Self, i64, i64) -> Id) -> Id {
        if dtype.is_complex() {
            let (real, imaginary) = (part(self, 0, 2), part(self, 1, 2));
            self.pair(real, imaginary)
        } else {
            part(self, 0, 1)
        }
    }

    pub fn pair(&mut self, real: Id, imaginary: Id) -> Id {
        let dtype = if self[real].dtype == DType::F64 { DType::C128 } else { DType::C64 };
        self.node(Expr::Pair(real, imaginary), dtype)
    }

    /// The two parts of a complex value, or else the value itself.
    pub fn parts(&self, id: Id) -> SmallVec<[Id; 4]> {
        match self[id].expr {
            Expr::Pair(real, imaginary) => [real, imaginary][..].into(),
            _ => [id][..].into(),
        }
    }
}
