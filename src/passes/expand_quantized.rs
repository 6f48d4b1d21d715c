//! Replaces quantized types by the integers that store them, and each op on them by its definition in the
//! specification.
//!
//! Most ops dequantize, compute in floats, and quantize again. Those that only move elements move the integers, and a
//! product of 8-bit operands sums exactly in 32 bits. Shapes may still be unknown. No quantized type is left, even in a
//! function's signature.
//!
//! ```mlir
//! %y = stablehlo.uniform_dequantize %q : tensor<4x!quant.uniform<i8:f32, 0.5:3>>
//!   =>  %0 = stablehlo.convert %q : i8 -> i32
//!       %1 = stablehlo.subtract %0, dense<3>
//!       %2 = stablehlo.convert %1 : i32 -> f32
//!       %y = stablehlo.multiply %2, dense<0.5>
//! ```

use super::walk::rewrite_functions;
use crate::common::*;
use crate::ir::*;
use tracelo_runtime::tensor::tabulate;

/// The most terms, each a product of two differences of bytes, whose sum cannot overflow an `i32`.
const DEEPEST_INTEGER_PRODUCT: usize = (1 << 31) / (255 * 255);

pub(super) fn run(program: &Program) -> Result<Program> {
    let mut done = BodyCache::default();
    rewrite_functions(program, |body| expanded(body, &mut done))
}

fn stored(ty: &Type) -> Type {
    ty.map_arrays(&mut |ty| ty.with_dtype(ty.dtype))
}

fn expanded(body: &Arc<Body>, done: &mut BodyCache<Arc<Body>>) -> Result<Arc<Body>> {
    if let Some(known) = done.get(body).or((!body.is_open()).then_some(body)) {
        return Ok(known.clone());
    }
    let mut b = Builder::default();
    let mut rewriter = Rewriter::new(body, &b.params(body.types(&body.params).iter().map(stored)));
    for inst in &body.insts {
        let mut regions = rewriter.regions(inst);
        for region in &mut regions {
            region.body = expanded(&region.body, done)?;
        }
        let (types, results) = (body.types(&inst.operands), body.types(&inst.results));
        let signatures = inst.regions.iter().flat_map(Region::signature);
        if !types.iter().chain(&results).chain(signatures).any(Type::is_quantized) {
            rewriter.copy_with(&mut b, inst, regions);
            continue;
        }
        b.location = inst.location.clone();
        let operands =
            rewriter.all(&inst.operands).into_iter().zip(types).map(|(value, ty)| Typed { value, ty });
        let values = expand(&mut b, inst, operands.collect(), regions, &results)
            .map_err(|it| it.at(&inst.location))?;
        let fits = b.types(&values).into_iter().eq(results.iter().map(stored));
        let misfit = || type_error!("{} cannot give these quantized types", inst.op.written_name());
        require!(fits, misfit().at(&inst.location));
        rewriter.bind(&inst.results, &values);
    }
    let expanded = Arc::new(b.finish(&rewriter.results()));
    done.insert(body, expanded.clone());
    Ok(expanded)
}

/// A stored value, with the type that says what it stands for.
struct Typed {
    value: Value,
    ty: Type,
}

fn quantization(ty: &Type) -> Option<Arc<Quantization>> {
    ty.as_array()?.quantization
}

