//! Follows the small integers that shapes are computed with. A boolean is the size zero or one.

use super::Site;
use crate::common::*;
use crate::interpret;
use crate::ir::*;
use crate::passes::refine_shapes::is_shape_like;

/// An integer that takes more atoms than this to write is treated as data.
const HEAVIEST_SIZE: usize = 400;

/// Division as StableHLO has it, which rounds towards zero.
fn quotient(x: &Size, divisor: i64) -> Size {
    x.at_least(0).div_floor(divisor) - (-x).at_least(0).div_floor(divisor)
}

fn remainder(x: &Size, divisor: i64) -> Size {
    x - quotient(x, divisor) * divisor
}

fn sign(x: &Size) -> Size {
    x.at_least(-1).at_most(1)
}

fn not(test: Size) -> Size {
    -test + 1
}

fn elementwise(op: &Op, dtype: DType, x: &[Size]) -> Option<Size> {
    use BinaryOp::*;
    let divisor = || x[1].as_number().filter(|&it| it > 0);
    Some(match (op, dtype == DType::Bool) {
        (Op::Binary(Add), false) => &x[0] + &x[1],
        (Op::Binary(Sub), false) => &x[0] - &x[1],
        (Op::Binary(Mul), _) | (Op::Binary(And), true) => &x[0] * &x[1],
        (Op::Binary(Max), _) | (Op::Binary(Or), true) => x[0].at_least(&x[1]),
        (Op::Binary(Min), _) => x[0].at_most(&x[1]),
        (Op::Binary(Div), false) => quotient(&x[0], divisor()?),
        (Op::Binary(Rem), false) => remainder(&x[0], divisor()?),
        (Op::Unary(UnaryOp::Neg), false) => -&x[0],
        (Op::Unary(UnaryOp::Abs), false) => x[0].at_least(-&x[0]),
        (Op::Unary(UnaryOp::Sign), false) => sign(&x[0]),
        (Op::Unary(UnaryOp::Not), true) => not(x[0].clone()),
        (Op::Convert(_), false) => x[0].clone(),
        (Op::Convert(_), true) => not(x[0].equals(&Size::ZERO)),
        (Op::Clamp, _) => x[1].at_least(&x[0]).at_most(&x[2]),
        (Op::Select, _) => &x[2] + &x[0] * (&x[1] - &x[2]),
        (Op::Compare { direction, .. }, _) => match direction {
            Direction::Eq => x[0].equals(&x[1]),
            Direction::Ne => not(x[0].equals(&x[1])),
            Direction::Ge => x[0].reaches(&x[1]),
            Direction::Gt => x[0].reaches(&x[1] + 1),
            Direction::Le => x[1].reaches(&x[0]),
            Direction::Lt => x[1].reaches(&x[0] + 1),
        },
        _ => return None,
    })
}

impl Site<'_, '_> {
    /// Returns the elements of a small array of integers, as far as they are known.
    pub(super) fn elements(&self, value: Value) -> Option<Vec<Option<Size>>> {
        let ty = self
            .b
            .ty(value)
            .as_tensor()
            .filter(|_| is_shape_like(self.b.ty(value)) && !self.varies(value))?;
        // An unsigned number that does not fit would pass for another.
        let number = |it: i64| {
            (it.unsigned_abs() < 1 << 62 && (it >= 0 || ty.dtype.kind() == Kind::Signed)).then(|| it.into())
        };
        Some(match (self.known(value), self.known.integers.get(&value)) {
            (Some(constant), _) => constant.to_indices().ok()?.into_iter().map(number).collect(),
            (None, known) => known.cloned().unwrap_or_else(|| vec![None; ty.len()]),
        })
    }

    pub(in crate::passes::refine_shapes) fn sizes(&self, value: Value) -> Result<Vec<Size>> {
        self.elements(value).and_then(|all| all.into_iter().collect()).ok_or_else(|| self.depends_on_data())
    }

    /// Emits a size as an `i64`.
    pub(super) fn number(&mut self, size: &Size) -> Value {
        if let Some(number) = size.as_number() {
            return self.b.constant(Tensor::from_bits(DType::I64, u128::from(number as u64)));
        }
        let value = self.b.emit(Op::Bounded(Bounded::Size(size.clone())), &[]);
        self.known.integers.insert(value, vec![Some(size.clone())]);
        value
    }

