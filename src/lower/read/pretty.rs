//! Ops in the pretty form, as the table in `ops` describes them.

use super::{Block, Operation, Parser, Use};
use crate::common::*;
use crate::ir::*;
use crate::lower::attribute::{Attr, Named};
use crate::lower::ops::{Clause, Layout, Pretty, Spelling, TypeList, WINDOW_CLAUSES};
use crate::lower::spelling::joined;

impl<'a> Parser<'a> {
    /// Reads the rest of an op after its name, up to its location.
    pub fn pretty(&mut self, op: &mut Operation<'a>, form: Pretty) -> Result<()> {
        match form.layout {
            Layout::Reduce => self.reduce(op),
            Layout::While => self.while_loop(op),
            // This is how StableHLO prints a constant whose type is not that of its value.
            Layout::Constant if self.peek() == b'(' => self.generic(op),
            _ => self.without_regions(op, form),
        }
    }

    fn without_regions(&mut self, op: &mut Operation<'a>, form: Pretty) -> Result<()> {
        match form.layout {
            Layout::Plain | Layout::Reduce | Layout::While => self.items(op, form.clauses)?,
            Layout::Parenthesized => {
                self.expect("(")?;
                self.items(op, form.clauses)?;
                self.expect(")")?;
            }
            Layout::AttributesFirst => {
                op.attributes = self.optional_dictionary()?;
                self.items(op, form.clauses)?;
                if op.operands.is_empty() {
                    self.eat("()");
                    return Ok(());
                }
            }
            Layout::Call(attribute) => {
                let name = self.symbol()?;
                let target = if attribute == "callee" { Attr::Symbol(name) } else { Attr::String(name) };
                op.set(attribute, target);
                op.operands = self.list("()", Self::value)?.into();
            }
            Layout::Composite => {
                op.set("name", Attr::String(self.string()?));
                self.items(op, form.clauses)?;
            }
            Layout::Constant => {
                op.attributes = self.optional_dictionary()?;
                return self.constant(op).map(|ty| op.result_types.push(ty));
            }
            Layout::CheckConstant => {
                op.operands.push(self.value()?);
                self.expect(",")?;
                self.constant(op).map(|ty| op.operand_types.push(ty))?;
                if self.eat(",") {
                    self.clause(op, form.clauses)?;
                }
                return self.optional_dictionary().map(|more| op.attributes.extend(more));
            }
            Layout::Compare => self.compare(op)?,
            Layout::Slice => self.slice(op)?,
            Layout::Index => {
                op.operands.push(self.value()?);
                self.expect("[")?;
                op.set("index", self.bare_attribute()?);
                self.expect("]")?;
            }
            Layout::Convolution => {
                op.operands = self.list("()", Self::value)?.into();
                self.label("dim_numbers")?;
                op.set("dimension_numbers", self.layouts()?);
                self.expect(",")?;
                self.label("window")?;
                // A comma may trail.
                self.list("{}", |parser| {
                    if parser.peek() == b'}' { Ok(()) } else { parser.clause(op, WINDOW_CLAUSES) }
                })?;
            }
        }
        self.attributes_and_types(op, form.types)
    }

    pub fn label(&mut self, label: &str) -> Result<()> {
        self.expect(label)?;
        self.expect("=")
    }

    /// Operands and clauses between commas.
    fn items(&mut self, op: &mut Operation<'a>, clauses: &[Clause]) -> Result<()> {
        let mut more = self.peek() == b'%' || !clauses.is_empty();
        while more {
            if self.peek() == b'%' || clauses.is_empty() {
                op.operands.push(self.value()?);
            } else {
                self.clause(op, clauses)?;
            }
            more = self.eat(",");
        }
        Ok(())
    }

