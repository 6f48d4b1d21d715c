//! The custom calls by which JAX expresses what StableHLO has no dynamic op for.

use super::Site;
use crate::common::*;
use crate::ir::*;
use crate::lower::string_of;
use crate::passes::expand_custom_calls::is_annotation;

const SHAPE_OPERANDS: &str = "indices_of_shape_operands";

impl<'a> Site<'a> {
    pub(super) fn custom_call(mut self, call: &mut CustomCall) -> Result<Values> {
        let (mut operands, mut carried) = (self.operands, self.inst.attributes.clone());
        if let Some(indices) = self.attribute(SHAPE_OPERANDS) {
            let listed = indices.split(['<', '>']).nth(1).unwrap_or_default().split(['[', ']', ',', ' ']);
            let indices: Vec<usize> = listed.filter_map(|index| index.parse().ok()).collect();
            let first = operands.len().saturating_sub(indices.len());
            require!(indices.into_iter().eq(first..operands.len()), self.misfit());
            let shapes: Vec<Dims> =
                operands[first..].iter().map(|&shape| self.extents(shape)).try_collect()?;
            let mut shapes = shapes.into_iter();
            let mut shaped = |ty: OpenType| match shapes.next() {
                Some(shape) => OpenType { shape: shape.into_iter().map(Some).collect(), ..ty },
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
    fn assertion(&self, holds: Value, values: &[Value]) -> Result<Values> {
        if self.integers(holds)?.iter().all(|&holds| holds != 0) {
            return Ok(Values::new());
        }
        let template = self.attribute("error_message").and_then(string_of);
        let template = template.unwrap_or_else(|| "a shape assertion does not hold".into());
        let mut message = String::new();
        for (position, part) in template.split('{').enumerate() {
            let field = part.split_once('}').filter(|_| position > 0);
            match field.and_then(|(index, rest)| Some((*values.get(index.parse::<usize>().ok()?)?, rest))) {
                Some((value, rest)) => {
                    message += &format!("{}{rest}", self.integers(value)?.iter().join(", "))
                }
                None => message += &format!("{}{part}", if position > 0 { "{" } else { "" }),
            }
        }
        Err(invalid!("{}", message.replace(|c| !tracelo_runtime::error::is_printable(c), " ")))
    }

    fn reduce_window(&mut self, operands: &[Value]) -> Result<Values> {
        let &[ref data @ .., sizes, strides, base, dilations, padding] = operands else {
            return Err(self.misfit());
        };
        let lists: Vec<Dims> =
            [sizes, strides, base, dilations].iter().map(|&it| self.extents(it)).try_collect()?;
        let padding = self.integers(padding)?;
        require!(lists.iter().all(|list| 2 * list.len() == padding.len()), self.misfit());
        let axis = |axis: usize| {
            let [size, stride, base_dilation, window_dilation] = [0, 1, 2, 3].map(|list| lists[list][axis]);
            let (low, high) = (padding[2 * axis], padding[2 * axis + 1]);
            WindowAxis { size, stride, low, high, base_dilation, window_dilation, reversed: false }
        };
        let op = Op::ReduceWindow((0..lists[0].len()).map(axis).collect());
        let regions = self.regions.iter().map(|region| self.region(&op, region)).try_collect()?;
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
