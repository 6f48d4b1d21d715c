//! Builds a verified program from the ops as they were written.

use super::deferred::{is_always_deferred, operand_count};
use super::expand::Shorthand;
use super::shardy::Meshes;
use super::{Block, Name, Operation, Parser, Place, Use};
use crate::common::*;
use crate::ir::*;
use crate::lower::attribute::{Attr, take, to_carried};
use crate::lower::ops::{Declared, Fault, Fields, check_carried, decode};
use crate::lower::spelling::{Identifier, Mlir, joined};

/// `meshes` are those that the module was built from, if it was, by name.
pub(super) fn program<'a>(
    parser: &Parser<'a>,
    mut operations: Vec<Operation<'a>>,
    meshes: &[(String, Arc<LogicalMesh>)],
) -> Result<Program> {
    let mut program = Program::default();
    if let [module] = &mut operations[..]
        && module.name == "builtin.module"
    {
        let mut fields = Fields(std::mem::take(&mut module.attributes));
        program.name =
            fields.optional("sym_name").map_err(|message| parser.error(module.offset, &message))?;
        program.attributes = to_carried(&fields.0);
        operations = module.regions.pop().unwrap_or_default().operations;
    }
    let mut module =
        ModuleBuilder { parser, functions: FxHashMap::default(), meshes: Meshes::restoring(meshes) };
    let mut defined = Vec::new();
    for op in operations {
        defined.extend(module.declare(op)?);
    }
    for (name, offset) in defined {
        program.functions.push(module.function(&name, offset, 1)?.0.clone());
    }
    Ok(program)
}

struct ModuleBuilder<'p, 'a> {
    parser: &'p Parser<'a>,
    functions: FxHashMap<Arc<str>, State<'a>>,
    meshes: Meshes,
}

enum State<'a> {
    External,
    Written(Box<Operation<'a>>),
    Building,
    /// A finished function and its height: the number of levels of nesting that it spans.
    Built(Function, usize),
}

/// A body under construction.
#[derive(Default)]
struct Scope<'a> {
    builder: Builder,
    names: FxHashMap<Name<'a>, Values>,
    /// Values of the enclosing body, and the parameter that stands for each.
    captures: Vec<Value>,
    captured: FxHashMap<Value, Value>,
}

/// The open bodies of one function, outermost first.
struct Scopes<'a> {
    open: Vec<Scope<'a>>,
    /// The level of nesting of the function's own body, and the deepest one under it.
    base: usize,
    deepest: usize,
}

impl<'a> Scopes<'a> {
    fn innermost(&mut self) -> &mut Scope<'a> {
        self.open.last_mut().expect("an op is inside a body")
    }

    fn depth(&self) -> usize {
        self.base + self.open.len() - 1
    }

    /// Finds a value, and captures it in each body between its definition and here.
    fn look_up(&mut self, used: Use<'a>) -> Result<Value, String> {
        let mut outwards = self.open.iter().enumerate().rev();
        let defined = outwards.find_map(|(level, scope)| Some((level, scope.names.get(&used.name)?)));
        let (level, values) = defined.ok_or_else(|| format!("{} is not defined", used.name))?;
        let missing = || format!("{} has no result #{}", used.name, used.index);
        let mut value = *values.get(used.index).ok_or_else(missing)?;
        for inner in level + 1..self.open.len() {
            let [.., outer, scope] = &mut self.open[..=inner] else { unreachable!("`inner` is at least 1") };
            value = *scope.captured.entry(value).or_insert_with(|| {
                scope.captures.push(value);
                scope.builder.param(outer.builder.ty(value).clone())
            });
        }
        Ok(value)
    }
}