    pub(super) fn extent(&mut self, x: Value, axis: usize) -> Result<Value> {
        let size = self.number(self.shape(x).get(axis).ok_or_else(|| self.misfit())?);
        Ok(self.emit(Op::Convert(DType::I32), &[size])?[0])
    }

    /// Works out the elements of the newest instruction's result, and returns the value to use for it.
    pub(in crate::passes::refine_shapes) fn follow_integers(&mut self, result: Value) -> Result<Value> {
        let Some(found) = self.integers_of(result).filter(|all| all.iter().any(Option::is_some)) else {
            return Ok(result);
        };
        let ty = self.b.tensor(result).clone();
        match found.iter().map(|it| it.as_ref()?.as_number()).collect::<Option<Vec<i64>>>() {
            Some(numbers) => {
                let wide = Tensor::from_vec(TensorType::new(DType::I64, &ty.shape), numbers);
                Ok(self.b.constant(crate::tensor::convert(&wide, ty.dtype)?))
            }
            None => {
                self.known.integers.insert(result, found);
                Ok(result)
            }
        }
    }

    fn integers_of(&self, result: Value) -> Option<Vec<Option<Size>>> {
        let inst = self.b.definition(result).filter(|_| is_shape_like(self.b.ty(result)))?;
        let inputs: Vec<_> =
            inst.operands.iter().map(|&operand| self.elements(operand)).collect::<Option<_>>()?;
        let ty = self.b.tensor(result);
        if !inst.op.is_elementwise() {
            let only_moves =
                matches!(inst.op, Op::Concatenate { .. }) || (inst.op.is_view() && inputs.len() == 1);
            // Moving the elements' positions shows where each goes.
            let mut positions = 0i64..;
            let numbered = |&operand: &Value| {
                let ty = TensorType::new(DType::I64, self.b.shape(operand));
                Tensor::from_vec(ty.clone(), positions.by_ref().take(ty.len()).collect())
            };
            let moved = only_moves
                .then(|| interpret::fold(&inst.op, &inst.operands.iter().map(numbered).collect_vec()))?;
            let all = inputs.concat();
            return Some(
                moved.ok()?.to_indices().ok()?.into_iter().map(|at| all[at as usize].clone()).collect(),
            );
        }
        let limit = 1i64 << (ty.dtype.bits() - usize::from(ty.dtype.kind() == Kind::Signed)).min(62);
        let least = if ty.dtype.kind() == Kind::Signed { -limit } else { 0 };
        let element = |position: usize| {
            let x: Vec<Size> =
                inputs.iter().map(|all| all[position % all.len()].clone()).collect::<Option<_>>()?;
            let size = self.floored(inst, &x).or_else(|| elementwise(&inst.op, ty.dtype, &x))?;
            // What could wrap around is no longer the size that it stands for.
            (size.weight() <= HEAVIEST_SIZE && size.is_at_least(least) && size.is_at_most(limit - 1))
                .then_some(size)
        };
        Some((0..ty.len()).map(element).collect())
    }

    /// Recognizes the `select` by which JAX makes a quotient or a remainder round down. `x` are its operands.
    fn floored(&self, inst: &Inst, x: &[Size]) -> Option<Size> {
        let division = self.b.definition(*inst.operands.get(2).filter(|_| inst.op == Op::Select)?)?;
        let (&Op::Binary(op), &[dividend, divisor]) = (&division.op, &division.operands[..]) else {
            return None;
        };
        let [dividend, divisor] =
            [dividend, divisor].map(|it| self.sizes(it).ok()?.into_iter().exactly_one().ok());
        let (dividend, divisor) = (dividend?, divisor?.as_number().filter(|&it| it > 0)?);
        let (floor, rest) = (dividend.div_floor(divisor), remainder(&dividend, divisor));
        let is_inexact = not(rest.equals(&Size::ZERO));
        let (test, step, floored) = match op {
            BinaryOp::Div => (not(sign(&dividend).equals(&1.into())), -1, floor),
            BinaryOp::Rem => {
                (not(Size::ZERO.reaches(&rest + 1).equals(&Size::ZERO)), divisor, &dividend - floor * divisor)
            }
            _ => return None,
        };
        (x[0] == test * is_inexact && x[1] == &x[2] + step).then_some(floored)
    }
}
