//! Instruments a function to report where its NaNs come from.
//!
//! Each value gets a scalar beside it, its *origin*: the number of the op in which its NaNs began. An op passes on the
//! lowest origin among its operands, or else its own number. So a NaN that is computed and then discarded, as by a
//! `select`, is never blamed.

use super::function;
use crate::common::*;
use crate::ir::*;
use crate::passes::term::formula;
use crate::passes::{Pass, TO_COMPUTATIONS, run_on_body};

/// The origin of a value that holds no NaN.
const NONE: f64 = i32::MAX as f64;

/// The message and the location for each origin, by its number.
#[derive(Default)]
pub(crate) struct NanOrigins(Vec<(String, Location)>);

impl NanOrigins {
    /// Gives the function one more result: the origin of its results' NaNs.
    pub fn track(program: &mut Program, name: &str) -> Result<Self> {
        let passes = [TO_COMPUTATIONS, &[Pass::Inline]].concat();
        let (body, mut origins) = (run_on_body(&passes, &program.function(name)?.body)?, Self::default());
        let tracked = function(body.types(&body.params), |b, params| {
            let mut given = Vec::new();
            for (position, &param) in params.iter().enumerate() {
                let own = origins.number(b, format!("input {position} holds a NaN"));
                given.push(origin(b, param, own));
            }
            let mut results = origins.write(b, &body, params, &given)?;
            let found: Values = results.drain(body.results.len()..).collect();
            results.push(earliest(b, &found));
            Ok(results)
        })?;
        let entry = program.functions.iter_mut().find(|it| &*it.name == name).expect("it was found above");
        entry.body = tracked.into();
        entry.result_attributes.push(Vec::new());
        entry.result_shardings.push(None);
        Ok(origins)
    }

    /// Fails if `origin`, the extra result of a call, names an op.
    pub fn check(&self, origin: usize) -> Result<()> {
        let Some((what, location)) = self.0.get(origin) else { return Ok(()) };
        Err(Error::new(ErrorKind::CheckFailed, what).at(location))
    }

    fn number(&mut self, b: &mut Builder, what: String) -> Value {
        self.0.push((what, b.location.clone()));
        b.scalar(DType::I32, (self.0.len() - 1) as f64)
    }

    /// Appends `body`, whose arguments have the origins `given`. Returns its results, then their origins.
    fn write(
        &mut self,
        b: &mut Builder,
        body: &Body,
        arguments: &[Value],
        given: &[Value],
    ) -> Result<Values> {
        let (mut values, mut origins) = (Rewriter::new(body, arguments), Rewriter::new(body, given));
        for inst in &body.insts {
            b.location = inst.location.clone();
            let (results, found) = match inst.op {
                Op::While | Op::If | Op::Case | Op::Manual(_) => {
                    let all = self.through_regions(b, inst, &values, &origins)?;
                    (all[..inst.results.len()].into(), all[inst.results.len()..].into())
                }
                _ => {
                    let results = values.copy(b, inst);
                    let found = self.of_plain_op(b, inst, &values, &origins, &results);
                    (results, found)
                }
            };
            values.bind(&inst.results, &results);
            origins.bind(&inst.results, &found);
        }
        let (mut results, found) = (values.results(), origins.results());
        for (position, known) in found.into_iter().enumerate() {
            b.location =
                body.definition(body.results[position]).map_or(b.location.clone(), |it| it.location.clone());
            let own = self.number(b, "a constant holds a NaN".into());
            let blamed = earliest(b, &[known, own]);
            results.push(if is_none(b, known) { origin(b, results[position], blamed) } else { known });
        }
        Ok(results)
    }

