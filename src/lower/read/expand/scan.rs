//! `chlo.scan`, as a counted loop.

use super::{Expanded, Shorthand};
use crate::common::*;
use crate::ir::*;
use crate::lower::attribute::Attr;

#[derive(Clone, Copy)]
struct Course {
    axis: usize,
    count: usize,
    is_reverse: bool,
}

/// Returns the op of a body that is a running sum or product. Such scans of narrow floats accumulate in `f32`.
fn running_op(region: &Region) -> Option<BinaryOp> {
    let [total, carry] = region.body.results[..] else { return None };
    let mut body = Body::clone(&region.body);
    body.results.truncate(1);
    let op = Region { body: body.into(), ..region.clone() }.as_combiner();
    op.filter(|op| total == carry && matches!(op, BinaryOp::Add | BinaryOp::Mul))
}

impl Shorthand<'_, '_> {
    /// The body takes a slice of each input, then the carries. It returns a slice of each output, then the carries.
    pub(super) fn scan(&mut self) -> Expanded {
        let [region] = self.regions else { return Err("takes one region".into()) };
        let (body, axis) = (&region.body, self.fields.required::<usize>("dimension")?);
        let is_reverse: bool = self.fields.or_default("is_reverse")?;
        let segments = self.fields.required::<Attr>("operandSegmentSizes")?.to_string();
        let first = segments.split([':', ',']).nth(1).and_then(|count| count.trim().parse().ok());
        let (inputs, inits) = (first.and_then(|count| self.operands.split_at_checked(count)))
            .ok_or("`operandSegmentSizes` must count the inputs, then the carries")?;

        let mut count = self.fields.optional::<usize>("scan_dim_size")?;
        let mut arguments = self.types.operands.to_vec();
        for (position, argument) in arguments.iter_mut().enumerate().take(inputs.len()) {
            let mut slice = self.types.operand(position)?.clone();
            if axis >= slice.rank() || *count.get_or_insert(slice.shape[axis]) != slice.shape.remove(axis) {
                return Err(format!("the inputs must agree in the extent of axis {axis}").into());
            }
            *argument = slice.into();
        }
        let course = Course { axis, count: count.ok_or("needs an input or a `scan_dim_size`")?, is_reverse };
        let returned = body.types(&body.results);
        require!(
            body.types(region.arguments()) == arguments && returned.ends_with(&arguments[inputs.len()..]),
            "the body must take a slice of each input and the carries, and return the carries last"
        );

        if let Some(op) = running_op(region)
            && let (&[input], &[init]) = (inputs, inits)
            && let narrow = self.b.tensor(input).dtype
            && narrow != narrow.widened()
        {
            let wide = [input, init].map(|value| self.b.convert(value, narrow.widened()));
            let mut inner = Builder::at(self.b.location.clone());
            let [slice, total] = [(); 2].map(|()| inner.param(self.b.ty(wide[1]).clone()));
            let total = inner.binary(op, slice, total);
            let widened = Region::closed(inner.finish(&[total, total]));
            let results = self.scan_loop(&widened, &wide[..1], &wide[1..], course)?;
            return Ok(results.into_iter().map(|result| self.b.convert(result, narrow)).collect());
        }
        self.scan_loop(region, inputs, inits, course)
    }

    fn scan_loop(&mut self, region: &Region, inputs: &[Value], inits: &[Value], course: Course) -> Expanded {
        let (body, Course { axis, count, is_reverse }) = (&region.body, course);
        let returned = body.types(&body.results);
        let outputs = returned.len() - inits.len();
        let mut carry = Values::new();
        for slice in returned[..outputs].iter().map(Type::as_tensor) {
            let slice = slice.filter(|slice| axis <= slice.rank());
            let stack =
                slice.map(|slice| TensorType { dtype: slice.dtype, shape: prefixed(count, &slice.shape) });
            let stack = stack.filter(TensorType::is_addressable);
            carry.push(self.b.full(&stack.ok_or_else(|| format!("an output cannot have axis {axis}"))?, 0.0));
        }
        carry.extend_from_slice(inits);
        let mut captures = Values::new();
        for &input in inputs {
            let to_front: Dims =
                [axis].into_iter().chain(0..axis).chain(axis + 1..self.b.shape(input).len()).collect();
            captures.push(self.b.transpose(input, &to_front));
        }
        captures.extend_from_slice(&region.captures);
        let finals = repeat(self.b, count, &carry, &captures, |b, mut index, carry, captured| {
            if is_reverse {
                let last = b.full_like(index, (count - 1) as f64);
                index = b.binary(BinaryOp::Sub, last, index);
            }
            let ((stacks, carry), (inputs, captured)) =
                (carry.split_at(outputs), captured.split_at(inputs.len()));
            let slices: Values = inputs.iter().map(|&input| read_row(b, input, index)).collect();
            let mut results = b.inline(body, &[&slices, carry, captured].concat());
            for (slice, &stack) in results.iter_mut().zip(stacks) {
                *slice = write_row(b, stack, index, *slice);
            }
            Ok(results)
        });
        let mut results = finals.map_err(|error| error.to_string())?;
        for stack in &mut results[..outputs] {
            let back: Dims = (1..=axis).chain([0]).chain(axis + 1..self.b.shape(*stack).len()).collect();
            *stack = self.b.transpose(*stack, &back);
        }
        Ok(results)
    }
}
