//! Types.

use super::Parser;
use crate::common::*;
use crate::ir::*;

impl Parser<'_> {
    pub fn ty(&mut self) -> Result<Type> {
        let start = self.offset;
        if self.peek() == b'!' {
            return match self.prefixed_name(b'!', "a type")? {
                "!stablehlo.token" => Ok(Type::Token),
                "!stablehlo.future" => {
                    Ok(Type::Tuple(self.nested(|parser| parser.list("<>", Self::ty))?.into()))
                }
                alias if !alias.contains('.') => self.expand(start, alias, Self::ty),
                other => Err(self.unsupported(start, &format!("the type {other} is not supported"))),
            };
        }
        match self.word("a type")? {
            kind @ ("tensor" | "memref") => self.array_type(start, kind == "memref"),
            "tuple" => Ok(Type::Tuple(self.nested(|parser| parser.list("<>", Self::ty))?.into())),
            _ if self.at_end() => Err(self.expected("a type")),
            other => Err(self
                .error(start, &format!("expected a tensor, tuple or token type, but found `{other:.40}`"))),
        }
    }

    /// `(operands) -> results`.
    pub fn signature(&mut self) -> Result<(Vec<Type>, Vec<Type>)> {
        let operands = self.list("()", Self::ty)?;
        self.expect("->")?;
        Ok((operands, self.result_types()?))
    }

    /// One type, or any number in parentheses.
    pub fn result_types(&mut self) -> Result<Vec<Type>> {
        if self.peek() == b'(' { self.list("()", Self::ty) } else { Ok(vec![self.ty()?]) }
    }

    /// One or more types between commas.
    pub fn types(&mut self) -> Result<Vec<Type>> {
        let mut types = vec![self.ty()?];
        while self.eat(",") {
            types.push(self.ty()?);
        }
        Ok(types)
    }

    fn array_type(&mut self, start: usize, is_buffer: bool) -> Result<Type> {
        self.expect("<")?;
        let mut shape = Vec::new();
        while self.peek().is_ascii_digit() || self.peek() == b'?' {
            let digits = self.advance(self.span(0, |byte| byte.is_ascii_digit()).max(1));
            shape.push((digits != "?").then(|| digits.parse().unwrap_or(usize::MAX)));
            self.expect("x")?;
        }
        require!(
            self.peek() != b'*',
            self.unsupported(self.offset, "tensors of unknown rank are not supported")
        );
        let (dtype, quantization) = self.element_type()?;
        if self.eat(",") {
            // Bounds on extents are ignored, because shapes become static before anything is allocated.
            let (start, encoding) = (self.offset, self.nested(Self::attribute)?.to_string());
            let is_bounds =
                ["#stablehlo.bounds", "#stablehlo.type_extensions"].iter().any(|it| encoding.starts_with(it));
            require!(
                is_bounds,
                self.unsupported(start, "tensor encodings, such as sparsity, are not supported")
            );
        }
        self.expect(">")?;
        let ty = OpenType { shape, dtype, quantization, is_buffer };
        ty.checked().map_err(|error| self.source.error(error.kind(), start, error.message()))
    }

    /// Reads an element type, and returns the dtype that is stored and any quantization.
    pub fn element_type(&mut self) -> Result<(DType, Option<Arc<Quantization>>)> {
        let start = self.offset;
        if self.peek() != b'!' {
            return Ok((self.dtype()?, None));
        }
        match self.prefixed_name(b'!', "an element type")? {
            alias if !alias.contains('.') => self.expand(start, alias, Self::element_type),
            "!quant.uniform" => self.quantized().map(|(dtype, it)| (dtype, Some(it.into()))),
            name => Err(self.unsupported(start, &format!("the element type {name} is not supported"))),
        }
    }

    /// `<u8<1:255>:f32, 0.5:3>`, or with an axis `<i8:f32:1, {0.5:3, 0.25}>`.
    fn quantized(&mut self) -> Result<(DType, Quantization)> {
        self.expect("<")?;
        let (start, name) = (self.offset, self.word("a storage type")?);
        let kind = if name.starts_with('u') { Kind::Unsigned } else { Kind::Signed };
        let storage =
            name.trim_start_matches(['s', 'u', 'i']).parse().ok().and_then(|bits| DType::of(kind, bits));
        let storage = storage.ok_or_else(|| {
            self.unsupported(start, &format!("quantized values cannot be stored as {name:.40}"))
        })?;
        let mut range = Quantization::full_range(storage);
        if self.eat("<") {
            range[0] = self.integer()?;
            self.expect(":")?;
            range[1] = self.integer()?;
            self.expect(">")?;
        }
        self.expect(":")?;
        let (expressed, has_axis) = (self.dtype()?, self.eat(":"));
        require!(
            self.peek() != b'{',
            self.unsupported(self.offset, "quantization by blocks is not supported")
        );
        let axis = has_axis.then(|| self.integer()).transpose()?;
        self.expect(",")?;
        let pair = |parser: &mut Self| {
            let scale = Float::new(f64::from_bits(parser.element(DType::F64)? as u64));
            Ok((scale, if parser.eat(":") { parser.integer::<i64>()? } else { 0 }))
        };
        let (scales, zero_points) =
            if has_axis { self.list("{}", pair)? } else { vec![pair(self)?] }.into_iter().unzip();
        self.expect(">").map(|()| (storage, Quantization { expressed, range, axis, scales, zero_points }))
    }

    pub fn dtype(&mut self) -> Result<DType> {
        let start = self.offset;
        if self.peek() == b'!' {
            return match self.prefixed_name(b'!', "an element type")? {
                alias if !alias.contains('.') => self.expand(start, alias, Self::dtype),
                name => Err(self.unsupported(start, &format!("the element type {name} is not supported"))),
            };
        }
        let known = match self.word("an element type")? {
            "f32" => Some(DType::F32),
            "index" => Some(DType::I64),
            "complex" => {
                self.expect("<")?;
                let part = self.nested(Self::dtype)?;
                self.expect(">")?;
                [DType::C64, DType::C128].into_iter().find(|complex| complex.real() == part)
            }
            name => DType::from_mlir_name(if name.starts_with("si") { &name[1..] } else { name }),
        };
        require!(known.is_some() || !self.at_end(), self.expected("`>`"));
        known.ok_or_else(|| {
            let name = self.text[start..self.token_end].escape_debug().to_string();
            self.unsupported(start, &format!("unknown element type `{name:.40}`"))
        })
    }
}
