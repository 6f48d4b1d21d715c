//! Looks through the ops that only move elements, and finds along which axes an array repeats itself.

use num_integer::gcd;

use crate::common::*;
use crate::ir::*;

/// An array as some views show it. An elementwise op can be taken apart below them, since they apply to its operands alike.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Viewed {
    pub source: Value,
    /// The results of the views, with the last one to be applied first.
    views: Vec<Value>,
}

/// How an operand of a product is taken as a matrix: its axes in an `order` that ends with the `contracted` ones, which are joined.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Arrangement {
    pub order: Dims,
    pub contracted: usize,
}

/// For each axis of an array, the length of the aligned runs along which its elements stay the same.
pub(super) type Runs = Dims;

fn is_followed(op: &Op) -> bool {
    op.is_view() && !matches!(op, Op::Reverse { .. })
}

impl Viewed {
    pub fn of(body: &Body, value: Value) -> Self {
        Self { source: value, views: Vec::new() }.instead(body, value)
    }

    /// Returns another array of the source's shape, as these views show it.
    pub fn instead(&self, body: &Body, mut source: Value) -> Self {
        let mut views = self.views.clone();
        while let Some(inst) = body.definition(source).filter(|inst| is_followed(&inst.op)) {
            views.push(source);
            source = inst.operands[0];
        }
        Self { source, views }
    }

    fn views<'a>(&self, body: &'a Body) -> impl Iterator<Item = &'a Inst> {
        self.views.iter().rev().filter_map(|&view| body.definition(view))
    }

    pub fn shape<'a>(&self, body: &'a Body) -> &'a [usize] {
        body.shape(self.views.first().copied().unwrap_or(self.source))
    }

    /// `all` has the [`runs`] of the body's values.
    pub fn runs(&self, body: &Body, all: &[Runs]) -> Runs {
        self.views(body).fold(all[self.source.index()].clone(), |runs, view| viewed_runs(body, view, &runs))
    }

    pub fn emit(&self, b: &mut Builder, rewriter: &Rewriter) -> Value {
        self.views(rewriter.source).fold(rewriter.get(self.source), |x, view| {
            b.emit(view.op.clone(), &[&[x], &rewriter.all(&view.operands[1..])[..]].concat())
        })
    }

    pub fn emit_as_f32(&self, b: &mut Builder, rewriter: &Rewriter) -> Value {
        let own = self.emit(b, rewriter);
        b.convert(own, DType::F32)
    }
}

impl Arrangement {
    pub fn new(free: &[usize], contracted: &[usize]) -> Self {
        Self { order: [free, contracted].concat().into(), contracted: contracted.len() }
    }

    /// Takes over the transpositions that `value` ends with, so that a matrix is the same however it was turned. Returns the array
    /// before them.
    pub fn absorb_transpositions(&mut self, body: &Body, mut value: Value) -> Value {
        while let Some(Inst { op: Op::Transpose { permutation }, operands, .. }) = body.definition(value) {
            (self.order, value) = (permuted(permutation, &self.order), operands[0]);
        }
        value
    }

    pub fn contracted_axes(&self) -> &[usize] {
        &self.order[self.order.len() - self.contracted..]
    }

    /// Returns the free axes' extents, and then the depth.
    pub fn shape(&self, shape: &[usize]) -> Dims {
        let (free, contracted) = self.order.split_at(self.order.len() - self.contracted);
        free.iter()
            .map(|&axis| shape[axis])
            .chain([contracted.iter().map(|&axis| shape[axis]).product()])
            .collect()
    }

    pub fn emit(&self, b: &mut Builder, x: Value) -> Value {
        let (shape, ordered) = (self.shape(b.shape(x)), b.transpose(x, &self.order));
        b.reshape(ordered, &shape)
    }

    /// Returns the length of an array's runs along the depth.
    pub fn run(&self, shape: &[usize], runs: &[usize]) -> usize {
        let contracted = self.contracted_axes();
        let [shape, runs]: [Dims; 2] = [shape, runs].map(|all| permuted(all, contracted));
        reshaped_runs(&shape, &runs, &[shape.iter().product()])[0]
    }
}

/// Returns the runs of each of a body's values, as far as broadcasts and splats tell.
pub(super) fn runs(body: &Body) -> Vec<Runs> {
    let mut all = body.values().map(|value| Dims::from_elem(1, body.ty(value).rank())).collect_vec();
    for inst in &body.insts {
        let &[result] = &inst.results[..] else { continue };
        let Some(ty) = body.ty(result).as_tensor().filter(|ty| ty.len() > 0) else { continue };
        let of = |operand: &Value| &all[operand.index()];
        all[result.index()] = match &inst.op {
            Op::Constant(literal) if literal.as_splat().is_some() => ty.shape.clone(),
            op if is_followed(op) => viewed_runs(body, inst, of(&inst.operands[0])),
            op if op.is_elementwise() => {
                let along = |axis: usize| {
                    inst.operands
                        .iter()
                        .filter_map(|it| of(it).get(axis))
                        .fold(ty.shape[axis], |a, &b| gcd(a, b))
                };
                (0..ty.rank()).map(along).collect()
            }
            _ => continue,
        };
    }
    all
}

fn viewed_runs(body: &Body, view: &Inst, runs: &[usize]) -> Runs {
    let (from, to) = (body.shape(view.operands[0]), body.shape(view.result()));
    // A part of an axis keeps the runs that it is aligned with.
    let cut = |axis: usize, start: usize| {
        if runs[axis] == from[axis] { to[axis] } else { gcd(gcd(runs[axis], start), to[axis]) }
    };
    match &view.op {
        Op::Transpose { permutation } => permuted(runs, permutation),
        Op::BroadcastInDim { dimensions, .. } => {
            let source =
                |axis: usize| dimensions.iter().position(|&it| it == axis).filter(|&it| from[it] > 1);
            (0..to.len()).map(|axis| source(axis).map_or(to[axis], |it| runs[it])).collect()
        }
        Op::Slice { starts, strides, .. } => {
            (0..to.len()).map(|axis| cut(axis, if strides[axis] == 1 { starts[axis] } else { 1 })).collect()
        }
        Op::DynamicSlice { .. } => {
            (0..to.len()).map(|axis| cut(axis, usize::from(from[axis] != to[axis]))).collect()
        }
        _ => reshaped_runs(from, runs, to),
    }
}

/// An element's row-major position has some digits that make no difference to it: those whose place values lie in a few spans.
/// An axis of the new shape repeats as far as it lies in such a span.
fn reshaped_runs(from: &[usize], runs: &[usize], to: &[usize]) -> Runs {
    let stride = |shape: &[usize], axis: usize| shape[axis + 1..].iter().product::<usize>();
    let spans = (0..from.len())
        .rev()
        .filter(|&axis| runs[axis] > 1)
        .map(|axis| (stride(from, axis), stride(from, axis) * runs[axis]));
    let spans = spans.coalesce(|a, b| if a.1 == b.0 { Ok((a.0, b.1)) } else { Err((a, b)) }).collect_vec();
    let along = |axis: usize| {
        let own = stride(to, axis);
        let within = spans.iter().filter(|(low, high)| own.is_multiple_of(*low) && high.is_multiple_of(own));
        within.map(|span| gcd(span.1 / own, to[axis])).max().unwrap_or(1)
    };
    (0..to.len()).map(along).collect()
}
