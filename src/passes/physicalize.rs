//! Replaces each value of a fusible dtype by its parts. Afterwards no `tracelo.pack` or `tracelo.unpack` is left.
//!
//! ```mlir
//! %w = "tracelo.pack"(%values, %scales) {dtype = "int8"}
//! %y = "tracelo.fusible"(%w) ({ ^bb0(%a): %p:2 = "tracelo.unpack"(%a) ... })
//!   =>  %y = "tracelo.fusible"(%values, %scales) ({ ^bb0(%p0, %p1): ... })
//! ```
//!
//! Packed values may pass through calls, loops, branches, fusibles and custom derivatives, which are rebuilt for the
//! parts. Any other op on a packed value is replaced by what its dtype's rule traces, which happens nowhere else. The
//! pass assumes that no parameter of a public function is packed.

use crate::common::*;
use crate::ir::*;

/// The rules of a fusible dtype, which each `tracelo.pack` holds.
pub(crate) struct DTypeRules {
    /// The frontend's own form of the dtype.
    pub dtype: Handle,
    /// Returns a body that computes the op's results, packed or not, from its inputs.
    pub apply: fn(&Self, &PackedOp) -> Result<Body>,
}

/// An op with operands of one fusible dtype.
pub(crate) struct PackedOp<'a> {
    pub op: &'a Op,
    pub regions: &'a [Region],
    pub location: &'a Location,
    /// For each operand that is packed, how many parts it has.
    pub parts: Vec<Option<usize>>,
    /// The operands or their parts, then the regions' captures.
    pub inputs: Vec<TensorType>,
}

pub(super) fn run(program: &Program) -> Result<Program> {
    let mut program = program.clone();
    // A callee is rebuilt for each way in which it is called.
    program.functions.retain(|function| function.public || function.body.find_op(is_packing).is_none());
    for function in &mut program.functions {
        if function.body.find_op(is_packing).is_none() {
            continue;
        }
        let (body, forms) = Physicalizer::default().function(&function.body)?;
        let (mut attributes, mut shardings) = (Vec::new(), Vec::new());
        for (position, form) in forms.iter().enumerate() {
            let whole = function.body.ty(function.body.results[position]);
            for part in &form.parts {
                // A packed result's attributes and sharding carry over to the parts that have its shape.
                let holds = part.as_tensor().map(|ty| &ty.shape) == whole.as_tensor().map(|ty| &ty.shape);
                let own = holds.then(|| function.result_attributes[position].clone());
                attributes.push(own.unwrap_or_default());
                shardings.push(function.result_shardings[position].clone().filter(|_| holds));
            }
        }
        (function.body, function.result_attributes, function.result_shardings) =
            (body, attributes, shardings);
    }
    Ok(program)
}

/// Does what the pass does, but leaves each fusible as it is, with its operands packed.
pub(crate) fn physicalized_around_fusibles(body: &Body) -> Result<Arc<Body>> {
    Ok(Physicalizer { keeps_fusibles: true, ..Default::default() }.function(body)?.0)
}

/// The dtype of a packed value, and the types of its parts.
pub(crate) type PackedType = (Arc<DTypeRules>, Vec<TensorType>);

/// Infers which results of a body the pass will find packed, and of what. It fails where the pass would.
pub(crate) fn packed_result_types(body: &Body) -> Result<Vec<Option<PackedType>>> {
    let mut pass = Physicalizer::default();
    let forms = pass.function(body)?.1;
    let packed = |form: &Form| {
        let parts = form.parts.iter().filter_map(Type::as_tensor).cloned().collect();
        Some((pass.rules.get(form.dtype.as_ref()?)?.share()?, parts))
    };
    Ok(forms.iter().map(packed).collect())
}

fn is_packing(op: &Op) -> bool {
    matches!(op, Op::Pack(_) | Op::Unpack(_))
}

/// The fusible dtype of a value, if it has one, and the types of its parts.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Form {
    dtype: Option<Arc<str>>,
    parts: Vec<Type>,
}

impl Form {
    fn plain(ty: &Type) -> Self {
        Self { dtype: None, parts: vec![ty.clone()] }
    }
}

type Physical = (Form, Values);
type Rebuilt = (Arc<Body>, Vec<Form>);

