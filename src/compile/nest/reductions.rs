//! Nests that accumulate: reductions, windows, prefix scans, matrix products and convolutions.

use super::graph::{Expr, Id};
use super::index::{Index, Point};
use super::schedule::SHORTEST_REORDERED_REDUCTION;
use super::{Accumulator, NestBuilder, Role, contracted_size, reduced_sizes};
use crate::common::*;
use crate::interpret::is_running_total;
use crate::ir::*;
use tracelo_runtime::execute::BufferId;

impl NestBuilder<'_> {
    /// Writes the results of a `reduce` or a `reduce_window`.
    pub fn reduction(&mut self, result: Value, outs: &[BufferId], first_result_is_used: bool) {
        let (body, inst) = (self.body, self.enter(result));
        let (shape, sizes) = (body.shape(result), self.limits.needed(body, result));
        let inits = self.inits(inst);
        let (point, elements) = if let Some((scanned, backwards)) = scanned_axis(body, inst) {
            let role = |axis| if axis == scanned { Role::Scanned } else { Role::Parallel };
            let mut point: Point = (0..shape.len()).map(|axis| self.dim(&sizes[axis], role(axis))).collect();
            if backwards {
                point[scanned] = Index::constant(shape[scanned] as i64 - 1) - point[scanned].clone();
            }
            let element = self.element(inst.operands[0], &point);
            (point, vec![self.nest.graph.convert(element, body.tensor(result).dtype)])
        } else {
            let point = self.dims(&sizes, Role::Parallel);
            let within = self.dims(&reduced_sizes(body, inst), Role::Reduced);
            let elements = self.reduced_elements(inst, &point, &within, &inits);
            (point, elements)
        };

        let (state, incoming) = (self.state(&inits, Expr::Accumulated), self.state(&inits, Expr::Incoming));
        let mut combined = self.call(&inst.regions[0], &[&state[..], &incoming[..]].concat());
        let graph = &mut self.nest.graph;
        let identity = |(monoid, &init): (Monoid, &Id)| graph.identity(monoid, graph[init].dtype);
        let monoids = inst.regions[0].monoids();
        let mut identities = monoids.map(|all| all.into_iter().zip(&inits).map(identity).collect_vec());
        if !first_result_is_used
            && counts_along_reduction(body, inst)
            && let Some(symmetric) = self.symmetric_arg_extremum(&state, &incoming, &combined)
        {
            // Combining the init with itself changes nothing, so it serves as an identity.
            (combined, identities) = (symmetric, Some(inits.clone()));
        }
        let is_rounded_sum = inst.regions[0].has_rounded_sum();
        self.accumulate(&inits, &elements, &combined, identities.as_deref(), is_rounded_sum);
        for ((&out, &result), value) in outs.iter().zip(&inst.results).zip(state) {
            self.store(out, result, &point, value, None);
        }
    }

    /// Writes a reduction of a few elements as an ordinary expression.
    pub(super) fn unrolled_reduction(&mut self, inst: &Inst, point: &[Index]) -> Id {
        let (inits, shape) = (self.inits(inst), reduced_shape(self.body, inst));
        let mut state = inits.clone();
        for position in 0..shape.iter().product::<usize>() {
            let within = self.nest.graph.unflatten(Index::constant(position as i64), &shape);
            state.extend(self.reduced_elements(inst, point, &within, &inits));
            state = self.call(&inst.regions[0], &state);
        }
        state[0]
    }

    /// Writes a product of a few terms as an ordinary expression.
    pub(super) fn unrolled_product(&mut self, inst: &Inst, dot: &Dot, point: &[Index]) -> Id {
        let (shape, [lhs, rhs]) = (reduced_shape(self.body, inst), [inst.operands[0], inst.operands[1]]);
        let mut sum = self.nest.graph.constant(dot.dtype, 0);
        for position in 0..shape.iter().product::<usize>() {
            let term = self.nest.graph.unflatten(Index::constant(position as i64), &shape);
            let (left, right) = dot_points(dot, [lhs, rhs].map(|it| self.body.shape(it).len()), point, &term);
            let (left, right) = (self.element(lhs, &left), self.element(rhs, &right));
            let product = self.nest.graph.binary(BinaryOp::Mul, left, right);
            sum = self.nest.graph.binary(BinaryOp::Add, sum, product);
        }
        sum
    }

    /// Writes the result of a `dot_general` or a `convolution`. `result` may also be a transpose of one.
    pub fn contraction(&mut self, result: Value, out: BufferId) {
        let (body, mut inst) = (self.body, self.enter(result));
        let stored_at = self.dims_of(result);
        let mut point = stored_at.clone();
        if let Op::Transpose { permutation } = &inst.op {
            permutation.iter().zip(&stored_at).for_each(|(&axis, index)| point[axis] = index.clone());
            inst = self.enter(inst.operands[0]);
        }
        let (lhs, rhs) = (inst.operands[0], inst.operands[1]);
        let (dtype, mut padding) =
            (body.tensor(result).dtype, vec![Padding::default(); body.shape(lhs).len()]);
        let (left, right) = match &inst.op {
            Op::DotGeneral(dot) => {
                let term = self.dims(&reduced_sizes(body, inst), Role::Reduced);
                dot_points(dot, [lhs, rhs].map(|it| body.shape(it).len()), &point, &term)
            }
            Op::Convolution(conv) => {
                for (&axis, window) in conv.input.spatial.iter().zip(&conv.window) {
                    padding[axis] = window.padding();
                }
                self.convolution_points(inst, conv, &point)
            }
            _ => unreachable!("not a contraction"),
        };
        let zero = [self.nest.graph.constant(dtype, 0)];
        let (left, right) = (self.padded(lhs, &padding, &left, zero[0]), self.element(rhs, &right));
        let (sum, term) = (self.state(&zero, Expr::Accumulated)[0], self.state(&zero, Expr::Incoming)[0]);
        let product = self.nest.graph.binary(BinaryOp::Mul, left, right);
        let combined = self.nest.graph.binary(BinaryOp::Add, sum, term);
        self.accumulate(&zero, &[product], &[combined], Some(&zero), dtype.is_float());
        let is_long = self.nest.extent(self.nest.dims_with(Role::Reduced)) >= SHORTEST_REORDERED_REDUCTION;
        self.nest.accumulators[0].is_product = is_long && matches!(dtype, DType::F32 | DType::F64);
        self.store(out, result, &stored_at, sum, None);
    }

    /// Returns the points of the input and of the kernel. The first is in the coordinates of the padded input.
    fn convolution_points(&mut self, inst: &Inst, conv: &Convolution, point: &[Index]) -> (Point, Point) {
        let [input, kernel] = [0, 1].map(|side| self.body.shape(inst.operands[side]));
        let (mut left, mut right) =
            (vec![Index::default(); input.len()], vec![Index::default(); kernel.len()]);
        for (spatial, window) in conv.window.iter().enumerate() {
            let tap = self.dim(window.size, Role::Reduced);
            let origin = point[conv.output.spatial[spatial]].clone() * window.stride as i64;
            left[conv.input.spatial[spatial]] = origin + tap.clone() * window.window_dilation as i64;
            right[conv.kernel.spatial[spatial]] =
                if window.reversed { Index::constant(window.size as i64 - 1) - tap } else { tap };
        }
        let (out_feature, in_features) = (&point[conv.output.feature], kernel[conv.kernel.feature]);
        let in_feature = self
            .dim(contracted_size(self.body, inst, [conv.input.feature, conv.kernel.feature]), Role::Reduced);
        let mut group =
            |count: usize| self.nest.graph.div_mod(out_feature, (kernel[conv.kernel.batch] / count) as i64).0;
        let batch_size = input[conv.input.batch] / conv.batch_group_count;
        left[conv.input.batch] =
            group(conv.batch_group_count) * batch_size as i64 + point[conv.output.batch].clone();
        left[conv.input.feature] = group(conv.feature_group_count) * in_features as i64 + in_feature.clone();
        (right[conv.kernel.batch], right[conv.kernel.feature]) = (out_feature.clone(), in_feature);
        (left, right)
    }

    fn inits(&mut self, inst: &Inst) -> Vec<Id> {
        let init = |(&init, &result): (&Value, &Value)| {
            let init = self.element(init, &[]);
            self.nest.graph.convert(init, self.body.tensor(result).dtype)
        };
        inst.operands[inst.results.len()..].iter().zip(&inst.results).map(init).collect()
    }

    /// Returns the elements that the result at `point` combines at the position `within` its reduced axes or window.
    fn reduced_elements(&mut self, inst: &Inst, point: &[Index], within: &[Index], inits: &[Id]) -> Vec<Id> {
        let (source, padding): (Point, Vec<_>) = match &inst.op {
            Op::ReduceWindow(window) => {
                let along = |(axis, window): (usize, &WindowAxis)| {
                    let origin = point[axis].clone() * window.stride as i64;
                    (origin + within[axis].clone() * window.window_dilation as i64, window.padding())
                };
                window.iter().enumerate().map(along).unzip()
            }
            Op::Reduce { dimensions } => {
                let (mut kept, mut reduced) = (point.iter(), within.iter());
                let axes = 0..point.len() + within.len();
                let source = axes
                    .filter_map(|axis| if dimensions.contains(&axis) { reduced.next() } else { kept.next() });
                source.map(|index| (index.clone(), Padding::default())).unzip()
            }
            _ => unreachable!("not a reduction"),
        };
        let inputs = inst.operands.iter().zip(inits);
        inputs.map(|(&input, &init)| self.padded(input, &padding, &source, init)).collect()
    }

    /// Makes the nodes for one side of a combiner's inputs, with the types of `like`.
    fn state(&mut self, like: &[Id], side: fn(usize) -> Expr) -> Vec<Id> {
        let (graph, mut count) = (&mut self.nest.graph, 0);
        let make = |&like: &Id| {
            let dtype = graph[like].dtype;
            graph.assemble(dtype, |graph, _, _| {
                count += 1;
                graph.node(side(count - 1), dtype.real())
            })
        };
        like.iter().map(make).collect()
    }

    fn accumulate(
        &mut self,
        inits: &[Id],
        elements: &[Id],
        combined: &[Id],
        identities: Option<&[Id]>,
        is_rounded_sum: bool,
    ) {
        let parts = |ids: &[Id]| ids.iter().flat_map(|&id| self.nest.graph.parts(id)).collect_vec();
        let (inits, elements, combined, identities) =
            (parts(inits), parts(elements), parts(combined), identities.map(parts));
        self.nest.accumulators = (0..inits.len())
            .map(|i| Accumulator {
                init: inits[i],
                element: elements[i],
                combined: combined[i],
                is_rounded_sum,
                is_product: false,
                identity: identities.as_ref().map(|identities| identities[i]),
            })
            .collect();
    }

    /// Replaces the usual combiner of argmax or argmin by one that finds the same index in any order.
    /// The usual one prefers its left input among NaNs, which is the lower index only when reducing in order.
    fn symmetric_arg_extremum(&mut self, state: &[Id], incoming: &[Id], combined: &[Id]) -> Option<Vec<Id>> {
        use BinaryOp::{And, Or};
        let (&[a, i], &[b, j]) = (state, incoming) else { return None };
        let graph = &mut self.nest.graph;
        let (a_is_nan, b_is_nan) = (graph.compare(Direction::Ne, a, a), graph.compare(Direction::Ne, b, b));
        let (equal, earlier) = (graph.compare(Direction::Eq, a, b), graph.compare(Direction::Lt, i, j));
        let wins_tie = graph.binary(And, equal, earlier);
        for direction in [Direction::Gt, Direction::Lt] {
            let beyond = graph.compare(direction, a, b);
            let beyond_or_nan = graph.binary(Or, beyond, a_is_nan);
            let is_usual = |graph: &mut super::Graph, wins: Id| {
                let keeps_index = graph.binary(Or, wins, wins_tie);
                combined == [graph.select(wins, a, b), graph.select(keeps_index, i, j)]
            };
            if is_usual(graph, beyond_or_nan) || (graph[a].dtype.is_integer() && is_usual(graph, beyond)) {
                let b_is_number = graph.unary(UnaryOp::Not, b_is_nan);
                let nan_may_win = graph.binary(Or, b_is_number, earlier);
                let nan_wins = graph.binary(And, a_is_nan, nan_may_win);
                let number_wins = graph.binary(Or, beyond, wins_tie);
                let wins = graph.binary(Or, number_wins, nan_wins);
                return (!graph[a].dtype.is_complex())
                    .then(|| vec![graph.select(wins, a, b), graph.select(wins, i, j)]);
            }
        }
        None
    }
}

