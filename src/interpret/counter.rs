//! The counters of loops, and the places that follow from them.

use super::{Datum, constant_of, run};
use crate::channels::Environment;
use crate::common::*;
use crate::ir::*;
use tracelo_runtime::tensor::Codec;

/// This bounds the time that it takes to follow a counter through every iteration.
const MOST_FOLLOWED_ITERATIONS: usize = 1 << 17;

/// The carry that counts a loop's iterations.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Counter {
    pub position: usize,
    pub trip_count: usize,
    start: i128,
    stride: i128,
}

fn integer_of(body: &Body, value: Value) -> Option<i128> {
    let tensor = constant_of(body, value).filter(|tensor| tensor.dtype().is_integer())?;
    Some(Codec::new(tensor.dtype()).integer(tensor.bits_at(0)))
}

/// Returns the symbolic extent that a scalar is, if it is one in a type that holds it.
fn extent_of(body: &Body, value: Value) -> Option<Extent> {
    let inst = body.definition(value)?;
    match inst.op {
        Op::Extent(extent) => Some(extent),
        Op::Convert(DType::I64) => extent_of(body, inst.operands[0]),
        Op::Convert(DType::I32) => extent_of(body, inst.operands[0]).filter(|extent| extent.fits_i32()),
        _ => None,
    }
}

impl Counter {
    /// The counter's value after this number of `iterations`.
    pub fn after(&self, iterations: usize) -> i128 {
        self.start + iterations as i128 * self.stride
    }

    /// Finds the counter of a `while` in `body`: a carry that starts at a constant, advances by a constant, and is
    /// compared with a constant.
    pub fn of(body: &Body, inst: &Inst) -> Option<Self> {
        Self::tested_by(body, inst, inst.regions[0].body.results[0])
    }

    /// Returns the trip count of a `while` whose first carry counts from a constant up to a symbolic extent.
    pub fn symbolic_trip_count(body: &Body, inst: &Inst) -> Option<Extent> {
        let [condition, step] = [0, 1].map(|region| &*inst.regions[region].body);
        let test = condition.definition(condition.results[0]).filter(|_| !condition.has_effects())?;
        let (Op::Compare { direction: Direction::Lt, .. }, &[count, end]) = (&test.op, &test.operands[..])
        else {
            return None;
        };
        let advance = step.operands_of(*step.results.first()?, Op::Binary(BinaryOp::Add))?;
        (count == condition.params[0] && advance[0] == step.params[0] && integer_of(step, advance[1])? == 1)
            .then_some(())?;
        let captured = condition.params[inst.operands.len()..].iter().position(|&param| param == end);
        let end = captured
            .map_or_else(|| extent_of(condition, end), |it| extent_of(body, inst.regions[0].captures[it]))?;
        Some((end - i32::try_from(integer_of(body, inst.operands[0])?).ok()?).max(0))
    }

    /// Returns a bound on the trip count of a `while` whose condition is a conjunction with such a comparison in it.
    pub fn bound(body: &Body, inst: &Inst) -> Option<usize> {
        let condition = &inst.regions[0].body;
        let mut is_required = vec![false; condition.value_count()];
        is_required[condition.results[0].index()] = true;
        let tests = condition.insts.iter().rev().filter_map(|test| {
            let result = test.results.first().copied().filter(|result| is_required[result.index()])?;
            let is_conjunction = test.op == Op::Binary(BinaryOp::And);
            test.operands.iter().for_each(|part| is_required[part.index()] |= is_conjunction);
            Self::tested_by(body, inst, result)
        });
        tests.map(|counter| counter.trip_count).min()
    }

