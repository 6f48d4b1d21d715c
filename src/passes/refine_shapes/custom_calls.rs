//! The custom calls by which JAX expresses what StableHLO has no dynamic op for.

use super::Site;
use super::bounded::{Sliding, factorization};
use crate::common::*;
use crate::ir::*;
use crate::lower::string_of;
use crate::passes::expand_custom_calls::is_annotation;

const SHAPE_OPERANDS: &str = "indices_of_shape_operands";

impl<'a> Site<'a, '_> {
    pub(super) fn custom_call(&mut self, call: &mut CustomCall) -> Result<Values> {
        let (mut operands, mut carried) = (self.operands, self.inst.attributes.clone());
        if let Some(indices) = self.attribute(SHAPE_OPERANDS) {
            let listed = indices.split(['<', '>']).nth(1).unwrap_or_default().split(['[', ']', ',', ' ']);
            let indices: Vec<usize> = listed.filter_map(|index| index.parse().ok()).collect();
            let first = operands.len().saturating_sub(indices.len());
            require!(indices.into_iter().eq(first..operands.len()), self.misfit());
            let shapes: Vec<Vec<Size>> =
                operands[first..].iter().map(|&shape| self.sizes(shape)).try_collect()?;
            require!(shapes.iter().flatten().all(|size| size.varies() || size.is_at_least(0)), self.misfit());
            // A factorization's results have the batch of its operands.
            let is_static = !shapes.iter().flatten().any(Size::varies) || factorization(call).is_some();
            if let ("AllocateBuffer", [shape], [ty], false) =
                (&*call.target, &shapes[..], &call.results[..], is_static)
            {
                let dtype = ty.as_array().ok_or_else(|| self.misfit())?.dtype;
                let zeros = self
                    .b
                    .full(&TensorType { dtype, shape: shape.iter().map(Size::capacity).collect() }, 0.0);
                return Ok(self.sized(zeros, shape.clone()).into());
            }
            require!(is_static, self.refused("an extent"));
            let mut shapes = shapes.into_iter();
            let mut shaped = |ty: OpenType| match shapes.next() {
                Some(shape) => {
                    OpenType { shape: shape.iter().map(|size| Some(size.capacity())).collect(), ..ty }
                }
                None => ty,
            };
            call.results = call.results.iter().map(|ty| ty.map_arrays(&mut shaped)).collect();
            operands = &operands[..first];
            carried.retain(|(name, _)| &**name != SHAPE_OPERANDS);
            for (_, layouts) in carried.iter_mut().filter(|(name, _)| &**name == "operand_layouts") {
                let kept: String = layouts.split_inclusive("index>").take(first).collect();
                *layouts = if first == 0 { "[]".into() } else { format!("{kept}]").into() };
            }
        }
        match (&*call.target.clone(), operands) {
            ("shape_assertion", &[holds, ref values @ ..]) => return self.assertion(holds, values),
            ("stablehlo.dynamic_top_k", &[x, k])
                if let Ok([k]) = self.sizes(k).as_deref()
                    && k.varies() =>
            {
                return self.top_k(x, k.clone());
            }
            ("stablehlo.dynamic_top_k", &[x, k]) => return self.emit(Op::TopK { k: self.count(k)? }, &[x]),
            ("stablehlo.dynamic_reduce_window", _) => return self.reduce_window(operands),
            ("stablehlo.dynamic_rng_bit_generator", &[state, shape]) => {
                return self.random_bits(state, shape);
            }
            ("stablehlo.dynamic_approx_top_k", &[ref rest @ .., k]) => {
                let k = self.count(k)?;
                (call.target, operands) = ("ApproxTopK".into(), rest);
                call.config.push(("top_k".into(), format!("{k} : i64").into()));
                carried.retain(|(name, _)| !name.ends_with("backend_config"));
            }
            _ if is_annotation(call) => {
                call.results = self.b.types(&operands[..call.results.len().min(operands.len())])
            }
            _ => {}
        }
        let unknown =
            || unsupported!("the custom call {:?} has a result whose type stays unknown", call.target);
        require!(!call.results.iter().any(Type::is_open), unknown());
        require!(!self.regions.iter().any(|region| region.body.is_open()), unknown());
        self.emit_with(Op::CustomCall(call.clone().into()), operands, self.regions.to_vec(), carried)
    }

    pub(super) fn attribute(&self, name: &str) -> Option<&'a str> {
        self.inst.attributes.iter().find(|(key, _)| &**key == name).map(|(_, text)| &**text)
    }

    fn count(&self, value: Value) -> Result<usize> {
        self.extents(value)?.into_iter().exactly_one().map_err(|_| self.misfit())
    }

    /// Evaluates a shape assertion. It fails with the exporter's message, in which `{0}` stands for the first of
    /// `values`.
    fn assertion(&mut self, holds: Value, values: &[Value]) -> Result<Values> {
        let mut message = self
            .attribute("error_message")
            .and_then(string_of)
            .unwrap_or_else(|| "a shape assertion does not hold".into());
        let holds: Size = self
            .sizes(holds)?
            .into_iter()
            .map(|it| it.as_number().map_or(it, |it| i64::from(it != 0).into()))
            .product();
        if holds == 1 {
            return Ok(Values::new());
        } else if holds.varies() {
            // The rest is about how JAX works the symbols out.
            message.truncate(message.find(" Using the following polymorphic").unwrap_or(message.len()));
        }
        let values = values
            .iter()
            .map(|&it| self.sizes(it).map(|all| all.into_iter().next().unwrap_or_default()))
            .try_collect()?;
        self.check(Requirement { holds, message, values }).map(|()| Values::new())
    }

    fn reduce_window(&mut self, operands: &[Value]) -> Result<Values> {
        let &[ref data @ .., sizes, strides, base, dilations, padding] = operands else {
            return Err(self.misfit());
        };
        let lists: Vec<Dims> = [strides, base, dilations].iter().map(|&it| self.extents(it)).try_collect()?;
        let (sizes, padding) = (self.sizes(sizes)?, self.sizes(padding)?);
        let has_each = lists.iter().all(|list| list.len() == sizes.len()) && padding.len() == 2 * sizes.len();
        require!(has_each && sizes.iter().all(|size| size.varies() || size.is_at_least(0)), self.misfit());
        let axis = |axis: usize| {
            let [stride, base_dilation, window_dilation] = [0, 1, 2].map(|list| lists[list][axis]);
            let [size, low, high] =
                [&sizes[axis], &padding[2 * axis], &padding[2 * axis + 1]].map(Size::clone);
            let edges =
                WindowAxis { low: low.range().0, high: high.range().0, ..WindowAxis::of_size(size.most()) };
            Sliding { size, low, high, fixed: WindowAxis { stride, base_dilation, window_dilation, ..edges } }
        };
        let window = (0..sizes.len()).map(axis).collect_vec();
        let op = Op::ReduceWindow(window.iter().map(|axis| axis.fixed).collect());
        let regions = self.regions.iter().map(|region| self.region(&op, region)).try_collect()?;
        if sizes.iter().chain(&padding).any(Size::varies) {
            return self.reduce_windows(window, data, regions);
        }
        self.emit_with(op, data, regions, Attributes::new())
    }

    fn random_bits(&mut self, state: Value, shape: Value) -> Result<Values> {
        let case =
            self.attribute("rng_algorithm").and_then(|it| it.trim_matches(['>', '"']).rsplit(' ').next());
        let algorithm = case.and_then(RngAlgorithm::from_name).ok_or_else(|| self.misfit())?;
        let bits = self.declared.get(1).and_then(Type::as_array).ok_or_else(|| self.misfit())?;
        let ty = TensorType { dtype: bits.dtype, shape: self.extents(shape)? };
        self.emit(Op::RngBitGenerator { algorithm, ty }, &[state])
    }
}