/// Returns the points of two operands of these ranks that make one term of the result at `point`.
fn dot_points(dot: &Dot, [lhs, rhs]: [usize; 2], point: &[Index], term: &[Index]) -> (Point, Point) {
    let (mut left, mut right) = (vec![Index::default(); lhs], vec![Index::default(); rhs]);
    let mut point = point.iter().cloned();
    for ((&l, &r), index) in dot.lhs_batching.iter().zip(&dot.rhs_batching).zip(&mut point) {
        (left[l], right[r]) = (index.clone(), index);
    }
    dot.lhs_free(lhs).into_iter().zip(&mut point).for_each(|(axis, index)| left[axis] = index);
    dot.rhs_free(rhs).into_iter().zip(&mut point).for_each(|(axis, index)| right[axis] = index);
    for ((&l, &r), index) in dot.lhs_contracting.iter().zip(&dot.rhs_contracting).zip(term) {
        (left[l], right[r]) = (index.clone(), index.clone());
    }
    (left, right)
}

/// The extents that a `reduce`, a `reduce_window` or a `dot_general` reduces over for each element of its result.
pub(crate) fn reduced_shape(body: &Body, inst: &Inst) -> Dims {
    match &inst.op {
        Op::ReduceWindow(window) => window.iter().map(|axis| axis.size).collect(),
        Op::DotGeneral(dot) => permuted(body.shape(inst.operands[0]), &dot.lhs_contracting),
        Op::Reduce { dimensions } => {
            let axes = body.shape(inst.operands[0]).iter().enumerate();
            axes.filter(|(axis, _)| dimensions.contains(axis)).map(|(_, &extent)| extent).collect()
        }
        _ => unreachable!("not a reduction"),
    }
}