impl<'a> ModuleBuilder<'_, 'a> {
    /// Records a function or a mesh. Returns the name and the offset of a function that has a body.
    fn declare(&mut self, mut op: Operation<'a>) -> Result<Option<(Arc<str>, usize)>> {
        let (parser, offset) = (self.parser, op.offset);
        match &*op.name {
            "func.func" => {}
            "sdy.mesh" => {
                let declared = self.meshes.declare(Fields(op.attributes));
                return declared.map(|()| None).map_err(|message| parser.error(offset, &message));
            }
            "builtin.module" => {
                return Err(
                    parser.unsupported(offset, "expected one module, but there are several or nested ones")
                );
            }
            name if name.starts_with("stablehlo.") => {
                return Err(parser.error(offset, "the op is outside any function"));
            }
            name => return Err(parser.unknown_op(offset, name)),
        }
        let mut fields = Fields(std::mem::take(&mut op.attributes));
        let name: Arc<str> = fields.required("sym_name").map_err(|message| parser.error(offset, &message))?;
        op.attributes = fields.0;
        let is_defined =
            op.regions.first().is_some_and(|body| !body.operations.is_empty() || !body.arguments.is_empty());
        let state = if is_defined { State::Written(Box::new(op)) } else { State::External };
        if self.functions.insert(name.clone(), state).is_some() {
            return Err(parser.error(offset, &format!("@{} is defined twice", Identifier(&name))));
        }
        Ok(is_defined.then_some((name, offset)))
    }

    /// Returns the function that the op at `offset` refers to and its height, building it first if need be. Its body is
    /// at nesting level `depth`.
    fn function(&mut self, name: &Arc<str>, offset: usize, depth: usize) -> Result<(&Function, usize)> {
        let (parser, shown) = (self.parser, Identifier(name));
        if let Some(state @ State::Written(_)) = self.functions.get_mut(name)
            && let State::Written(op) = std::mem::replace(state, State::Building)
        {
            let built = self.build_function(name, *op, depth)?;
            self.functions.insert(name.clone(), built);
        }
        match self.functions.get(name) {
            Some(State::Built(_, height)) if depth + height - 1 > MAX_NESTING => Err(parser.too_deep(offset)),
            Some(State::Built(function, height)) => Ok((function, *height)),
            Some(State::External) => Err(parser.unsupported(offset, &format!("@{shown} has no body"))),
            Some(_) => {
                Err(parser.unsupported(offset, &format!("@{shown} calls itself; recursion is not supported")))
            }
            None => Err(parser.error(offset, &format!("@{shown} is not defined"))),
        }
    }

    fn build_function(&mut self, name: &str, mut op: Operation<'a>, depth: usize) -> Result<State<'a>> {
        let location = self.location(&op, &Location::Unknown);
        let mut scopes = Scopes { open: Vec::new(), base: depth, deepest: depth };
        let body = self.region(&mut scopes, op.regions.swap_remove(0), op.offset, &location)?.body;
        let mut function = Function { location, ..Function::new(name, body) };
        match describe_function(&mut function, Fields(op.attributes), &self.meshes) {
            Ok(()) => Ok(State::Built(function, scopes.deepest - depth + 1)),
            Err(message) => Err(self.ill_typed(op.offset, &format!("@{}: {message}", Identifier(name)))),
        }
    }

    /// Builds a region of the op at `offset`.
    fn region(
        &mut self,
        scopes: &mut Scopes<'a>,
        block: Block<'a>,
        offset: usize,
        location: &Location,
    ) -> Result<Region> {
        let Block { arguments, mut operations } = block;
        scopes.open.push(Scope::default());
        scopes.deepest = scopes.deepest.max(scopes.depth());
        require!(scopes.depth() <= MAX_NESTING, self.parser.too_deep(offset));
        for (name, ty) in arguments {
            let param = scopes.innermost().builder.param(ty);
            self.define(scopes, name.name, &[param], name.offset)?;
        }
        let terminator = operations.pop_if(|last| is_terminator(last));
        scopes.innermost().names.reserve(operations.len());
        scopes.innermost().builder.reserve(operations.len());
        for op in operations {
            self.operation(scopes, op, location)?;
        }
        let terminator =
            terminator.ok_or_else(|| self.parser.error(offset, "the body does not end with a return"))?;
        let results = self.operands(scopes, &terminator)?;
        let scope = scopes.open.pop().expect("the scope pushed above");
        Ok(Region { body: Arc::new(scope.builder.finish(&results)), captures: scope.captures })
    }

    fn operation(
        &mut self,
        scopes: &mut Scopes<'a>,
        mut op: Operation<'a>,
        enclosing: &Location,
    ) -> Result<()> {
        if is_terminator(&op) {
            return Err(self.parser.error(op.offset, "a return must be the last op of its body"));
        }
        let (operands, location) = (self.operands(scopes, &op)?, self.location(&op, enclosing));
        let mut regions = Vec::new();
        for block in std::mem::take(&mut op.regions) {
            regions.push(self.region(scopes, block, op.offset, &location)?);
        }
        // A composite's decomposition defines it fully, so any regions that it has are dropped.
        regions.retain(|_| op.name != "stablehlo.composite");
        let mut callees =
            if op.name == "interpreter.run_parallel" { self.processes(&mut op)? } else { Vec::new() };
        let mut fields = Fields(std::mem::take(&mut op.attributes));
        let shardings = self.meshes.of_results(&mut fields, &op.result_types);
        let shardings = shardings.map_err(|message| self.ill_typed(op.offset, &message))?;
        let signatures = regions.iter().flat_map(Region::signature);
        let is_open = op.operand_types.iter().chain(&op.result_types).chain(signatures).any(Type::is_open);
        let is_deferred =
            is_open || is_always_deferred(&op.name, &fields) || self.is_only_readable(&op, &fields);
        let b = &mut scopes.innermost().builder;
        b.location = location;
        if is_deferred && self.is_foreign(&op, &fields, &regions)? {
            let results =
                b.emit_open(Meaning::Named((*op.name).into()), &operands, regions, op.result_types.to_vec())?;
            b.annotate(to_carried(&fields.0));
            return self.bind_results(scopes, &op, &results);
        }
        let stand_ins = is_open.then(|| {
            [&op.operand_types[..], &op.result_types]
                .map(|all| all.iter().map(|ty| ty.stand_in(&mut || 1)).collect_vec())
        });
        let types = &match &stand_ins {
            Some([operands, results]) => Declared { operands, results },
            None => Declared { operands: &op.operand_types, results: &op.result_types },
        };
        let mut shorthand =
            Shorthand { b, fields: &mut fields, types, operands: &operands, regions: &regions };
        if let Some(results) = shorthand.expand(&op.name) {
            return self.bind_results(scopes, &op, &results.map_err(|fault| self.explain(&op, fault))?);
        }
        let mut decoded = self
            .decode(&op.name, &mut fields, types, &mut regions)
            .map_err(|fault| self.explain(&op, fault))?;
        if !decoded.callees().is_empty() && !regions.is_empty() {
            return Err(self.explain(&op, "names its functions, and takes no region".into()));
        }
        callees.extend_from_slice(decoded.callees());
        for callee in &callees {
            let (function, height) = self.function(callee, op.offset, scopes.depth() + 1)?;
            regions.push(Region::closed(function.body.clone()));
            scopes.deepest = scopes.deepest.max(scopes.depth() + height);
        }
        if is_deferred {
            check_open(&decoded, &op.operand_types, &regions, &op.result_types)
                .map_err(|why| self.explain(&op, why.into()))?;
            let results = op.result_types.to_vec();
            decoded = Op::Deferred(Deferred { meaning: Meaning::Op(decoded), results }.into());
        }
        let builder = &mut scopes.innermost().builder;
        let results = builder
            .try_emit(decoded, &operands, regions)
            .map_err(|error| self.ill_typed(op.offset, &format!("{}: {}", op.name, error.message)))?;
        if let Some(Err(error)) = builder.insts.last().map(|inst| builder.check_shape_operands(inst)) {
            return Err(self.ill_typed(op.offset, error.message()));
        }
        if !fields.0.is_empty() || shardings.is_some() {
            builder.annotate(to_carried(&fields.0));
            builder.shard(shardings);
        }
        self.bind_results(scopes, &op, &results)
    }

    /// Whether a deferred op is one that the static IR lacks.
    fn is_foreign(&self, op: &Operation, fields: &Fields, regions: &[Region]) -> Result<bool> {
        let (operands, results) = (op.operand_types.len(), op.result_types.len());
        if let Some(count) = operand_count(&op.name) {
            let misfit =
                || self.explain(op, format!("takes {count} operand(s), and gives one result").into());
            require!((operands, results, regions.len()) == (count, 1, 0), misfit());
            return Ok(true);
        }
        Ok(op.name == "stablehlo.broadcast"
            || self.is_only_readable(op, fields)
            || Shorthand::rule(&op.name, fields, regions).is_some())
    }

    /// Whether the op has no meaning although StableHLO's own verifier accepts it. StableHLO's test files have such
    /// ops, so they are read, and refused only when they are compiled.
    fn is_only_readable(&self, op: &Operation, fields: &Fields) -> bool {
        let dtype = || op.operand_types.first()?.as_tensor().map(|ty| ty.dtype);
        fields.0.iter().any(|(name, value)| match (&**name, value) {
            ("compare_type", Attr::Enum { case: "SIGNED" | "UNSIGNED", .. }) => {
                dtype().is_some_and(DType::is_float)
            }
            ("rng_algorithm", _) if op.name == "stablehlo.rng_bit_generator" => {
                dtype().is_some_and(DType::is_float) && op.result_types.first() == op.operand_types.first()
            }
            ("called_computations", Attr::List(names)) => names
                .iter()
                .any(|name| matches!(name, Attr::Symbol(name) if !self.functions.contains_key(&**name))),
            ("replica_groups", Attr::Text(text)) => {
                let mesh = text.split('@').nth(1).and_then(|rest| rest.split([',', ' ']).next());
                matches!(mesh.and_then(|mesh| self.functions.get(mesh)), Some(State::External))
            }
            _ => false,
        })
    }

    /// Returns the functions that an `interpreter.run_parallel` names, which become its regions. The size of their grid
    /// becomes two attributes.
    fn processes(&self, op: &mut Operation<'a>) -> Result<Vec<Arc<str>>> {
        let Some(programs) = take(&mut op.attributes, "programs") else { return Ok(Vec::new()) };
        let items = |attr| if let Attr::List(items) = attr { items } else { vec![attr] };
        let rows: Vec<_> = items(programs).into_iter().map(items).collect();
        let (offset, partitions) = (op.offset, rows.first().map_or(0, Vec::len));
        let misfit =
            || self.ill_typed(offset, "`programs` must be a grid of functions, and `infeed` a list of them");
        require!(!rows.iter().any(|row| row.len() != partitions), misfit());
        op.set("num_replicas", Attr::int(rows.len()));
        op.set("num_partitions", Attr::int(partitions));
        let all = rows.into_iter().chain(take(&mut op.attributes, "infeed").map(items)).flatten();
        all.map(|attr| if let Attr::Symbol(name) = attr { Ok(name.into()) } else { Err(misfit()) }).collect()
    }

    fn decode(
        &self,
        name: &str,
        fields: &mut Fields,
        types: &Declared,
        regions: &mut [Region],
    ) -> Result<Op, Fault> {
        self.meshes.list_groups(fields)?;
        let op =
            self.meshes.decode(name, fields, regions)?.map_or_else(|| decode(name, fields, types), Ok)?;
        check_carried(&op, fields, types)?;
        Ok(op)
    }

    fn explain(&self, op: &Operation, fault: Fault) -> Error {
        match fault {
            Fault::UnknownOp => self.parser.unknown_op(op.offset, &op.name),
            Fault::Invalid(message) => {
                self.ill_typed(op.offset, &format!("{}: {message}", Identifier(&op.name)))
            }
        }
    }

    /// Checks the inferred results against those written, and names them.
    fn bind_results(&self, scopes: &mut Scopes<'a>, op: &Operation<'a>, mut results: &[Value]) -> Result<()> {
        let builder = &scopes.innermost().builder;
        let inferred = results.iter().map(|&result| builder.ty(result));
        if !inferred.clone().eq(&op.result_types) {
            let (declared, inferred) = (type_list(op.result_types.iter()), type_list(inferred));
            let message =
                format!("{}: the result is declared as {declared}, but must be {inferred}", op.name);
            return Err(self.ill_typed(op.offset, &message));
        }
        let named: usize = op.results.iter().map(|(_, count)| count).sum();
        if !op.results.is_empty() && named != results.len() {
            let message = format!("{} has {} result(s), but {named} are named", op.name, results.len());
            return Err(self.parser.error(op.offset, &message));
        }
        for &(name, count) in &op.results {
            self.define(scopes, name, &results[..count], op.offset)?;
            results = &results[count..];
        }
        Ok(())
    }

    fn define(&self, scopes: &mut Scopes<'a>, name: Name<'a>, values: &[Value], offset: usize) -> Result<()> {
        match scopes.innermost().names.insert(name, Values::from_slice(values)) {
            Some(_) => Err(self.parser.error(offset, &format!("{name} is defined twice"))),
            None => Ok(()),
        }
    }

    fn operands(&self, scopes: &mut Scopes<'a>, op: &Operation<'a>) -> Result<Values> {
        let (operands, types) = (op.operands.len(), op.operand_types.len());
        if operands != types {
            let message = format!("the op has {operands} operand(s), but {types} type(s)");
            return Err(self.parser.error(op.offset, &message));
        }
        let look_up = |(&used, declared): (&Use<'a>, &Type)| {
            let value = scopes.look_up(used).map_err(|message| self.parser.error(used.offset, &message))?;
            let actual = scopes.innermost().builder.ty(value);
            if actual != declared {
                let message =
                    format!("{} is a {}, but is used as a {}", used.name, Mlir(actual), Mlir(declared));
                return Err(self.ill_typed(used.offset, &message));
            }
            Ok(value)
        };
        op.operands.iter().zip(&op.operand_types).map(look_up).collect()
    }

    fn location(&self, op: &Operation, enclosing: &Location) -> Location {
        let mut place = op.place.as_ref();
        // The loop is bounded because aliases may form a cycle.
        for _ in 0..MAX_NESTING {
            match place {
                Some(Place::Known(location)) => return location.clone(),
                Some(Place::Enclosing) => return enclosing.clone(),
                Some(Place::Alias(alias)) => place = self.parser.places.get(alias),
                None => break,
            }
        }
        self.parser.source.location(op.offset)
    }

    fn ill_typed(&self, offset: usize, message: &str) -> Error {
        self.parser.source.error(ErrorKind::Type, offset, message)
    }
}

