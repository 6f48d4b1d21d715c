//! Prints a program in the pretty form, as JAX does.

use std::fmt::{Display, Write};

use super::attribute::{Attr, Named, dictionary, from_carried, take};
use super::ops::{Clause, Fields, Generic, Layout, Pretty, Spelling, TypeList, WINDOW_CLAUSES};
use super::shardy;
use super::spelling::{Identifier, Mlir, Signature, joined};
use super::symbols::Symbols;
use crate::common::*;
use crate::ir::*;

pub(crate) fn print(program: &Program, locations: bool) -> Result<String> {
    let _floats = tracelo_runtime::system::StandardFloats::enter();
    let symbols = Symbols::of(program)?;
    let mut printer = Printer { out: String::new(), symbols: &symbols, locations, depth: 0, counts: [0; 5] };
    printer.module(program).expect("a string accepts any text");
    Ok(printer.out)
}

struct Printer<'a> {
    out: String,
    symbols: &'a Symbols,
    locations: bool,
    depth: usize,
    /// How many names with each [`Stem`] the current function has used.
    counts: [usize; 5],
}

#[derive(Clone, Copy, Default)]
enum Stem {
    #[default]
    Number,
    Argument,
    IntegerConstant,
    Constant,
    LoopCarry,
}

#[derive(Clone, Copy, Default)]
struct Name {
    stem: Stem,
    number: usize,
    /// The position among the op's results, if it has several.
    part: Option<usize>,
}

/// A body with the names of its values.
struct Scope<'a> {
    body: &'a Body,
    names: Vec<Name>,
}

impl Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stem = ["%", "%arg", "%c", "%cst", "%iterArg"][self.stem as usize];
        match (self.stem, self.number) {
            (Stem::Number | Stem::Argument, number) => write!(f, "{stem}{number}")?,
            (_, 0) => f.write_str(stem)?,
            (_, number) => write!(f, "{stem}_{}", number - 1)?,
        }
        self.part.map_or(Ok(()), |part| write!(f, "#{part}"))
    }
}

impl<'a> Scope<'a> {
    fn new(body: &'a Body, params: impl IntoIterator<Item = Name>) -> Self {
        let mut names = vec![Name::default(); body.value_count()];
        body.params.iter().zip(params).for_each(|(param, name)| names[param.index()] = name);
        Self { body, names }
    }

    fn name(&self, value: Value) -> Name {
        self.names[value.index()]
    }

    fn names(&self, values: &[Value]) -> impl Display {
        joined(values.iter().map(|&value| self.name(value)))
    }

    fn types(&self, values: &[Value]) -> impl Iterator<Item = &'a Type> + Clone {
        values.iter().map(|&value| self.body.ty(value))
    }

    fn parameter(&self, value: Value) -> String {
        format!("{}: {}", self.name(value), Mlir(self.body.ty(value)))
    }

    fn enter<'b>(&self, region: &'b Region, arguments: &[Name]) -> Scope<'b> {
        let captures = region.captures.iter().map(|&value| self.name(value));
        Scope::new(&region.body, arguments.iter().copied().chain(captures))
    }
}

/// ` keyword{...}`, or nothing if there are no entries.
fn optional_dictionary(keyword: &str, entries: &Named) -> String {
    if entries.is_empty() { String::new() } else { format!(" {keyword}{}", dictionary(entries)) }
}

fn carried(keyword: &str, attributes: &Attributes) -> String {
    optional_dictionary(keyword, &from_carried(attributes))
}

