//! The file, its functions and regions, and ops in the generic form.

use super::{Block, Name, Operation, Parser, Use};
use crate::common::*;
use crate::ir::*;
use crate::lower::attribute::{Attr, Named};
use crate::lower::ops::Pretty;
use crate::lower::spelling::Identifier;

impl<'a> Parser<'a> {
    /// The ops at the top level.
    pub fn file(&mut self) -> Result<Vec<Operation<'a>>> {
        let mut operations = Vec::new();
        while !self.at_end() {
            match self.peek() {
                sigil @ (b'#' | b'!') => self.alias(sigil)?,
                b'{' => drop(self.resource_section()?),
                _ => operations.push(self.operation()?),
            }
        }
        Ok(operations)
    }

    fn alias(&mut self, sigil: u8) -> Result<()> {
        let (start, name) = (self.offset, self.prefixed_name(sigil, "an alias")?);
        self.expect("=")?;
        let value = self.offset;
        let is_new = if let Some(place) = self.optional_location()? {
            self.places.insert(name, place).is_none()
        } else {
            self.attribute()?;
            self.aliases.insert(name, value).is_none()
        };
        if is_new { Ok(()) } else { Err(self.error(start, &format!("the alias {name} is defined twice"))) }
    }

    fn operation(&mut self) -> Result<Operation<'a>> {
        let mut op = Operation::default();
        while self.peek() == b'%' {
            let name = Name::Written(self.prefixed_name(b'%', "a value")?);
            op.results.push((name, if self.eat(":") { self.integer::<u32>()? as usize } else { 1 }));
            if !self.eat(",") {
                self.expect("=")?;
                break;
            }
        }
        op.offset = self.offset;
        if self.peek() == b'"' {
            op.name = self.string()?;
            self.generic(&mut op)?;
        } else {
            op.name = match self.word("an op")? {
                "module" => "builtin.module",
                "call" => "func.call",
                "return" => "func.return",
                name => name,
            }
            .into();
            match (&*op.name, Pretty::of(&op.name)) {
                (_, Some(form)) => self.pretty(&mut op, form)?,
                ("builtin.module", _) => self.module(&mut op)?,
                ("func.func", _) => self.function(&mut op)?,
                ("chlo.scan", _) => self.scan(&mut op)?,
                (name, _) if name.starts_with("sdy.") => self.shardy(&mut op)?,
                _ if self.at_end() => return Err(self.expected("the rest of the op")),
                ("HloModule", _) => {
                    return Err(
                        self.unsupported(op.offset, "this is XLA's HLO text; export StableHLO instead")
                    );
                }
                (name, _) => return Err(self.unknown_op(op.offset, name)),
            }
        }
        // Some producers repeat in the dictionary an attribute that the syntax already gave, such as a call's target.
        op.attributes.sort_by(|a, b| a.0.cmp(&b.0));
        op.attributes.dedup_by(|a, b| a.0 == b.0 && a.1.to_string() == b.1.to_string());
        self.sort_entries(op.offset, &mut op.attributes)?;
        op.place = self.optional_location()?;
        Ok(op)
    }

    pub fn unknown_op(&self, offset: usize, name: &str) -> Error {
        let advice = match name.split_once('.') {
            Some(("vhlo", _)) => {
                "; VHLO is read only from a portable artifact, and this is text or an op of a later release"
            }
            Some(("mhlo", _)) => "; export StableHLO instead of MHLO",
            _ => "",
        };
        self.unsupported(offset, &format!("unknown op `{:.80}`{advice}", Identifier(name).to_string()))
    }

    /// Reads the rest of an op in the generic form, after its name.
    pub fn generic(&mut self, op: &mut Operation<'a>) -> Result<()> {
        op.operands = self.list("()", Self::value)?.into();
        if self.eat("<") {
            op.attributes = self.optional_dictionary()?;
            self.expect(">")?;
        }
        if self.peek() == b'(' {
            op.regions = self.list("()", |parser| parser.region(Vec::new()))?;
        }
        op.attributes.extend(self.optional_dictionary()?);
        self.expect(":")?;
        self.signature().map(|(operands, results)| op.set_types(operands, results))
    }

    fn module(&mut self, op: &mut Operation<'a>) -> Result<()> {
        if self.peek() == b'@' {
            op.set("sym_name", Attr::String(self.symbol()?));
        }
        op.attributes.extend(self.keyword_dictionary()?);
        self.region(Vec::new()).map(|body| op.regions.push(body))
    }

    fn function(&mut self, op: &mut Operation<'a>) -> Result<()> {
        let is_private = self.peek_word() == "private";
        if matches!(self.peek_word(), "public" | "private" | "nested") {
            op.set("sym_visibility", Attr::String(self.word("a visibility")?.into()));
        }
        op.set("sym_name", Attr::String(self.symbol()?));
        let mut arguments = Vec::new();
        let params = self.list("()", |parser| {
            // A declaration's parameters have no names.
            let name = if parser.peek() == b'%' { Some(parser.argument_name()?) } else { None };
            let param = parser.annotated_type()?;
            arguments.extend(name.map(|name| (name, param.0.clone())));
            parser.optional_location().map(|_| param)
        })?;
        let results = match self.eat("->") {
            true if self.peek() == b'(' => self.list("()", Self::annotated_type)?,
            true => vec![(self.ty()?, Attr::Dictionary(Named::new()))],
            false => Vec::new(),
        };
        let (params, param_attributes) = params.into_iter().unzip();
        let (results, result_attributes) = results.into_iter().unzip();
        op.set("function_type", Attr::Signature(params, results));
        op.set("arg_attrs", Attr::List(param_attributes));
        op.set("res_attrs", Attr::List(result_attributes));
        op.attributes.extend(self.keyword_dictionary()?);
        if !arguments.is_empty() || self.peek() == b'{' || (self.at_end() && !is_private) {
            op.regions.push(self.region(arguments)?);
        }
        Ok(())
    }

    fn annotated_type(&mut self) -> Result<(Type, Attr<'a>)> {
        Ok((self.ty()?, Attr::Dictionary(self.optional_dictionary()?)))
    }

    /// `attributes {...}`, or nothing.
    pub fn keyword_dictionary(&mut self) -> Result<Named<'a>> {
        if self.eat_word("attributes") { self.optional_dictionary() } else { Ok(Named::new()) }
    }

    /// `{ ^label(arguments): ops }`; the pretty form gives the arguments beforehand.
    pub fn region(&mut self, arguments: Vec<(Use<'a>, Type)>) -> Result<Block<'a>> {
        let mut block = Block { arguments, operations: Vec::new() };
        self.expect("{")?;
        if self.peek() == b'^' && block.arguments.is_empty() {
            self.prefixed_name(b'^', "a label")?;
            if self.peek() == b'(' {
                block.arguments = self.list("()", Self::argument)?;
            }
            self.expect(":")?;
        }
        while !self.eat("}") {
            match self.peek() {
                b'^' => return Err(self.unsupported(self.offset, "a region of StableHLO has only one block")),
                0 => return Err(self.expected("an op or `}`")),
                _ => block.operations.push(self.nested(Self::operation)?),
            }
        }
        Ok(block)
    }

    /// `%name: type loc(...)`.
    pub fn argument(&mut self) -> Result<(Use<'a>, Type)> {
        let argument = (self.argument_name()?, self.ty()?);
        self.optional_location().map(|_| argument)
    }

    fn argument_name(&mut self) -> Result<Use<'a>> {
        let name = self.value()?;
        self.expect(":").map(|()| name)
    }

    pub fn value(&mut self) -> Result<Use<'a>> {
        let (offset, name) = (self.offset, Name::Written(self.prefixed_name(b'%', "a value")?));
        Ok(Use { offset, name, index: if self.eat("#") { self.integer()? } else { 0 } })
    }
}

impl<'a> Operation<'a> {
    pub fn set(&mut self, name: &'a str, value: Attr<'a>) {
        self.attributes.push((name.into(), value));
    }

    pub fn set_types(&mut self, operands: Vec<Type>, results: Vec<Type>) {
        (self.operand_types, self.result_types) = (operands, results.into_iter().collect());
    }
}
