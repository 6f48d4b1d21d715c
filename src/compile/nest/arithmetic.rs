//! Elementwise ops as graph nodes. Complex arithmetic, and ops that others can express, are expanded here.

use super::graph::{Expr, Graph, Id};
use crate::common::*;
use crate::ir::*;
use tracelo_runtime::reference::ScalarFunction;
use tracelo_runtime::tensor::{FloatFormat, Specials};

impl Graph {
    /// Applies an op for which `is_scalar_op` holds.
    pub fn apply(&mut self, op: &Op, inputs: &[Id]) -> Id {
        match (op, inputs) {
            (Op::Constant(literal), []) => {
                let element = literal.as_splat().expect("other constants are buffers");
                self.constant(element.dtype(), element.bits_at(0))
            }
            (&Op::Unary(op), &[x]) => self.unary(op, x),
            (&Op::Binary(op), &[x, y]) => self.binary(op, x, y),
            (&Op::Compare { direction, compare_type }, &[x, y]) => {
                self.compare_as(direction, compare_type, x, y)
            }
            (Op::Select, &[predicate, x, y]) => self.select(predicate, x, y),
            (Op::Clamp, &[min, x, max]) => {
                let raised = self.binary(BinaryOp::Max, x, min);
                self.binary(BinaryOp::Min, raised, max)
            }
            (Op::Fma, &[a, b, c]) => self.fma([a, b, c]),
            (&Op::Convert(dtype), &[x]) => self.convert(x, dtype),
            (&Op::BitcastConvert(dtype), &[x]) => self.bitcast(x, dtype),
            (&Op::ReducePrecision { exponent_bits, mantissa_bits }, &[x]) => {
                self.reduce_precision(x, exponent_bits, mantissa_bits)
            }
            _ => unreachable!("{} is not a scalar op", op.name()),
        }
    }

    pub fn unary(&mut self, op: UnaryOp, x: Id) -> Id {
        let dtype = self[x].dtype;
        match (op, &self.parts(x)[..]) {
            (UnaryOp::Square, &[real, imaginary]) => self.complex_square(real, imaginary),
            (UnaryOp::Square, _) => self.binary(BinaryOp::Mul, x, x),
            (UnaryOp::Real, &[real, ..]) | (UnaryOp::Conj, &[real]) => real,
            (UnaryOp::Imag, &[_, imaginary]) => imaginary,
            (UnaryOp::Imag, _) => self.number(dtype, 0.0),
            (UnaryOp::Neg | UnaryOp::Conj, &[real, imaginary]) => {
                let real = self.unary(op, real);
                let imaginary = self.unary(UnaryOp::Neg, imaginary);
                self.pair(real, imaginary)
            }
            (UnaryOp::Abs, &[real, imaginary]) if dtype == DType::C64 => self.modulus(real, imaginary),
            (UnaryOp::Abs, [_, _]) => self.call(ScalarFunction::ComplexUnary(op), &[x], dtype.real()),
            (_, [_, _]) => self.call(ScalarFunction::ComplexUnary(op), &[x], dtype),
            // Most of these formats have no infinity to compare with.
            (UnaryOp::IsFinite | UnaryOp::IsInf | UnaryOp::IsPosInf | UnaryOp::IsNegInf, _)
                if dtype.bits() <= 8 =>
            {
                let wide = self.convert(x, DType::F32);
                self.unary(op, wide)
            }
            (UnaryOp::IsFinite | UnaryOp::IsInf, _) => {
                let (magnitude, infinity) = (self.unary(UnaryOp::Abs, x), self.number(dtype, f64::INFINITY));
                let direction = if op == UnaryOp::IsInf { Direction::Eq } else { Direction::Lt };
                self.compare(direction, magnitude, infinity)
            }
            (UnaryOp::IsPosInf | UnaryOp::IsNegInf, _) => {
                let infinity = if op == UnaryOp::IsPosInf { f64::INFINITY } else { f64::NEG_INFINITY };
                let infinity = self.number(dtype, infinity);
                self.compare(Direction::Eq, x, infinity)
            }
            _ => self.node(Expr::Unary(op, x), dtype),
        }
    }