fn expand(
    b: &mut Builder,
    inst: &Inst,
    operands: Vec<Typed>,
    regions: Vec<Region>,
    results: &[Type],
) -> Result<Values> {
    let emit_with = |b: &mut Builder, operands: Values, regions, results: Vec<Type>| -> Result<Values> {
        let meaning =
            match (inst.op.foreign_name(), inst.op.meaning(), results.first().and_then(Type::as_array)) {
                (Some(name), ..) => Meaning::Named(name.clone()),
                (_, Op::BitcastConvert(_), Some(result)) => Meaning::Op(Op::BitcastConvert(result.dtype)),
                (_, Op::Dynamic { op, ty }, Some(result)) => {
                    Meaning::Op(Op::Dynamic { op: op.clone(), ty: ty.with_dtype(result.dtype) })
                }
                (_, Op::Iota { ty, dimension }, Some(result)) => {
                    Meaning::Op(Op::Iota { ty: ty.with_dtype(result.dtype), dimension: *dimension })
                }
                (_, op, _) => Meaning::Op(op.clone()),
            };
        let values = b.emit_open(meaning, &operands, regions, results)?;
        b.annotate(inst.attributes.clone());
        b.shard(inst.shardings.clone());
        Ok(values)
    };
    let emit = |b: &mut Builder, operands, results| emit_with(b, operands, regions.clone(), results);
    let (name, op, storage) =
        (inst.op.written_name(), inst.op.meaning(), results.iter().map(stored).collect_vec());
    let parameters = operands.iter().map(|operand| &operand.ty).chain(results).filter_map(quantization);
    // A broadcast may repeat one scale and one zero point along its axis.
    let distinct = |it: Arc<Quantization>| {
        let pairs = it.scales.iter().copied().zip(it.zero_points.iter().copied()).collect_vec();
        if pairs.iter().all_equal() { pairs.into_iter().take(1).collect() } else { pairs }
    };
    let is_uniform = parameters.map(distinct).all_equal();
    match (op, &operands[..], results) {
        (Op::Constant(literal), _, [Type::Open(ty)]) => {
            let elements = literal.stored()?;
            let elements = Tensor::from_raw(elements.ty().with_dtype(ty.dtype), elements.into_buffer()?);
            let is_splat = elements.shape().is_empty();
            let literal =
                if is_splat { Literal::splat(elements, &literal.ty().shape) } else { elements.into() };
            return Ok(b.constant(literal).into());
        }
        (_, [x], [result]) if name.starts_with("stablehlo.uniform_") || name == "stablehlo.convert" => {
            let is_valid =
                x.ty.as_array().is_some() && result.as_array().is_some() && x.ty.rank() == result.rank();
            require!(is_valid, type_error!("{name} cannot make a {result} of a {}", x.ty));
            let real = dequantize(b, x);
            return Ok(quantize(b, real, result).into());
        }
        (Op::DotGeneral(_) | Op::Convolution(_), [x, y], [result])
            if let Some(sums) = integer_product(b, op, x, y, result)? =>
        {
            return Ok(sums.into());
        }
        (Op::Reduce { .. } | Op::ReduceWindow(_) | Op::Scatter { .. } | Op::Collective(_), ..)
            if !regions.is_empty() =>
        {
            // The region computes in the results' types, which may be wider. A scatter's indices follow its inputs.
            let indices = matches!(op, Op::Scatter { .. }).then_some(results.len());
            let mut targets = results.iter().cycle();
            let promote = |(position, x): (usize, &Typed)| {
                let target = (Some(position) != indices).then(|| targets.next()).flatten();
                target.map_or(x.value, |to| requantize(b, x, to))
            };
            let operands = operands.iter().enumerate().map(promote).collect();
            return emit(b, operands, storage);
        }
        (Op::SelectAndScatter(_), [operand, source, init], [result])
            if let [select, scatter] = &regions[..] =>
        {
            let [source, init] = [source, init].map(|x| requantize(b, x, result));
            // All three must have one dtype, so the operand is widened here, and narrowed again inside `select`.
            let wide = b.array(source).dtype;
            let (operand, select) = (b.convert_open(operand.value, wide), taking(b, select, wide));
            return emit_with(b, [operand, source, init][..].into(), vec![select, scatter.clone()], storage);
        }
        _ if passes_elements_on(op) || !regions.is_empty() || (moves_elements(op, name) && is_uniform) => {
            return emit(b, operands.iter().map(|operand| operand.value).collect(), storage);
        }
        _ => {}
    }
    let floats = operands.iter().map(|operand| dequantize(b, operand)).collect();
    let expressed =
        |ty: OpenType| ty.with_dtype(ty.quantization.as_ref().map_or(ty.dtype, |it| it.expressed));
    let values = emit(b, floats, results.iter().map(|ty| ty.map_arrays(&mut { expressed })).collect())?;
    let finish = |(value, ty): (Value, &Type)| if ty.is_quantized() { quantize(b, value, ty) } else { value };
    Ok(values.into_iter().zip(results).map(finish).collect())
}