    fn of_plain_op(
        &mut self,
        b: &mut Builder,
        inst: &Inst,
        values: &Rewriter,
        origins: &Rewriter,
        results: &[Value],
    ) -> Values {
        let mut inherited: Values = inst.inputs().map(|input| origins.get(input)).collect();
        // Many ops can share a constant, so its NaN is blamed on the op that uses it.
        let spreads = matches!(inst.op, Op::Constant(_) | Op::BroadcastInDim { .. } | Op::Convert(_));
        if spreads && inherited.iter().all(|&it| is_none(b, it)) {
            return b.scalar(DType::I32, NONE).into();
        }
        if inst.op == Op::Select && b.tensor(results[0]).dtype.real().is_float() {
            let x = values.all(&inst.operands);
            for side in [1, 2] {
                let mut chosen = x.clone();
                chosen[3 - side] = b.full_like(x[side], 0.0);
                let chosen = b.emit(Op::Select, &chosen);
                inherited[side] = origin(b, chosen, inherited[side]);
            }
        }
        inherited.push(self.number(b, format!("{} gave the first NaN", inst.op.name())));
        let (own, first) = (inherited[inherited.len() - 1], earliest(b, &inherited[..inherited.len() - 1]));
        let blamed = formula(b, [first, own], |[first, own]| first.unless(first.equals(NONE), own));
        results.iter().map(|&result| origin(b, result, blamed)).collect()
    }

    /// Emits an op with regions, with an origin beside each of its operands, captures and results.
    fn through_regions(
        &mut self,
        b: &mut Builder,
        inst: &Inst,
        values: &Rewriter,
        origins: &Rewriter,
    ) -> Result<Values> {
        let both = |old: &[Value]| [values.all(old), origins.all(old)].concat();
        let mut regions = Vec::new();
        for (position, old) in inst.regions.iter().enumerate() {
            let count = old.arguments().len();
            let mut types = old.body.types(old.arguments());
            types.resize(2 * count, TensorType::scalar(DType::I32).into());
            regions.push(region(b, types, &both(&old.captures), |b, arguments, captured| {
                let (own, outer) = (arguments.split_at(count), captured.split_at(old.captures.len()));
                let mut results =
                    self.write(b, &old.body, &[own.0, outer.0].concat(), &[own.1, outer.1].concat())?;
                match &inst.op {
                    Op::While if position == 0 => results.truncate(1),
                    Op::Manual(manual) => results[old.body.results.len()..]
                        .iter_mut()
                        .for_each(|it| *it = b.all_reduce(BinaryOp::Min, &manual.mesh, &manual.axes, *it)),
                    _ => {}
                }
                Ok(results)
            })?);
        }
        let (op, operands) = match &inst.op {
            Op::While => (Op::While, both(&inst.operands)),
            Op::Manual(manual) => {
                let doubled = |own: &[TensorSharding]| {
                    [own, &vec![TensorSharding::replicated(&manual.mesh, 0); own.len()]].concat()
                };
                (manual.between(doubled(&manual.inputs), doubled(&manual.outputs)), both(&inst.operands))
            }
            op => (op.clone(), values.all(&inst.operands).to_vec()),
        };
        Ok(b.emit_with(op, &operands, regions))
    }
}

fn is_none(b: &Builder, origin: Value) -> bool {
    b.definition(origin).is_some_and(|inst| matches!(inst.op, Op::Constant(_)))
}

fn earliest(b: &mut Builder, origins: &[Value]) -> Value {
    let none = b.scalar(DType::I32, NONE);
    origins.iter().fold(none, |first, &next| b.binary(BinaryOp::Min, first, next))
}

/// Emits `blamed` if `x` holds a NaN, and [`NONE`] otherwise. The parts of a tuple are not examined.
fn origin(b: &mut Builder, x: Value, blamed: Value) -> Value {
    let none = b.scalar(DType::I32, NONE);
    if !b.ty(x).as_tensor().is_some_and(|ty| ty.dtype.real().is_float()) {
        return none;
    }
    let (is_nan, axes) = (b.compare(Direction::Ne, x, x), (0..b.shape(x).len()).collect_vec());
    let has_nan = b.reduce_from(BinaryOp::Or, is_nan, 0.0, &axes);
    b.select(has_nan, blamed, none)
}