    pub fn binary(&mut self, op: BinaryOp, x: Id, y: Id) -> Id {
        let dtype = self[x].dtype;
        if dtype.is_complex() {
            return self.complex_binary(op, x, y);
        }
        let op = match (op, dtype) {
            (BinaryOp::Complex, _) => return self.pair(x, y),
            (BinaryOp::Add | BinaryOp::Max, DType::Bool) => BinaryOp::Or,
            (BinaryOp::Mul | BinaryOp::Min, DType::Bool) => BinaryOp::And,
            _ => op,
        };
        if op == BinaryOp::Pow
            && let Some(power) = self.constant_power(x, y)
        {
            return power;
        }
        if dtype == DType::Bool && op != BinaryOp::Xor {
            let neutral = i128::from(op == BinaryOp::And);
            for (known, other) in [(x, y), (y, x)] {
                if let Some(value) = self.integer_constant(known) {
                    return if value == neutral { other } else { known };
                }
            }
        }
        let (x, y) = if op.is_commutative() { (x.min(y), x.max(y)) } else { (x, y) };
        self.node(Expr::Binary(op, x, y), dtype)
    }

    /// Emits a fused multiply-add. Narrow floats are widened to `f64`, since in `f32` the result would be rounded twice.
    fn fma(&mut self, inputs: [Id; 3]) -> Id {
        let dtype = self[inputs[0]].dtype;
        let wide = if dtype == DType::F32 { dtype } else { DType::F64 };
        let [a, b, c] = inputs.map(|input| self.convert(input, wide));
        let result = self.node(Expr::Fma(a, b, c), wide);
        self.convert(result, dtype)
    }

    fn complex_binary(&mut self, op: BinaryOp, x: Id, y: Id) -> Id {
        use BinaryOp::{Add, Max, Min, Mul, Sub};
        let dtype = self[x].dtype;
        let (a, b) = (self.parts(x), self.parts(y));
        match op {
            Add | Sub => {
                self.assemble(dtype, |graph, part, _| graph.binary(op, a[part as usize], b[part as usize]))
            }
            Mul => {
                let [ac, bd, ad, bc] =
                    [(0, 0), (1, 1), (0, 1), (1, 0)].map(|(i, j)| self.binary(Mul, a[i], b[j]));
                let (real, imaginary) = (self.binary(Sub, ac, bd), self.binary(Add, ad, bc));
                self.pair(real, imaginary)
            }
            Max | Min => {
                let first_wins = self.compare(if op == Max { Direction::Gt } else { Direction::Lt }, x, y);
                self.select(first_wins, x, y)
            }
            _ => self.call(ScalarFunction::ComplexBinary(op), &[x, y], dtype),
        }
    }

    /// Squares by the interpreter's formula, in which `x² - y²` neither cancels nor overflows early.
    fn complex_square(&mut self, real: Id, imaginary: Id) -> Id {
        let dtype = self[real].dtype;
        let [real, imaginary] = [real, imaginary].map(|part| self.convert(part, DType::F64));
        let [x, y] = [real, imaginary].map(|part| self.unary(UnaryOp::Abs, part));
        let (difference, sum) = (self.binary(BinaryOp::Sub, x, y), self.binary(BinaryOp::Add, x, y));
        let (product, zero) = (self.binary(BinaryOp::Mul, difference, sum), self.number(DType::F64, 0.0));
        let (cancels, half) =
            (self.compare(Direction::Eq, difference, zero), self.binary(BinaryOp::Mul, real, imaginary));
        let parts = [self.select(cancels, zero, product), self.fma([real, imaginary, half])];
        let [real, imaginary] = parts.map(|part| self.convert(part, dtype));
        self.pair(real, imaginary)
    }

    /// Computes the modulus of a `c64` in `f64`, where the squares of its parts neither overflow nor underflow.
    fn modulus(&mut self, real: Id, imaginary: Id) -> Id {
        let [a, b] = [real, imaginary].map(|part| {
            let wide = self.convert(part, DType::F64);
            self.unary(UnaryOp::Square, wide)
        });
        let sum = self.binary(BinaryOp::Add, a, b);
        let root = self.unary(UnaryOp::Sqrt, sum);
        let (root, infinity) = (self.convert(root, DType::F32), self.number(DType::F32, f64::INFINITY));
        // An infinite part wins even over a NaN.
        let [a, b] = [real, imaginary].map(|part| self.unary(UnaryOp::IsInf, part));
        let is_infinite = self.binary(BinaryOp::Or, a, b);
        self.select(is_infinite, infinity, root)
    }

