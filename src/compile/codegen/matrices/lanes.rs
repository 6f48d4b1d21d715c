//! Matrices on the stack, and the code that loads them from the operands and stores them to the results.

use super::Problems;
use super::number::Number;
use crate::compile::codegen::elementwise::register_type;
use crate::compile::codegen::formula::Term;
use crate::compile::codegen::kernel::{BOOL, Ty};
use crate::compile::codegen::writer::Reg;
use tracelo_runtime::execute::routines::Part;
use tracelo_runtime::tensor::DTypeFacts;

/// A matrix on the stack. Each of its real numbers is a vector of type `ty`.
#[derive(Clone, Copy)]
pub(super) struct Matrix<'a> {
    pub problems: Problems<'a>,
    pub rows: usize,
    pub columns: usize,
    memory: Reg,
    ty: Ty,
    is_complex: bool,
    strides: [usize; 2],
}

impl<'a> Matrix<'a> {
    pub fn transposed(self) -> Self {
        Self { rows: self.columns, columns: self.rows, strides: [self.strides[1], self.strides[0]], ..self }
    }

    fn count(self) -> usize {
        self.rows * self.columns * (1 + usize::from(self.is_complex))
    }

    fn address(self, position: Term<'a>) -> Reg {
        (position * self.ty.lanes as i64)
            .with(|writer, at| writer.address(self.memory, at, self.ty.scalar))
            .reg
    }

    fn load(self, position: Term<'a>) -> Term<'a> {
        let address = self.address(position);
        position.with(|writer, _| writer.load(self.ty, address, None, false))
    }

    fn store(self, position: Term<'a>, value: Term<'a>) {
        let address = self.address(position);
        value.formula.write(|writer| {
            let value = writer.splat(value.reg, self.ty.lanes);
            writer.store(value, address, None)
        });
    }

    fn position(self, row: Term<'a>, column: Term<'a>) -> Term<'a> {
        row * self.strides[0] as i64 + column * self.strides[1] as i64
    }

    pub fn get(self, row: Term<'a>, column: Term<'a>) -> Number<'a> {
        let position = self.position(row, column);
        Number { re: self.load(position), im: self.is_complex.then(|| self.load(position + 1)) }
    }

    pub fn real(self, row: Term<'a>, column: Term<'a>) -> Term<'a> {
        self.load(self.position(row, column))
    }

    pub fn set(self, row: Term<'a>, column: Term<'a>, value: impl Into<Number<'a>>) {
        let (position, Number { re, im }) = (self.position(row, column), value.into());
        self.store(position, re);
        if self.is_complex {
            self.store(position + 1, im.unwrap_or(self.zero()));
        }
    }

    /// Sets an element of a column vector, or with `row` 0 a scalar.
    pub fn put(self, row: Term<'a>, value: Term<'a>) {
        self.set(row, row.formula.int(0), value)
    }

    pub fn zero(self) -> Term<'a> {
        self.problems.row.with(|writer, _| writer.constant(self.ty, 0))
    }

    /// Swaps two rows in the lanes where `condition` holds.
    pub fn swap_rows(self, condition: Term<'a>, rows: [Term<'a>; 2]) {
        self.problems.each(self.problems.up_to(self.columns), |column| {
            let [x, y] = rows.map(|row| self.get(row, column));
            self.set(rows[0], column, x.unless(condition, y));
            self.set(rows[1], column, y.unless(condition, x));
        });
    }
}