/// Wraps `region` so that it takes its arguments in a wider `dtype`, and narrows them first.
fn taking(b: &Builder, region: &Region, dtype: DType) -> Region {
    let (body, mut inner) = (&region.body, Builder::at(b.location.clone()));
    let argument = |(position, ty): (usize, Type)| match ty.as_tensor() {
        Some(ty) if position < region.arguments().len() => {
            let wide = inner.param(ty.with_dtype(dtype));
            inner.convert(wide, ty.dtype)
        }
        _ => inner.param(ty),
    };
    let arguments: Values = body.types(&body.params).into_iter().enumerate().map(argument).collect();
    let results = inner.inline(body, &arguments);
    Region { body: inner.finish(&results).into(), captures: region.captures.clone() }
}

/// Whether the op works on stored elements as they are, without regard to the numbers that they stand for.
fn passes_elements_on(op: &Op) -> bool {
    use Op::*;
    matches!(op, BitcastConvert(_) | GetDimensionSize { .. } | Tuple | GetTupleElement { .. })
        || matches!(op, OptimizationBarrier | CustomCall(_) | Collective(_) | ShardingConstraint(_))
        || matches!(op, Send(_) | Recv { .. } | Infeed { .. } | Outfeed { .. } | Reshard(_))
}

fn moves_elements(op: &Op, name: &str) -> bool {
    op.is_view()
        || matches!(
            op,
            Op::Pad(_) | Op::Concatenate { .. } | Op::DynamicUpdateSlice | Op::Gather { .. } | Op::Select
        )
        || matches!(op, Op::Dynamic { op, .. } if !matches!(**op, DynamicOp::Conv(_) | DynamicOp::Iota { .. }))
        || name == "stablehlo.real_dynamic_slice"
}

/// `x op numbers`, where there is one number, or one for each position along `axis`.
fn apply(
    b: &mut Builder,
    op: BinaryOp,
    x: Value,
    numbers: impl Iterator<Item = f64>,
    axis: Option<usize>,
) -> Value {
    let (ty, numbers) = (b.array(x), numbers.collect_vec());
    let encode = |position: usize| Tensor::scalar(ty.dtype, numbers[position]).bits_at(0);
    let shape = axis.map(|_| numbers.len());
    let table = tabulate(TensorType::new(ty.dtype, shape.as_slice()), encode);
    let table = b.constant(table.expect("it is no larger than the type that lists it"));
    let numbers = b.broadcast_like(table, x, axis.as_slice());
    b.open(Op::Binary(op), &[x, numbers], ty)
}

/// Subtracts the zero points from the stored integers, in `dtype`. If they are all zero, `x` is returned as it is.
fn centred(b: &mut Builder, x: Value, quantization: &Quantization, dtype: DType) -> Value {
    if quantization.zero_points.iter().all(|&zero| zero == 0) {
        return x;
    }
    let wide = b.convert_open(x, dtype);
    apply(b, BinaryOp::Sub, wide, quantization.zero_points.iter().map(|&zero| zero as f64), quantization.axis)
}

fn dequantize(b: &mut Builder, x: &Typed) -> Value {
    let Some(quantization) = quantization(&x.ty) else { return x.value };
    let wide = if b.array(x.value).dtype.bits() < 32 { DType::I32 } else { DType::I64 };
    let centred = centred(b, x.value, &quantization, wide);
    let real = b.convert_open(centred, quantization.expressed);
    apply(b, BinaryOp::Mul, real, quantization.scales.iter().map(|scale| scale.get()), quantization.axis)
}

/// Converts the floats `x` to the stored form of the type `to`, which need not be quantized.
fn quantize(b: &mut Builder, x: Value, to: &Type) -> Value {
    let to = to.as_array().expect("only arrays are quantized");
    let (mut x, ty) = (x, b.array(x));
    if let Some(Quantization { expressed, range: [min, max], axis, scales, zero_points }) =
        to.quantization.as_deref()
    {
        x = b.convert_open(x, *expressed);
        x = apply(b, BinaryOp::Div, x, scales.iter().map(|scale| scale.get()), *axis);
        x = apply(b, BinaryOp::Add, x, zero_points.iter().map(|&zero| zero as f64), *axis);
        x = apply(b, BinaryOp::Max, x, [*min as f64].into_iter(), None);
        x = apply(b, BinaryOp::Min, x, [*max as f64].into_iter(), None);
        x = b.open(Op::Unary(UnaryOp::RoundEven), &[x], ty.with_dtype(*expressed));
    }
    let storage = to.with_dtype(to.dtype);
    if b.array(x) == storage { x } else { b.open(Op::Convert(to.dtype), &[x], storage) }
}