#[derive(Default)]
struct Physicalizer {
    keeps_fusibles: bool,
    done: FxHashMap<(*const Body, Vec<Form>), Rebuilt>,
    rules: FxHashMap<Arc<str>, Handle>,
    /// The bodies that rules have traced. They are kept alive because `done` is keyed by their addresses.
    traced: Vec<Arc<Body>>,
}

fn forms(values: &[Physical]) -> Vec<Form> {
    values.iter().map(|value| value.0.clone()).collect()
}

fn parts(values: &[Physical]) -> Values {
    values.iter().flat_map(|value| value.1.clone()).collect()
}

impl Physicalizer {
    /// Rebuilds a body that has no packed parameter.
    fn function(&mut self, body: &Body) -> Result<Rebuilt> {
        self.body(body, &body.types(&body.params).iter().map(Form::plain).collect_vec())
    }

    fn body(&mut self, body: &Body, params: &[Form]) -> Result<Rebuilt> {
        let key = (std::ptr::from_ref(body), params.to_vec());
        if let Some(known) = self.done.get(&key) {
            return Ok(known.clone());
        }
        let (mut b, mut images) = (Builder::default(), FxHashMap::default());
        for (&param, form) in body.params.iter().zip(params) {
            images.insert(param, (form.clone(), Values::from(b.params(form.parts.clone()))));
        }
        for inst in &body.insts {
            b.location = inst.location.clone();
            let inputs: Vec<Physical> = inst.inputs().map(|input| images[&input].clone()).collect();
            let (forms, values) =
                self.inst(&mut b, body, inst, &inputs).map_err(|error| error.at(&inst.location))?;
            let mut values = values.into_iter();
            for (&result, form) in inst.results.iter().zip(forms) {
                let parts = values.by_ref().take(form.parts.len()).collect();
                images.insert(result, (form, parts));
            }
        }
        let results: Vec<Physical> = body.results.iter().map(|result| images[result].clone()).collect();
        Ok(self.done.entry(key).or_insert((b.finish(&parts(&results)).into(), forms(&results))).clone())
    }