impl Printer<'_> {
    fn module(&mut self, program: &Program) -> fmt::Result {
        let name = program.name.as_ref().map_or_else(String::new, |name| format!(" @{}", Identifier(name)));
        write!(self.out, "module{name}{} {{", carried("attributes ", &program.attributes))?;
        self.depth = 1;
        for (name, mesh) in &self.symbols.meshes {
            self.new_line();
            write!(self.out, "sdy.mesh @{name} = {}", shardy::mesh(mesh))?;
        }
        self.symbols.functions.iter().try_for_each(|function| self.function(function))?;
        self.out.write_str("\n}\n")
    }

    fn function(&mut self, function: &Function) -> fmt::Result {
        self.counts = [0; 5];
        let body = &function.body;
        let scope = Scope::new(body, self.fresh_names(Stem::Argument, body.params.len()));
        let on_params = self.symbols.annotations(&function.param_attributes, &function.param_shardings);
        let on_results = self.symbols.annotations(&function.result_attributes, &function.result_shardings);
        let attributes = |lists: &[Named], i: usize| {
            lists.get(i).map_or_else(String::new, |list| optional_dictionary("", list))
        };
        let params = (body.params.iter().enumerate())
            .map(|(i, &param)| scope.parameter(param) + &attributes(&on_params, i));
        let results = (scope.types(&body.results).enumerate())
            .map(|(i, ty)| Mlir(ty).to_string() + &attributes(&on_results, i));
        self.new_line();
        let visibility = if function.public { "public" } else { "private" };
        write!(self.out, "func.func {visibility} @{}({})", Identifier(&function.name), joined(params))?;
        match &results.collect_vec()[..] {
            [] => {}
            [only] if !only.ends_with('}') => write!(self.out, " -> {only}")?,
            results => write!(self.out, " -> ({})", joined(results))?,
        }
        write!(self.out, "{} {{", carried("attributes ", &function.attributes))?;
        self.block(scope, "return")?;
        self.location(&function.location)
    }

    /// Prints the instructions, the terminator and the closing brace.
    fn block(&mut self, mut scope: Scope, terminator: &str) -> fmt::Result {
        let body = scope.body;
        self.depth += 1;
        for inst in &body.insts {
            self.new_line();
            self.define_results(&mut scope, inst)?;
            self.instruction(&scope, inst)?;
            self.location(&inst.location)?;
        }
        self.new_line();
        self.out.push_str(terminator);
        if !body.results.is_empty() {
            let types = joined(scope.types(&body.results).map(Mlir));
            write!(self.out, " {} : {types}", scope.names(&body.results))?;
        }
        self.depth -= 1;
        self.new_line();
        self.out.write_char('}')
    }

    fn define_results(&mut self, scope: &mut Scope, inst: &Inst) -> fmt::Result {
        let count = inst.results.len();
        if count == 0 {
            return Ok(());
        }
        let name = self.fresh_name(match &inst.op {
            Op::Constant(literal) if literal.ty().dtype.real().is_float() => Stem::Constant,
            Op::Constant(_) => Stem::IntegerConstant,
            _ => Stem::Number,
        });
        for (part, result) in inst.results.iter().enumerate() {
            scope.names[result.index()] = Name { part: (count > 1).then_some(part), ..name };
        }
        if count == 1 { write!(self.out, "{name} = ") } else { write!(self.out, "{name}:{count} = ") }
    }

    fn instruction(&mut self, scope: &Scope, inst: &Inst) -> fmt::Result {
        let (operands, regions) = Generic::structure(inst);
        let generic = Generic::of(inst, self.symbols);
        let types = Signature(scope.types(&operands), scope.types(&inst.results));
        let rest = || optional_dictionary("", &generic.carried);
        if let Op::ShardingConstraint(sharding) | Op::Reshard(sharding) = inst.op.meaning() {
            let (x, sharding) = (operands[0], self.symbols.split(sharding));
            let (name, ty) = (scope.name(x), Mlir(scope.body.ty(x)));
            return write!(self.out, "{} {name} {sharding}{} : {ty}", generic.name, rest());
        } else if let Op::Manual(manual) = inst.op.meaning() {
            self.manual(scope, inst, manual)?;
            return write!(self.out, "{} : {types}", rest());
        }
        // The short forms assume that types agree exactly, which a deferred op's may not. They also print clauses from
        // attributes, which a foreign op only carries as text.
        let (is_deferred, operand_types) = (matches!(inst.op, Op::Deferred(_)), scope.body.types(&operands));
        let is_uniform = || {
            let carries = |region: &Region| region.body.types(region.arguments()) == operand_types;
            scope.body.types(&inst.results) == operand_types && regions.iter().all(carries)
        };
        let pretty = Pretty::of(generic.name).filter(|pretty| match pretty.layout {
            _ if inst.op.foreign_name().is_some() => {
                let is_plain = pretty.layout == Layout::Plain && pretty.clauses.is_empty();
                is_plain && regions.is_empty() && generic.carried.is_empty()
            }
            Layout::Constant | Layout::CheckConstant if is_deferred => false,
            Layout::While | Layout::AttributesFirst if is_deferred => !operands.is_empty() && is_uniform(),
            Layout::Reduce | Layout::While => true,
            Layout::AttributesFirst => !operands.is_empty(),
            _ => regions.is_empty(),
        });
        let Some(pretty) = pretty else {
            write!(self.out, "\"{}\"({})", generic.name, scope.names(&operands))?;
            if !generic.inherent.is_empty() {
                write!(self.out, " <{}>", dictionary(&generic.inherent))?;
            }
            self.generic_regions(scope, regions)?;
            return write!(self.out, "{} : {types}", optional_dictionary("", &generic.carried));
        };
        // Directly inside a function, `func` is the default dialect.
        let name = if self.depth == 2 { generic.name.trim_start_matches("func.") } else { generic.name };
        self.out.push_str(name);
        let mut attributes = generic.inherent;
        attributes.extend(generic.carried);
        attributes.sort_by(|a, b| a.0.cmp(&b.0));
        match pretty.layout {
            Layout::Reduce => self.reduce(scope, inst, attributes),
            Layout::While => self.while_loop(scope, inst, &attributes),
            _ => {
                let names: Vec<_> = operands.iter().map(|&operand| scope.name(operand).to_string()).collect();
                self.out.push_str(&head(pretty, inst.op.meaning(), names, attributes));
                if matches!(pretty.layout, Layout::Constant | Layout::CheckConstant) {
                    return Ok(());
                }
                let is_short = matches!(
                    pretty.types,
                    TypeList::Complex | TypeList::Select | TypeList::Tuple | TypeList::SameOperands
                );
                let form = if is_deferred && is_short { TypeList::Functional } else { pretty.types };
                write!(self.out, " : {}", type_list(form, types))
            }
        }
    }

    fn generic_regions(&mut self, scope: &Scope, regions: &[Region]) -> fmt::Result {
        for (position, region) in regions.iter().enumerate() {
            self.out.push_str(if position == 0 { " ({" } else { ", {" });
            let arguments = region.arguments();
            let inner = scope.enter(region, &self.fresh_names(Stem::Argument, arguments.len()));
            if !arguments.is_empty() {
                self.new_line();
                write!(self.out, "^bb0({}):", joined(arguments.iter().map(|&value| inner.parameter(value))))?;
            }
            self.block(inner, "stablehlo.return")?;
        }
        self.out.write_str(if regions.is_empty() { "" } else { ")" })
    }

    fn reduce(&mut self, scope: &Scope, inst: &Inst, mut attributes: Named) -> fmt::Result {
        let (inputs, inits) = inst.operands.split_at(inst.operands.len() / 2);
        let pair = |(&input, &init)| format!("({} init: {})", scope.name(input), scope.name(init));
        write!(self.out, "{}", joined(inputs.iter().zip(inits).map(pair)))?;
        let (region, body) = (&inst.regions[0], &inst.regions[0].body);
        let applied = region.as_combiner().filter(|_| inst.operands.len() == 2).filter(|op| {
            let (inner, promotes) = (&body.insts[0], body.ty(body.results[0]) != scope.body.ty(inits[0]));
            let is_plain = inner.operands[..] == body.params && inner.attributes.is_empty();
            op.is_commutative() && !promotes && is_plain
        });
        if let Some(op) = applied {
            write!(self.out, " applies {}", op.name())?;
        }
        let (dimensions, types) = (bare(&mut attributes, "dimensions"), scope.types(&inst.operands));
        let (rest, types) =
            (optional_dictionary("", &attributes), Signature(types, scope.types(&inst.results)));
        write!(self.out, " across dimensions = {dimensions}{rest} : {types}")?;
        if applied.is_some() {
            return Ok(());
        }
        let inner = scope.enter(region, &self.fresh_names(Stem::Argument, inst.operands.len()));
        let (left, right) = region.arguments().split_at(inputs.len());
        self.new_line();
        self.out.push_str(" reducer");
        for (&a, &b) in left.iter().zip(right) {
            write!(self.out, "({}, {}) ", inner.parameter(a), inner.parameter(b))?;
        }
        self.out.push_str(" {");
        self.block(inner, "stablehlo.return")
    }

    fn manual(&mut self, scope: &Scope, inst: &Inst, manual: &Manual) -> fmt::Result {
        let region = &inst.regions[0];
        let inner = scope.enter(region, &self.fresh_names(Stem::Argument, inst.operands.len()));
        write!(
            self.out,
            "sdy.manual_computation({}) in_shardings={} out_shardings={} manual_axes={} ({}) {{",
            scope.names(&inst.operands),
            self.symbols.shardings(&manual.inputs),
            self.symbols.shardings(&manual.outputs),
            shardy::axes(&manual.mesh, &manual.axes, false),
            joined(region.arguments().iter().map(|&value| inner.parameter(value))),
        )?;
        self.block(inner, "sdy.return")
    }

    fn while_loop(&mut self, scope: &Scope, inst: &Inst, attributes: &Named) -> fmt::Result {
        let carries = self.fresh_names(Stem::LoopCarry, inst.operands.len());
        let binding = |(name, &init)| format!("{name} = {}", scope.name(init));
        write!(self.out, "({})", joined(carries.iter().zip(&inst.operands).map(binding)))?;
        if !carries.is_empty() {
            write!(self.out, " : {}", joined(scope.types(&inst.operands).map(Mlir)))?;
        }
        self.out.push_str(&optional_dictionary("attributes ", attributes));
        self.new_line();
        for (opening, region) in ["cond {", " do {"].into_iter().zip(&inst.regions) {
            self.out.push_str(opening);
            self.block(scope.enter(region, &carries), "stablehlo.return")?;
        }
        Ok(())
    }

    fn location(&mut self, location: &Location) -> fmt::Result {
        if self.locations { write!(self.out, " {}", Mlir(location)) } else { Ok(()) }
    }

    fn new_line(&mut self) {
        self.out.push('\n');
        self.out.extend(std::iter::repeat_n("  ", self.depth));
    }

    fn fresh_name(&mut self, stem: Stem) -> Name {
        self.counts[stem as usize] += 1;
        Name { stem, number: self.counts[stem as usize] - 1, part: None }
    }

    fn fresh_names(&mut self, stem: Stem, count: usize) -> Vec<Name> {
        (0..count).map(|_| self.fresh_name(stem)).collect()
    }
}