/// Converts `x` to the quantization of `like`, if both are quantized and `like` has a single scale.
fn requantize(b: &mut Builder, x: &Typed, like: &Type) -> Value {
    let (Some(own), Some(like)) = (x.ty.as_array(), like.as_array()) else { return x.value };
    let is_per_tensor = like.quantization.as_ref().is_some_and(|it| it.axis.is_none());
    let is_same = (own.dtype, &own.quantization) == (like.dtype, &like.quantization);
    if !is_per_tensor || own.quantization.is_none() || is_same {
        return x.value;
    }
    let real = dequantize(b, x);
    quantize(b, real, &OpenType { shape: own.shape, ..like }.into())
}

/// Emits a product of two quantized operands in integers, if the scales factor out of the sums and the sums fit an
/// `i32`.
fn integer_product(b: &mut Builder, op: &Op, x: &Typed, y: &Typed, result: &Type) -> Result<Option<Value>> {
    let (Some(left), Some(right), Some(ty)) = (quantization(&x.ty), quantization(&y.ty), result.as_array())
    else {
        return Ok(None);
    };
    let (lhs, rhs, mut op) = (b.array(x.value), b.array(y.value), op.clone());
    // These are the right operand's contracted axes, and the axis of the result along which its scales vary.
    let (summed, axis): (Dims, _) = match &mut op {
        Op::DotGeneral(dot) => {
            (dot.dtype, dot.algorithm) = (DType::I32, None);
            let (free, rank) = (dot.rhs_free(rhs.shape.len()), ty.shape.len());
            let place = |axis| {
                let among_free = || (rank + free.iter().position(|&it| it == axis)?).checked_sub(free.len());
                dot.rhs_batching.iter().position(|&it| it == axis).or_else(among_free)
            };
            (dot.rhs_contracting.clone(), right.axis.map(place))
        }
        Op::Convolution(conv) => {
            conv.dtype = DType::I32;
            let place = |axis| (axis == conv.kernel.batch).then_some(conv.output.feature);
            (prefixed(conv.kernel.feature, &conv.kernel.spatial), right.axis.map(place))
        }
        _ => unreachable!("not a product"),
    };
    let depth = summed.iter().try_fold(1usize, |depth, &axis| depth.checked_mul((*rhs.shape.get(axis)?)?));
    let is_narrow =
        lhs.dtype.bits().max(rhs.dtype.bits()) <= 8 && depth.is_some_and(|it| it <= DEEPEST_INTEGER_PRODUCT);
    let has_place =
        axis.is_none_or(|axis| axis.and_then(|axis| ty.shape.get(axis)) == Some(&Some(right.scales.len())));
    if !is_narrow || left.axis.is_some() || !has_place {
        return Ok(None);
    }
    let mut factors = [centred(b, x.value, &left, DType::I16), centred(b, y.value, &right, DType::I16)];
    if b.array(factors[0]).dtype != b.array(factors[1]).dtype {
        factors = factors.map(|factor| b.convert_open(factor, DType::I16));
    }
    let sums = b.emit_open(Meaning::Op(op), &factors, Vec::new(), vec![ty.with_dtype(DType::I32).into()])?[0];
    let (scales, axis) =
        (right.scales.iter().map(|scale| scale.get() * left.scales[0].get()), axis.flatten());
    // Usually the result's scale is the product of the operands' scales, up to rounding, so the sums are the result.
    let is_the_sums = ty.quantization.as_ref().is_some_and(|own| {
        let is_product = |(scale, own): (f64, &Float)| (scale / own.get() - 1.0).abs() < 2e-7;
        (ty.dtype, own.range, own.axis) == (DType::I32, Quantization::full_range(DType::I32), axis)
            && own.zero_points.iter().all(|&zero| zero == 0)
            && scales.clone().zip(&own.scales).all(is_product)
    });
    if is_the_sums {
        return Ok(Some(sums));
    }
    let real = b.convert_open(sums, left.expressed.widened());
    let real = apply(b, BinaryOp::Mul, real, scales, axis);
    Ok(Some(quantize(b, real, result)))
}