    /// Rewrites one instruction, and returns the forms of its results and all their parts.
    fn inst(
        &mut self,
        b: &mut Builder,
        body: &Body,
        inst: &Inst,
        inputs: &[Physical],
    ) -> Result<(Vec<Form>, Values)> {
        let (name, (operands, mut captures)) = (inst.op.name(), inputs.split_at(inst.operands.len()));
        let (x, values) = (forms(operands), parts(operands));
        let plain: Vec<Form> = body.types(&inst.results).iter().map(Form::plain).collect();
        let mut dtypes: Vec<&str> = x.iter().filter_map(|form| form.dtype.as_deref()).collect();
        dtypes.dedup();
        match &inst.op {
            Op::Pack(packing) if dtypes.is_empty() => {
                self.rules.extend(packing.rules.clone().map(|rules| (packing.dtype.clone(), rules)));
                let form = Form { dtype: Some(packing.dtype.clone()), parts: b.types(&values) };
                return Ok((vec![form], values));
            }
            Op::Unpack(packing) => {
                let (parts, dtype) = (body.types(&inst.results), &packing.dtype);
                if x[0] == (Form { dtype: Some(dtype.clone()), parts: parts.clone() }) {
                    return Ok((plain, values));
                }
                let found = dtypes.first().map_or("an ordinary dtype".into(), |dtype| format!("{dtype:?}"));
                let (wanted, has) = (Type::Tuple(parts.into()), Type::Tuple(b.types(&values).into()));
                return Err(type_error!(
                    "{name} needs {dtype:?} of {wanted}, but its operand is {found} of {has}"
                ));
            }
            Op::Fusible(_) if self.keeps_fusibles => {
                let repacked = |((form, parts), &operand): (&Physical, &Value)| {
                    let Some(dtype) = form.dtype.clone() else { return parts[0] };
                    let (rules, results) =
                        (self.rules.get(&dtype).cloned(), vec![body.tensor(operand).clone()]);
                    b.emit(Op::Pack(Packing { dtype, results, rules }.into()), parts)
                };
                let operands: Values = operands.iter().zip(&inst.operands).map(repacked).collect();
                let region =
                    Region { body: inst.regions[0].body.clone(), captures: parts(captures).to_vec() };
                return Ok((plain, b.try_emit(inst.op.clone(), &operands, vec![region])?));
            }
            _ => {}
        }
        let is_call =
            matches!(inst.op, Op::Call { .. } | Op::Composite(_) | Op::Fusible(_) | Op::Derivative(_));
        let passes_values_on = is_call || matches!(inst.op, Op::While | Op::OptimizationBarrier);
        let rules = match dtypes[..] {
            _ if passes_values_on || dtypes.is_empty() => None,
            [dtype] if let Some(rules) = self.rules.get(dtype) => rules.share::<DTypeRules>(),
            _ => return Err(no_rule(name, &dtypes)),
        };

        // `returned` collects the forms of each region's results.
        let (mut regions, mut returned) = (Vec::new(), Vec::<Vec<Form>>::new());
        for (position, region) in inst.regions.iter().enumerate() {
            let own = captures.split_off(..region.captures.len()).expect("the inputs end with the captures");
            let arguments = match (&inst.op, position) {
                (Op::Derivative(Derivative::CustomJvp), 1) => [&x[..], &returned[0], &x].concat(),
                (Op::Derivative(Derivative::Root), 2) => [&x[..], &x].concat(),
                (Op::Derivative(Derivative::CustomVjp), 2) => {
                    [&returned[1][plain.len()..], &returned[0]].concat()
                }
                _ if passes_values_on => x.clone(),
                _ => region.body.types(region.arguments()).iter().map(Form::plain).collect(),
            };
            let (body, results) = self.body(&region.body, &[arguments, forms(own)].concat())?;
            regions.push(Region { body, captures: parts(own).to_vec() });
            returned.push(results);
        }
        let (y, agree) = match (&inst.op, &returned[..]) {
            (Op::While, [condition, step]) => (x.clone(), *step == x && condition[0].dtype.is_none()),
            (Op::OptimizationBarrier | Op::Derivative(_), []) => (x.clone(), true),
            (Op::Derivative(Derivative::CustomVjp), [y, forward, backward]) => {
                (y.clone(), forward.starts_with(y) && *backward == x)
            }
            (op, [y, ..]) if is_call || matches!(op, Op::If | Op::Case) => {
                (y.clone(), returned.iter().all(|other| other == y))
            }
            _ => (plain, returned.iter().flatten().all(|form| form.dtype.is_none())),
        };
        require!(
            agree,
            type_error!("the regions of {name} disagree on which values have which fusible dtype")
        );
        if let Some(rules) = rules {
            let inputs: Values =
                values.iter().chain(regions.iter().flat_map(|it| &it.captures)).copied().collect();
            let types = inputs.iter().map(|&input| b.ty(input).as_tensor().cloned());
            let op = PackedOp {
                op: &inst.op,
                regions: &regions,
                location: &inst.location,
                parts: x.iter().map(|form| form.dtype.as_ref().map(|_| form.parts.len())).collect(),
                inputs: types.collect::<Option<_>>().ok_or_else(|| no_rule(name, &dtypes))?,
            };
            let traced = Arc::new((rules.apply)(&rules, &op)?);
            let given = Type::Tuple(traced.types(&traced.results).into());
            let declared = Type::Tuple(body.types(&inst.results).into());
            let misfit =
                || type_error!("the rule of {:?} for {name} gives {given}, not {declared}", dtypes[0]);
            require!(given == declared, misfit());
            self.traced.push(traced.clone());
            let (physical, y) = self.function(&traced)?;
            return Ok((y, b.inline(&physical, &inputs)));
        }
        let mut op = inst.op.clone();
        match &mut op {
            Op::Fusible(fusible) => fusible.captured = parts(&operands[..fusible.captured]).len(),
            Op::Derivative(Derivative::StopGradient | Derivative::NoVjp | Derivative::Saved) => {
                return Ok((y, values.iter().map(|&part| b.emit(op.clone(), &[part])).collect()));
            }
            _ => {}
        }
        let results = b.try_emit(op, &values, regions)?;
        b.annotate(inst.attributes.clone());
        Ok((y, results))
    }
}

/// The error for an op on values of these fusible dtypes.
pub(crate) fn no_rule(op: &str, dtypes: &[&str]) -> Error {
    if let [first, second, ..] = dtypes {
        return type_error!("{op} has operands of two fusible dtypes, {first:?} and {second:?}");
    }
    type_error!("the fusible dtype {:?} has no rule for {op}; decode or unpack it first", dtypes.concat())
}