    fn call(&mut self, function: ScalarFunction, inputs: &[Id], dtype: DType) -> Id {
        let arguments: SmallVec<_> = inputs.iter().flat_map(|&input| self.parts(input)).collect();
        self.assemble(dtype, |graph, part, _| {
            let expr = Expr::Part { function, arguments: arguments.clone(), part: part as usize };
            graph.node(expr, dtype.real())
        })
    }

    /// Raises `x` to a small whole or half power, by multiplication and a square root.
    fn constant_power(&mut self, x: Id, exponent: Id) -> Option<Id> {
        let dtype = self[x].dtype;
        let natural = self.integer_constant(exponent).filter(|&power| power >= 0).map(|power| power as f64);
        let exponent = natural.or(self.float_constant(exponent))?;
        if !(-2.0..=3.0).contains(&exponent) || (2.0 * exponent).fract() != 0.0 {
            return None;
        }
        let (mut base, mut factors) = (x, Vec::new());
        if exponent.fract() != 0.0 {
            // Unlike a square root, a fractional power takes -0 as 0 and -inf as inf.
            let (magnitude, zero) = (self.unary(UnaryOp::Abs, x), self.number(dtype, 0.0));
            let (is_infinite, unsigned) =
                (self.unary(UnaryOp::IsNegInf, x), self.binary(BinaryOp::Add, x, zero));
            base = self.select(is_infinite, magnitude, unsigned);
            factors.push(self.unary(UnaryOp::Sqrt, base));
        }
        factors.extend(std::iter::repeat_n(base, exponent.abs() as usize));
        let one = self.number(dtype, 1.0);
        let product = factors.into_iter().reduce(|a, b| self.binary(BinaryOp::Mul, a, b)).unwrap_or(one);
        Some(if exponent < 0.0 { self.binary(BinaryOp::Div, one, product) } else { product })
    }

    pub fn compare(&mut self, direction: Direction, x: Id, y: Id) -> Id {
        self.compare_as(direction, CompareType::natural(self[x].dtype), x, y)
    }

    fn compare_as(&mut self, direction: Direction, compare_type: CompareType, x: Id, y: Id) -> Id {
        let (&[a, b], &[c, d]) = (&self.parts(x)[..], &self.parts(y)[..]) else {
            return self.node(Expr::Compare(direction, compare_type, x, y), DType::Bool);
        };
        // Complex numbers are ordered by their real parts, then by their imaginary ones.
        let tie = self.compare(Direction::Eq, a, c);
        let (by_real, by_imaginary) = (self.compare(direction, a, c), self.compare(direction, b, d));
        self.select(tie, by_imaginary, by_real)
    }

    pub fn select(&mut self, predicate: Id, x: Id, y: Id) -> Id {
        if let Some(known) = self.integer_constant(predicate) {
            return if known != 0 { x } else { y };
        }
        let (dtype, a, b) = (self[x].dtype, self.parts(x), self.parts(y));
        self.assemble(dtype, |graph, part, _| match (a[part as usize], b[part as usize]) {
            (a, b) if a == b => a,
            (a, b) => graph.node(Expr::Select(predicate, a, b), dtype.real()),
        })
    }

    pub fn convert(&mut self, x: Id, dtype: DType) -> Id {
        let parts = self.parts(x);
        self.assemble(dtype, |graph, part, _| match parts.get(part as usize) {
            None => graph.constant(dtype.real(), 0),
            Some(&part) if graph[part].dtype == dtype.real() => part,
            Some(&part) => graph.node(Expr::Convert(part), dtype.real()),
        })
    }

    pub fn bitcast(&mut self, x: Id, dtype: DType) -> Id {
        if self[x].dtype == dtype { x } else { self.node(Expr::Bitcast(x), dtype) }
    }