    fn clause(&mut self, op: &mut Operation<'a>, clauses: &[Clause]) -> Result<()> {
        let Some(clause) = clauses.iter().find(|clause| clause.label == self.peek_word()) else {
            let labels = joined(clauses.iter().map(|clause| format!("`{}`", clause.label)));
            return Err(self.expected(&format!("{}{labels}", if clauses.len() > 1 { "one of " } else { "" })));
        };
        self.label(clause.label)?;
        let start = self.offset;
        let value = match clause.spelling {
            Spelling::Bare => self.bare_attribute()?,
            Spelling::Case(family) => self.case(family)?,
            Spelling::Precisions => Attr::List(self.list("[]", |parser| parser.case("precision"))?),
            Spelling::Pairs => {
                let rows = self.list("[]", |parser| parser.list("[]", Self::integer::<i64>))?;
                if rows.iter().any(|row| row.len() != 2) {
                    return Err(self.error(start, "each entry of the padding must be a pair `[low, high]`"));
                }
                Attr::matrix(&rows, 2)
            }
            Spelling::DotAxes([lhs, rhs], _) => {
                let mut fields: Named = vec![(lhs.into(), self.bare_attribute()?)];
                self.expect("x")?;
                fields.push((rhs.into(), self.bare_attribute()?));
                if let Some((_, Attr::Record { fields: earlier, .. })) = op.attributes.last_mut() {
                    earlier.append(&mut fields);
                    return Ok(());
                }
                Attr::Record { name: "dot", fields }
            }
            Spelling::Algorithm => {
                self.expect("<")?;
                Attr::Record { name: "dot_algorithm", fields: self.record_fields()? }
            }
            Spelling::FloatFormat => {
                let bits = self.word("a format")?.strip_prefix('e').and_then(|bits| bits.split_once('m'));
                let (exponent, mantissa) =
                    bits.ok_or_else(|| self.error(start, "expected a format like `e5m10`"))?;
                op.set("mantissa_bits", Attr::number(mantissa, "i32"));
                Attr::number(exponent, "i32")
            }
        };
        op.set(clause.attribute, value);
        Ok(())
    }

    fn case(&mut self, family: &'a str) -> Result<Attr<'a>> {
        Ok(Attr::Enum { family, case: self.word(&format!("a {}", family.replace('_', " ")))? })
    }

    /// Reads the op's `value`, and returns its type.
    fn constant(&mut self, op: &mut Operation<'a>) -> Result<Type> {
        let (start, value) = match self.peek() {
            b'#' => (self.offset, self.attribute()?),
            _ => (self.offset, Attr::Dense(self.literal()?)),
        };
        let Attr::Dense(literal) = &value else { return Err(self.error(start, "expected dense elements")) };
        let ty = literal.ty().clone().into();
        op.set("value", value);
        Ok(ty)
    }

    fn compare(&mut self, op: &mut Operation<'a>) -> Result<()> {
        op.set("comparison_direction", self.case("comparison_direction")?);
        for _ in 0..2 {
            self.expect(",")?;
            op.operands.push(self.value()?);
        }
        if self.eat(",") {
            op.set("compare_type", self.case("comparison_type")?);
        }
        Ok(())
    }

    fn slice(&mut self, op: &mut Operation<'a>) -> Result<()> {
        op.operands.push(self.value()?);
        let ranges = self.list("[]", |parser| {
            let start = parser.integer()?;
            parser.expect(":")?;
            Ok([start, parser.integer()?, if parser.eat(":") { parser.integer()? } else { 1 }])
        })?;
        for (part, name) in ["start_indices", "limit_indices", "strides"].into_iter().enumerate() {
            op.set(name, Attr::Ints(ranges.iter().map(|range| range[part]).collect()));
        }
        Ok(())
    }

    pub fn attributes_and_types(&mut self, op: &mut Operation<'a>, form: TypeList) -> Result<()> {
        op.attributes.extend(self.optional_dictionary()?);
        self.expect(":")?;
        if self.peek() == b'(' || form == TypeList::Functional {
            return self.signature().map(|(operands, results)| op.set_types(operands, results));
        }
        let (start, written) = (self.offset, self.types()?);
        let each = |ty: &Type| vec![ty.clone(); op.operands.len()];
        let (operands, results) = match (form, &written[..]) {
            _ if self.eat("->") => (written, self.result_types()?),
            (TypeList::Same | TypeList::Arrow, [ty]) => (each(ty), written),
            (TypeList::SameOperands | TypeList::Operands, [ty]) => (each(ty), Vec::new()),
            (TypeList::SameOperands | TypeList::Operands, _) => (written, Vec::new()),
            (TypeList::Complex, [ty]) => {
                (each(&ty.map_arrays(&mut |ty| ty.with_dtype(ty.dtype.real()))), written)
            }
            (TypeList::Select, [predicate, ty]) => {
                (vec![predicate.clone(), ty.clone(), ty.clone()], vec![ty.clone()])
            }
            (TypeList::Tuple, [Type::Tuple(parts)]) => (parts.to_vec(), written),
            (TypeList::Pairwise, _) => (written.clone(), written),
            _ => {
                return Err(self.error(start, "these types do not fit the op; write `(operands) -> results`"));
            }
        };
        op.set_types(operands, results);
        Ok(())
    }

    fn reduce(&mut self, op: &mut Operation<'a>) -> Result<()> {
        let mut inits = Vec::new();
        while self.eat("(") {
            op.operands.push(self.value()?);
            self.expect("init")?;
            self.expect(":")?;
            inits.push(self.value()?);
            self.expect(")")?;
            self.eat(",");
        }
        op.operands.extend(inits);
        let applied = if self.eat_word("applies") { Some((self.offset, self.word("an op")?)) } else { None };
        self.expect("across")?;
        self.label("dimensions")?;
        op.set("dimensions", self.bare_attribute()?);
        self.attributes_and_types(op, TypeList::Functional)?;
        let region = match applied {
            Some((offset, name)) => self.applied_region(op, offset, name)?,
            None => self.reducer()?,
        };
        op.regions.push(region);
        Ok(())
    }

    /// Reads `reducer(%a0: T, %b0: T) (%a1: U, %b1: U) {...}`. The block takes `%a0, %a1, %b0, %b1`, in that order.
    fn reducer(&mut self) -> Result<Block<'a>> {
        self.expect("reducer")?;
        let (mut left, mut right) = (Vec::new(), Vec::new());
        while self.eat("(") {
            left.push(self.argument()?);
            self.expect(",")?;
            right.push(self.argument()?);
            self.expect(")")?;
        }
        left.append(&mut right);
        self.region(left)
    }