/// Removes an attribute that the op always has, and returns its short form.
fn bare(attributes: &mut Named, name: &str) -> String {
    take(attributes, name).map_or_else(String::new, |value| value.bare().to_string())
}

/// Returns the text between the name and the types of an op without regions.
fn head(pretty: Pretty, op: &Op, mut items: Vec<String>, mut attributes: Named) -> String {
    let rest = &mut attributes;
    items.extend(clauses(pretty.clauses, rest));
    let list = items.join(", ");
    let spaced = if list.is_empty() { String::new() } else { format!(" {list}") };
    let text = match (pretty.layout, op) {
        (Layout::AttributesFirst, _) => return optional_dictionary("", rest) + &spaced,
        (Layout::Constant, _) => {
            let value = bare(rest, "value");
            return format!("{} {value}", optional_dictionary("", rest));
        }
        (Layout::CheckConstant, _) => {
            items.insert(1, bare(rest, "value"));
            format!(" {}", items.join(", "))
        }
        (Layout::Parenthesized, _) => format!("({list})"),
        (Layout::Call(attribute), _) => match take(rest, attribute) {
            Some(Attr::Symbol(name) | Attr::String(name)) => format!(" @{}({list})", Identifier(&name)),
            _ => unreachable!("a call names its target"),
        },
        (Layout::Composite, _) => format!(" {}{spaced}", bare(rest, "name")),
        (Layout::Compare, _) => {
            format!(" {}, {list}, {}", bare(rest, "comparison_direction"), bare(rest, "compare_type"))
        }
        (Layout::Slice, Op::Slice { starts, limits, strides }) => {
            rest.retain(|(name, _)| !matches!(&**name, "start_indices" | "limit_indices" | "strides"));
            let range = |axis: usize| match strides[axis] {
                1 => format!("{}:{}", starts[axis], limits[axis]),
                stride => format!("{}:{}:{stride}", starts[axis], limits[axis]),
            };
            format!(" {list} [{}]", joined((0..starts.len()).map(range)))
        }
        (Layout::Index, _) => format!(" {list}[{}]", bare(rest, "index")),
        (Layout::Convolution, _) => {
            let (layouts, window) =
                (bare(rest, "dimension_numbers"), clauses(WINDOW_CLAUSES, rest).join(", "));
            format!("({list}) dim_numbers = {layouts}, window = {{{window}}}")
        }
        (Layout::Plain | Layout::Slice | Layout::Reduce | Layout::While, _) => spaced,
    };
    text + &optional_dictionary("", rest)
}