    /// Returns each start's value in every iteration, if they all follow from the count. The scalar ops that lead there run
    /// once, on vectors with an element for each iteration.
    pub fn follow(&self, step: &Body, starts: &[Value]) -> Option<Vec<Vec<i64>>> {
        let iterations = Some(self.trip_count).filter(|&count| count <= MOST_FOLLOWED_ITERATIONS)?;
        let (count, mut b) = (step.params[self.position], Builder::default());
        let ty = TensorType::new(DType::I64, &[iterations]);
        let counts = b.param(ty.clone());
        let mut vectors = FxHashMap::from_iter([(count, b.convert(counts, step.tensor(count).dtype))]);
        let is_needed = step.values_needed_for(starts.iter().copied());
        for inst in step.insts.iter().filter(|inst| inst.is_needed(&is_needed)) {
            let inputs: Vec<Value> =
                inst.inputs().map(|it| vectors.get(&it).copied()).collect::<Option<_>>()?;
            let vector = match &inst.op {
                Op::Constant(literal) if literal.ty().rank() == 0 => {
                    b.constant(Literal::splat(literal.as_splat()?.clone(), &[iterations]))
                }
                op if op.is_elementwise() => b.emit(op.clone(), &inputs),
                _ => return None,
            };
            // Generated code need not round floats as the interpreter does.
            Some(b.tensor(vector).dtype).filter(|dtype| dtype.is_integer() || *dtype == DType::Bool)?;
            vectors.insert(inst.result(), vector);
        }
        let body = b.finish(&starts.iter().map(|it| vectors.get(it).copied()).collect::<Option<Vec<_>>>()?);
        let counts = (0..iterations).map(|iteration| self.after(iteration) as i64).collect();
        let counts = Datum::Tensor(Tensor::from_vec::<i64>(ty, counts));
        let found = run(&body, vec![counts], &Environment::default()).ok()?;
        found.iter().map(|starts| starts.tensor().to_indices().ok()).collect()
    }

    /// Returns those of the `carries` that the loop writes one row of in each iteration, until it has written every row once,
    /// and that it never reads. A `scan` stacks its results so.
    pub fn filled_stacks(&self, step: &Body, carries: impl Iterator<Item = usize>) -> Vec<usize> {
        let (readers, mut covers) = (step.live_readers(), FxHashMap::default());
        let is_filled = |&carry: &usize| {
            let (stack, write) = (step.params[carry], step.definition(step.results[carry]));
            let Some(write) = write.filter(|it| it.op == Op::DynamicUpdateSlice) else { return false };
            let (shape, row) = (step.shape(stack), step.shape(write.operands[1]));
            let covers_all = |&start: &Value| {
                let rows = self.follow(step, &[start]).into_iter().flatten().flatten();
                rows.sorted_unstable().eq(0..self.trip_count as i64)
            };
            write.operands[0] == stack
                && [stack, write.result()].iter().all(|value| readers[value.index()] == 1)
                && matches!((shape, row), ([rows, rest @ ..], [1, same @ ..]) if *rows == self.trip_count && rest == same)
                && *covers.entry(write.operands[2]).or_insert_with_key(covers_all)
        };
        carries.filter(is_filled).collect()
    }

    fn tested_by(body: &Body, inst: &Inst, test: Value) -> Option<Self> {
        let (condition, step) = (&inst.regions[0].body, &inst.regions[1].body);
        let test = condition.definition(test).filter(|_| !condition.has_effects())?;
        let Op::Compare { direction, .. } = test.op else { return None };
        let position =
            |side: usize| inst.regions[0].arguments().iter().position(|&param| param == test.operands[side]);
        let (side, counter) = (0..2).find_map(|side| Some((side, position(side)?)))?;
        let (start, bound) =
            (integer_of(body, inst.operands[counter])?, integer_of(condition, test.operands[1 - side])?);

        let advance = step.definition(step.results[counter])?;
        let stride = match (&advance.op, &advance.operands[..]) {
            (Op::Binary(BinaryOp::Add), &[x, y] | &[y, x]) if x == step.params[counter] => {
                integer_of(step, y)?
            }
            (Op::Binary(BinaryOp::Sub), &[x, y]) if x == step.params[counter] => -integer_of(step, y)?,
            _ => return None,
        };
        let gap = bound - start;
        // `facing` is the sign that the stride must have for the counter to approach the bound.
        let facing = match direction {
            Direction::Lt | Direction::Le => 1 - 2 * side as i128,
            Direction::Gt | Direction::Ge => 2 * side as i128 - 1,
            Direction::Ne if stride != 0 && gap % stride == 0 && gap / stride >= 0 => stride.signum(),
            Direction::Ne | Direction::Eq => return None,
        };
        let distance = gap * facing + i128::from(matches!(direction, Direction::Le | Direction::Ge));
        let count = (distance.max(0) as u128)
            .div_ceil(u128::try_from(stride * facing).ok().filter(|&stride| stride > 0)?);
        let (codec, end) =
            (Codec::new(body.tensor(inst.operands[counter]).dtype), start + count as i128 * stride);
        let fits = codec.integer(codec.encode_integer(end)) == end && count < 1 << 53;
        fits.then_some(Self { position: counter, trip_count: count as usize, start, stride })
    }
}