    /// The region that `applies name` stands for.
    fn applied_region(&self, reduce: &Operation<'a>, offset: usize, name: &'a str) -> Result<Block<'a>> {
        if !BinaryOp::from_name(name).is_some_and(BinaryOp::is_commutative) {
            return Err(self.error(offset, "`applies` needs a commutative binary op of StableHLO"));
        }
        let Some((Some(input), _)) = reduce.operand_types.iter().map(Type::as_array).collect_tuple() else {
            return Err(self.error(offset, "`applies` needs exactly one input and its initial value"));
        };
        let ty = Type::from(OpenType { shape: Vec::new(), ..input });
        let [a, b, c] =
            ["%a", "%b", "%c"].map(|name| Use { offset, name: super::Name::Written(name), index: 0 });
        let op = |name: &'a str, operands: &[Use<'a>]| Operation {
            offset,
            name: name.into(),
            operands: operands.into(),
            operand_types: vec![ty.clone(); operands.len()],
            place: Some(super::Place::Enclosing),
            ..Operation::default()
        };
        let combine = Operation {
            results: [(c.name, 1)].into(),
            result_types: [ty.clone()].into(),
            ..op(name, &[a, b])
        };
        let operations = vec![combine, op("stablehlo.return", &[c])];
        Ok(Block { arguments: vec![(a, ty.clone()), (b, ty)], operations })
    }

    /// `(%inputs) inits (%carries) dimension = 0 attributes {...} {body} : types`.
    pub fn scan(&mut self, op: &mut Operation<'a>) -> Result<()> {
        op.operands = self.list("()", Self::value)?.into();
        self.expect("inits")?;
        let inits = self.list("()", Self::value)?;
        let sizes = format!("array<i32: {}, {}>", op.operands.len(), inits.len());
        op.set("operandSegmentSizes", Attr::Text(sizes.into()));
        op.operands.extend(inits);
        self.label("dimension")?;
        op.set("dimension", self.bare_attribute()?);
        op.attributes.extend(self.keyword_dictionary()?);
        op.regions.push(self.region(Vec::new())?);
        self.attributes_and_types(op, TypeList::Functional)
    }

    fn while_loop(&mut self, op: &mut Operation<'a>) -> Result<()> {
        let carries = self.list("()", |parser| {
            let carry = parser.value()?;
            parser.expect("=")?;
            parser.value().map(|init| op.operands.push(init)).map(|()| carry)
        })?;
        let types = if self.eat(":") { self.types()? } else { Vec::new() };
        if types.len() != carries.len() {
            let message = format!("the loop carries {} values, but has {} types", carries.len(), types.len());
            return Err(self.error(op.offset, &message));
        }
        op.attributes = self.keyword_dictionary()?;
        for keyword in ["cond", "do"] {
            self.expect(keyword)?;
            op.regions.push(self.region(carries.iter().copied().zip(types.iter().cloned()).collect())?);
        }
        op.set_types(types.clone(), types);
        Ok(())
    }
}