    fn reduce_precision(&mut self, x: Id, exponent_bits: u32, mantissa_bits: u32) -> Id {
        use BinaryOp::{Add, And, Or, ShiftRightLogical};
        let dtype = self[x].dtype;
        let word = DType::of(Kind::Unsigned, dtype.bits()).unwrap_or(DType::U8);
        let format = FloatFormat::of(dtype).expect("it is a float");
        let (own_exponent, own_mantissa) = (format.exponent_bits, format.mantissa_bits);
        let with = |graph: &mut Self, op, x, constant: u128| {
            let constant = graph.constant(word, constant);
            graph.binary(op, x, constant)
        };
        let mut bits = self.bitcast(x, word);
        if mantissa_bits < own_mantissa {
            // Adding just under half, plus the last kept bit, rounds ties to even.
            let dropped = own_mantissa - mantissa_bits;
            let kept = with(self, ShiftRightLogical, bits, dropped.into());
            let odd = with(self, And, kept, 1);
            let bias = with(self, Add, odd, (1 << (dropped - 1)) - 1);
            let rounded = self.binary(Add, bits, bias);
            bits = with(self, And, rounded, !0 << dropped);
        }
        if exponent_bits < own_exponent && dtype.bits() <= 8 {
            // These formats differ in their biases and in what their largest exponents mean.
            let rounded = self.bitcast(bits, dtype);
            let wide = self.convert(rounded, DType::F32);
            let limited = self.reduce_precision(wide, exponent_bits, f32::MANTISSA_DIGITS);
            let narrow = self.convert(limited, dtype);
            bits = self.bitcast(narrow, word);
        } else if exponent_bits < own_exponent {
            let field = ((1u128 << own_exponent) - 1) << own_mantissa;
            let (own_bias, bias) = ((1u128 << (own_exponent - 1)) - 1, (1u128 << (exponent_bits - 1)) - 1);
            let exponent = with(self, And, bits, field);
            let zero = with(self, And, bits, 1 << (dtype.bits() - 1));
            let infinity = with(self, Or, zero, field);
            for (direction, limit, result) in
                [(Direction::Gt, own_bias + bias, infinity), (Direction::Le, own_bias - bias, zero)]
            {
                let limit = self.constant(word, limit << own_mantissa);
                let beyond = self.compare(direction, exponent, limit);
                bits = self.select(beyond, result, bits);
            }
        }
        let (is_nan, reduced) = (self.compare(Direction::Ne, x, x), self.bitcast(bits, dtype));
        // A format with no mantissa has no NaN.
        let nan = if mantissa_bits == 0 { self.number(dtype, f64::INFINITY) } else { x };
        self.select(is_nan, nan, reduced)
    }

    /// Returns a monoid's identity: the value that leaves every other unchanged.
    pub fn identity(&mut self, monoid: Monoid, dtype: DType) -> Id {
        let Monoid::Plain(op) = monoid else { return self.number(dtype, f64::NEG_INFINITY) };
        let top = 1u128 << (dtype.bits() - 1);
        let [least, greatest] = match FloatFormat::of(dtype) {
            Some(format) if format.specials == Specials::PowersOfTwo => [format.tiny(), format.max()],
            Some(format) if !format.has_infinity() => [-format.max(), format.max()],
            _ => [f64::NEG_INFINITY, f64::INFINITY],
        };
        let bits = match (op, dtype.kind()) {
            // Adding +0 would turn -0 into +0.
            (BinaryOp::Add, Kind::Float) => return self.number(dtype, -0.0),
            (BinaryOp::Add, Kind::Complex) => top | top >> (dtype.bits() / 2),
            (BinaryOp::Mul, _) => return self.number(dtype, 1.0),
            (BinaryOp::Max, Kind::Float) => return self.number(dtype, least),
            (BinaryOp::Min, Kind::Float) => return self.number(dtype, greatest),
            (BinaryOp::Max, Kind::Signed) => top,
            (BinaryOp::Min, Kind::Signed) => top - 1,
            (BinaryOp::Add | BinaryOp::Max | BinaryOp::Or | BinaryOp::Xor, _) => 0,
            (BinaryOp::Min | BinaryOp::And, _) => top | (top - 1),
            _ => unreachable!("{} is not a monoid", op.name()),
        };
        self.constant(dtype, bits)
    }
}