/// Returns the text of each clause, and removes the attributes that the clauses stand for.
fn clauses(clauses: &[Clause], attributes: &mut Named) -> Vec<String> {
    let mut spell = |clause: &Clause| {
        let value = &attributes.iter().find(|(name, _)| name == clause.attribute)?.1;
        let text = match (clause.spelling, value) {
            (Spelling::Pairs, _) => {
                let rows = Fields(attributes.clone()).required::<Vec<Vec<i64>>>(clause.attribute).ok()?;
                format!("{rows:?}")
            }
            (Spelling::DotAxes(names, always), Attr::Record { fields, .. }) => {
                let [lhs, rhs] = names.map(|name| fields.iter().find(|(field, _)| field == name));
                let axes = |list: Option<&(_, Attr)>| list.map_or("[]".into(), |it| it.1.bare().to_string());
                (always || lhs.is_some()).then(|| format!("{} x {}", axes(lhs), axes(rhs)))?
            }
            (Spelling::Algorithm, _) => value.to_string().replacen("#stablehlo.dot_algorithm", "", 1),
            (Spelling::FloatFormat, _) => {
                let exponent = value.bare().to_string();
                format!("e{exponent}m{}", bare(attributes, "mantissa_bits"))
            }
            _ => value.bare().to_string(),
        };
        Some(format!("{} = {text}", clause.label))
    };
    let spelled = clauses.iter().filter_map(&mut spell).collect();
    attributes.retain(|(name, _)| clauses.iter().all(|clause| clause.attribute != name));
    spelled
}

fn type_list<'a, P, R>(form: TypeList, signature: Signature<P, R>) -> String
where
    P: Iterator<Item = &'a Type> + Clone,
    R: Iterator<Item = &'a Type> + Clone,
{
    let (mut operands, mut results) = (signature.0.clone(), signature.1.clone());
    let (first_operand, first_result) = (operands.clone().next(), results.clone().next());
    let shown: Vec<&Type> = match form {
        TypeList::Same if operands.all(|ty| Some(ty) == first_result) => results.collect(),
        TypeList::Complex | TypeList::Tuple => results.collect(),
        TypeList::Select => first_operand.into_iter().chain(results.next()).collect(),
        TypeList::Pairwise | TypeList::Operands => operands.collect(),
        TypeList::SameOperands => first_operand.into_iter().collect(),
        TypeList::Arrow => return signature.to_string()[1..].replacen(") -> ", " -> ", 1),
        TypeList::Same | TypeList::Functional => return signature.to_string(),
    };
    joined(shown.into_iter().map(Mlir)).to_string()
}