impl<'a> Problems<'a> {
    pub(super) fn matrix(self, part: Part) -> Matrix<'a> {
        self.with_lanes(part, self.kernel.lanes)
    }

    fn with_lanes(self, Part { dtype, shape: [rows, columns] }: Part, lanes: usize) -> Matrix<'a> {
        let (ty, parts) = (register_type(dtype.real()).times(lanes), 1 + usize::from(dtype.is_complex()));
        let memory =
            self.formula.write(|writer| writer.stack((rows * columns).max(1) * lanes * dtype.size()));
        let strides = [columns * parts, parts];
        Matrix { problems: self, rows, columns, memory, ty, is_complex: parts == 2, strides }
    }

    pub(super) fn input(self, input: usize) -> Matrix<'a> {
        let part @ Part { shape: [rows, columns], .. } = self.kernel.linalg.inputs[input];
        let matrix = match input == 1 && self.kernel.has_rows_in_lanes {
            true => self.with_lanes(Part { shape: [rows, 1], ..part }, columns.next_power_of_two()),
            false => self.matrix(part),
        };
        self.transfer(matrix, part, self.pointers[input], true);
        matrix
    }

    pub(super) fn write(self, output: usize, matrix: Matrix<'a>) {
        let (linalg, part) = (&self.kernel.linalg, self.kernel.linalg.outputs[output]);
        if part.bytes() > 0 {
            self.transfer(matrix, part, self.pointers[linalg.inputs.len() + output], false);
        }
    }

    /// Copies between `array` and the stack. It moves tiles of `lanes` problems by `lanes` elements, and transposes
    /// each tile in registers.
    fn transfer(self, matrix: Matrix<'a>, part: Part, array: Reg, is_read: bool) {
        let (ty, batch, formula) = (matrix.ty, self.kernel.linalg.batch, self.formula);
        let (lanes, count, in_lanes) =
            (self.kernel.lanes, matrix.count(), part.bytes() * 8 / ty.scalar.bits());
        let access = |position: Term<'a>, length: usize, value: Option<Term<'a>>| {
            position.with(|writer, position| {
                let address = writer.address(array, position, ty.scalar);
                let mask = (length < ty.lanes)
                    .then(|| writer.table(BOOL.times(ty.lanes), |lane| (lane < length).into()));
                let Some(value) = value else { return writer.load(ty, address, mask, false) };
                writer.store(value.reg, address, mask);
                value.reg
            })
        };
        if lanes == 1 || in_lanes == 1 && batch.is_multiple_of(lanes) {
            // Nothing needs to be transposed: a register is one element, one row, or one scalar of each problem.
            let width = lanes * in_lanes / count;
            return self.each(self.up_to(count), |at| {
                let position = self.row * (lanes * in_lanes) as i64 + at * width as i64;
                match is_read {
                    true => matrix.store(at, access(position, width, None)),
                    false => _ = access(position, width, Some(matrix.load(at))),
                }
            });
        }
        // Lanes past the end of the batch repeat its last problem, and the last tile overlaps the one before.
        let start = |lane: usize| match self.row * lanes as i64 + lane as i64 {
            problem if batch.is_multiple_of(lanes) => problem * count as i64,
            problem => problem.at_most(batch as i64 - 1) * count as i64,
        };
        let width = count.min(lanes);
        formula.count(self.up_to(count.div_ceil(lanes)), &[], |tile, _| {
            let last = (count - width) as i64;
            let first = if last == 0 { formula.int(0) } else { (tile * lanes as i64).at_most(last) };
            if is_read {
                let rows =
                    transposed((0..lanes).map(|lane| access(start(lane) + first, width, None)).collect());
                (0..width).for_each(|at| matrix.store(first + at as i64, rows[at]));
            } else {
                let rows =
                    transposed((0..lanes).map(|at| matrix.load(first + at.min(width - 1) as i64)).collect());
                (0..lanes).for_each(|lane| _ = access(start(lane) + first, width, Some(rows[lane])));
            }
            Vec::new()
        });
    }
}

/// Transposes a square tile whose rows are vectors. Each round swaps the two off-diagonal blocks of `size` within every
/// block of twice that size.
fn transposed(mut rows: Vec<Term>) -> Vec<Term> {
    let lanes = rows.len();
    for size in (0..lanes.ilog2()).map(|round| 1 << round) {
        for top in (0..lanes).filter(|top| top & size == 0) {
            let (x, y) = (rows[top], rows[top + size].reg);
            for offset in [0, size] {
                let pick =
                    |lane: usize| if lane & size == 0 { lane + offset } else { lanes + lane - size + offset };
                rows[top + offset] = x.with(|writer, x| writer.shuffle(x, y, (0..lanes).map(pick)));
            }
        }
    }
    rows
}