fn is_terminator(op: &Operation) -> bool {
    matches!(&*op.name, "func.return" | "stablehlo.return" | "sdy.return")
}

fn type_list<'t>(types: impl Iterator<Item = &'t Type> + Clone) -> String {
    format!("({})", joined(types.map(Mlir)))
}

/// Checks the function against its declared type, and gives it the rest of its attributes.
fn describe_function(function: &mut Function, mut fields: Fields, meshes: &Meshes) -> Result<(), String> {
    let (params, results): (Vec<Type>, Vec<Type>) = fields.required("function_type")?;
    let body = function.body.clone();
    let Function { param_attributes, param_shardings, result_attributes, result_shardings, .. } = function;
    for (verb, declared, values, name, lists, shardings) in [
        ("take", params, &body.params, "arg_attrs", param_attributes, param_shardings),
        ("return", results, &body.results, "res_attrs", result_attributes, result_shardings),
    ] {
        let actual = body.types(values);
        if declared != actual {
            let (declared, actual) = (type_list(declared.iter()), type_list(actual.iter()));
            return Err(format!("is declared to {verb} {declared}, but {verb}s {actual}"));
        }
        let given: Vec<Attr> = fields.or_default(name)?;
        for ((index, list), written) in lists.iter_mut().enumerate().zip(given) {
            let Attr::Dictionary(entries) = written else {
                return Err(format!("`{name}` must list dictionaries"));
            };
            if let Some((plain, _)) = entries.iter().find(|(key, _)| !key.contains('.')) {
                return Err(format!("{plain:?} in `{name}` lacks the name of a dialect, as in `my.name`"));
            }
            let mut entries = Fields(entries);
            shardings[index] = meshes.of_value(&mut entries, &actual[index])?;
            *list = to_carried(&entries.0);
        }
    }
    function.public = fields.optional::<Arc<str>>("sym_visibility")?.is_none_or(|text| &*text == "public");
    function.attributes = to_carried(&fields.0);
    Ok(())
}