/// Whether the second input of a `reduce` is the position along the one reduced axis, starting from 0.
fn counts_along_reduction(body: &Body, inst: &Inst) -> bool {
    let (Op::Reduce { dimensions }, &[_, positions, _, first]) = (&inst.op, &inst.operands[..]) else {
        return false;
    };
    let is_iota = |op: &Op| matches!(op, Op::Iota { ty, dimension } if dimensions[..] == [*dimension] && matches!(ty.dtype, DType::I32 | DType::I64 | DType::U32 | DType::U64));
    body.definition(positions).is_some_and(|inst| is_iota(&inst.op))
        && body.splat(first).is_some_and(|zero| zero.bits_at(0) == 0)
}

/// Returns the axis of a `reduce_window` that is a prefix scan, and whether it runs from the end.
pub(crate) fn scanned_axis(body: &Body, inst: &Inst) -> Option<(usize, bool)> {
    let (Op::ReduceWindow(window), &[input, init]) = (&inst.op, &inst.operands[..]) else { return None };
    let mut moving = window.iter().enumerate().filter(|(_, axis)| **axis != WindowAxis::of_size(1));
    let (axis, along) = moving.next().filter(|_| moving.next().is_none())?;
    let whole = WindowAxis::of_size(body.shape(input)[axis]);
    let reach = whole.size as i64 - 1;
    let backwards = *along == WindowAxis { high: reach, ..whole };
    let is_running = backwards || *along == WindowAxis::running(whole.size);
    (is_running && is_running_total(body, init, &inst.regions[0], backwards)).then_some((axis, backwards))
}
