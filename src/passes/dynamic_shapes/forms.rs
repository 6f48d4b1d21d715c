//! The form that each op has in StableHLO when its extents are not known.

use super::Writer;
use crate::common::*;
use crate::ir::*;

impl Writer<'_> {
    /// Emits an op of `body`, given its new operands, regions and result types.
    pub(super) fn dynamic_form(
        &mut self,
        body: &Body,
        inst: &Inst,
        x: Values,
        regions: Vec<Region>,
        results: Vec<Type>,
    ) -> Result<Values> {
        let has_attribute = inst.op.has_symbolic_attribute();
        let has_open_type = results.iter().chain(&self.b.types(&x)).any(Type::is_open);
        let shape = || body.shape(inst.result());
        let (op, data, lists) = match &inst.op {
            Op::Extent(extent) => return self.symbols.size(self.b, &extent.size()).map(Values::from),
            Op::Constant(literal) => {
                let element = literal.as_splat().expect("only a splat has a symbolic shape");
                let scalar = self.b.constant(element.clone());
                (
                    DynamicOp::BroadcastInDim { dimensions: Dims::new() },
                    scalar.into(),
                    vec![self.vector(shape())?],
                )
            }
            &Op::Iota { dimension, .. } => (DynamicOp::Iota { dimension }, x, vec![self.vector(shape())?]),
            Op::BroadcastInDim { dimensions, .. } => {
                (DynamicOp::BroadcastInDim { dimensions: dimensions.clone() }, x, vec![self.vector(shape())?])
            }
            Op::Reshape { .. } => (DynamicOp::Reshape, x, vec![self.vector(shape())?]),
            Op::Gather { dims, slice_sizes, indices_are_sorted } if is_symbolic(slice_sizes) => {
                let op =
                    DynamicOp::Gather { dims: (**dims).clone(), indices_are_sorted: *indices_are_sorted };
                (op, x, vec![self.vector(slice_sizes)?])
            }
            Op::Pad(axes) if has_attribute => {
                let amounts: [fn(&Padding) -> i64; 3] = [|it| it.low, |it| it.high, |it| it.interior as i64];
                let lists = amounts.iter().map(|amount| self.vector(&axes.iter().map(amount).collect_vec()));
                (DynamicOp::Pad, x, lists.try_collect()?)
            }
            Op::Convolution(conv) if has_attribute => {
                let (edges, mut conv) = (self.edges(&conv.window)?, Convolution::clone(conv));
                // The window's size follows from the kernel once that is known.
                for axis in &mut conv.window {
                    let size = if is_symbolic(&[axis.size]) { 1 } else { axis.size };
                    *axis = WindowAxis { size, low: 0, high: 0, ..*axis };
                }
                (DynamicOp::Conv(conv), x, vec![edges])
            }
            Op::Slice { starts, limits, strides } if has_attribute => {
                let lists = [self.vector(starts)?, self.vector(limits)?, self.vector(strides)?];
                return self.slice(x[0], lists, results);
            }
            Op::DynamicSlice { sizes } if is_symbolic(sizes) => {
                return self.dynamic_slice(&x, body.shape(inst.operands[0]), sizes, results);
            }
            Op::ReduceWindow(window) if has_attribute => {
                return self.reduce_window(window, x, regions, results);
            }
            Op::CustomCall(call) if results.iter().any(Type::is_open) => {
                return self.custom_call(body, inst, call, x, regions, results);
            }
            op if has_attribute || (has_open_type && needs_static_types(op)) => {
                return Err(unsupported!("{} cannot have a symbolic extent", op.name()));
            }
            op => {
                let values = self.b.emit_open(Meaning::Op(op.clone()), &x, regions, results)?;
                self.b.annotate(inst.attributes.clone());
                self.b.shard(inst.shardings.clone());
                return Ok(values);
            }
        };
        let ty = results[0].as_array().expect("these ops give an array");
        Ok(self.b.dynamic(op, &[&data[..], &lists].concat(), ty).into())
    }

    fn vector(&mut self, extents: &[impl Into<Extent> + Copy]) -> Result<Value> {
        let scalars = extents.iter().map(|&extent| self.symbols.size(self.b, &extent.into().size()));
        let scalars: Vec<_> = scalars.try_collect()?;
        Ok(self.b.vector(&scalars))
    }

    /// Emits a matrix with the padding before and after each axis.
    fn edges(&mut self, window: &[WindowAxis]) -> Result<Value> {
        let edges = self.vector(&window.iter().flat_map(|axis| [axis.low, axis.high]).collect_vec())?;
        Ok(self.b.reshape(edges, &[window.len(), 2]))
    }

    fn slice(
        &mut self,
        x: Value,
        [starts, limits, strides]: [Value; 3],
        results: Vec<Type>,
    ) -> Result<Values> {
        let meaning = Meaning::Named("stablehlo.real_dynamic_slice".into());
        Ok(self.b.emit_open(meaning, &[x, starts, limits, strides], Vec::new(), results)?)
    }

    /// Clamps the starts, which a `real_dynamic_slice` does not promise to do.
    fn dynamic_slice(
        &mut self,
        x: &[Value],
        whole: &[usize],
        part: &[usize],
        results: Vec<Type>,
    ) -> Result<Values> {
        let starts = x[1..].iter().map(|&start| {
            let wide = crate::passes::expand_ops::with_vector_axis(self.b, start, &IndexingDims::default());
            self.b.reshape(wide, &[])
        });
        let starts = starts.collect_vec();
        let lasts = whole.iter().zip(part).map(|(&whole, &part)| Extent::from(whole) - part).collect_vec();
        let [starts, lasts, sizes] = [self.b.vector(&starts), self.vector(&lasts)?, self.vector(part)?];
        let [zeros, ones] = [0.0, 1.0].map(|it| self.b.full_like(sizes, it));
        let starts = self.b.emit(Op::Clamp, &[zeros, starts, lasts]);
        let limits = self.b.binary(BinaryOp::Add, starts, sizes);
        self.slice(x[0], [starts, limits, ones], results)
    }

    fn reduce_window(
        &mut self,
        window: &[WindowAxis],
        mut operands: Values,
        regions: Vec<Region>,
        results: Vec<Type>,
    ) -> Result<Values> {
        let captures =
            || unsupported!("the reducer of a window with a symbolic extent cannot capture an array");
        require!(regions[0].captures.is_empty(), captures());
        let factors: [fn(&WindowAxis) -> usize; 4] =
            [|it| it.size, |it| it.stride, |it| it.base_dilation, |it| it.window_dilation];
        for factor in factors {
            operands.push(self.vector(&window.iter().map(factor).collect_vec())?);
        }
        operands.push(self.edges(window)?);
        let mut call = CustomCall::pure("stablehlo.dynamic_reduce_window", results.clone());
        call.called_computations.push("reducer".into());
        let deferred = Deferred { meaning: Meaning::Op(Op::CustomCall(call.into())), results };
        Ok(self.b.try_emit(Op::Deferred(deferred.into()), &operands, regions)?)
    }

    /// Emits a custom call with its results' shapes as extra operands.
    fn custom_call(
        &mut self,
        body: &Body,
        inst: &Inst,
        call: &CustomCall,
        mut operands: Values,
        regions: Vec<Region>,
        results: Vec<Type>,
    ) -> Result<Values> {
        let (mut attributes, count) = (inst.attributes.clone(), results.len());
        let indices = (operands.len()..).take(count).join(", ");
        for &result in &inst.results {
            let shape = self.vector(body.shape(result))?;
            // A scalar's shape is an `i32` vector, and all must have one type.
            operands.push(self.b.convert(shape, DType::I32));
        }
        for (_, layouts) in attributes.iter_mut().filter(|(name, _)| &**name == "operand_layouts") {
            let more = ", dense<0> : tensor<1xindex>".repeat(count);
            *layouts = format!("{}{more}]", layouts.trim_end_matches(']')).replace("[, ", "[").into();
        }
        let indices = format!("dense<[{indices}]> : tensor<{count}xi64>");
        attributes.push(("indices_of_shape_operands".into(), indices.into()));
        let op = Op::CustomCall(CustomCall { results: results.clone(), ..call.clone() }.into());
        let values = self.b.emit_open(Meaning::Op(op), &operands, regions, results)?;
        self.b.annotate(attributes);
        Ok(values)
    }
}

/// Whether the op, or what it later becomes, holds the extents of its operands or its results.
fn needs_static_types(op: &Op) -> bool {
    matches!(
        op,
        Op::Callback(_) | Op::Collective(_) | Op::Manual(_) | Op::Rng { .. } | Op::RngBitGenerator { .. }
    )
}
