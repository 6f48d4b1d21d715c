//! MLIR's syntax for names, types, constants and locations.

use std::fmt::{Display, Write};

use crate::common::*;
use crate::ir::*;
use tracelo_runtime::tensor::FloatFormat;

/// Constants with more elements are written as one hexadecimal string, as MLIR does.
const LARGEST_DECIMAL_CONSTANT: usize = 100;

/// Displays a piece of the IR in MLIR's syntax.
pub(super) struct Mlir<'a, T>(pub &'a T);

/// A string literal, escaped so that no content can end it or reach a terminal raw.
pub(super) struct Quoted<'a>(pub &'a [u8]);

/// A name: bare where MLIR allows that, else quoted.
pub(super) struct Identifier<'a>(pub &'a str);

/// `(operands) -> results`.
pub(super) struct Signature<P, R>(pub P, pub R);

/// The items, separated by commas.
pub(super) fn joined(items: impl IntoIterator<Item: Display, IntoIter: Clone>) -> impl Display {
    let items = items.into_iter();
    fmt::from_fn(move |f| {
        for (position, item) in items.clone().enumerate() {
            write!(f, "{}{item}", if position == 0 { "" } else { ", " })?;
        }
        Ok(())
    })
}

pub(super) fn is_identifier_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | b'.')
}

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        for &byte in self.0 {
            match byte {
                b'\\' => f.write_str("\\\\")?,
                b' '..=b'~' if byte != b'"' => f.write_char(byte.into())?,
                _ => write!(f, "\\{byte:02X}")?,
            }
        }
        f.write_char('"')
    }
}

impl Display for Identifier<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let starts_well = self.0.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_');
        if starts_well && self.0.bytes().all(is_identifier_byte) {
            f.write_str(self.0)
        } else {
            Quoted(self.0.as_bytes()).fmt(f)
        }
    }
}

impl<'a, P, R> Display for Signature<P, R>
where
    P: Iterator<Item = &'a Type> + Clone,
    R: Iterator<Item = &'a Type> + Clone,
{
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (operands, results) = (joined(self.0.clone().map(Mlir)), joined(self.1.clone().map(Mlir)));
        match self.1.clone().count() {
            1 => write!(f, "({operands}) -> {results}"),
            _ => write!(f, "({operands}) -> ({results})"),
        }
    }
}

impl Display for Mlir<'_, TensorType> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("tensor<")?;
        self.0.shape.iter().try_for_each(|dim| write!(f, "{dim}x"))?;
        write!(f, "{}>", self.0.dtype.mlir_name())
    }
}

impl Display for Mlir<'_, Type> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Type::Tensor(tensor) => Mlir(tensor).fmt(f),
            Type::Open(ty) => {
                f.write_str(if ty.is_buffer { "memref<" } else { "tensor<" })?;
                for extent in &ty.shape {
                    extent.map_or(Ok(()), |known| known.fmt(f))?;
                    f.write_str(if extent.is_some() { "x" } else { "?x" })?;
                }
                match &ty.quantization {
                    Some(quantization) => write!(f, "{}>", Mlir(&(ty.dtype, &**quantization))),
                    None => write!(f, "{}>", ty.dtype.mlir_name()),
                }
            }
            Type::Token => f.write_str("!stablehlo.token"),
            Type::Tuple(parts) => write!(f, "tuple<{}>", joined(parts.iter().map(Mlir))),
        }
    }
}

/// A quantized element type, with the dtype that stores it.
impl Display for Mlir<'_, (DType, &Quantization)> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let &(storage, Quantization { expressed, range, axis, scales, zero_points }) = self.0;
        write!(f, "!quant.uniform<{storage}")?;
        if *range != Quantization::full_range(storage) {
            write!(f, "<{}:{}>", range[0], range[1])?;
        }
        let pairs = joined(scales.iter().zip(zero_points).map(|(scale, &zero)| {
            let scale = float(DType::F64, scale.get().to_bits());
            if zero == 0 { scale } else { format!("{scale}:{zero}") }
        }));
        match axis {
            Some(axis) => write!(f, ":{}:{axis}, {{{pairs}}}>", expressed.mlir_name()),
            None => write!(f, ":{}, {pairs}>", expressed.mlir_name()),
        }
    }
}

impl Display for Mlir<'_, Location> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((file, line, column)) = self.0.position() else { return f.write_str("loc(unknown)") };
        let place = format_args!("{}:{line}:{column}", Quoted(file.as_bytes()));
        match self.0.op_name() {
            Some(name) => write!(f, "loc({}({place}))", Quoted(name.as_bytes())),
            None => write!(f, "loc({place})"),
        }
    }
}

impl Display for Mlir<'_, Literal> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (ty, stored) = (self.0.ty(), &self.0.stored().map_err(|_| fmt::Error)?);
        f.write_str("dense<")?;
        // Versions of MLIR disagree on how narrow elements are packed, so those never go as bytes.
        if stored.ty().len() > LARGEST_DECIMAL_CONSTANT && ty.dtype.bits() >= 8 {
            let digits = stored.bytes().iter().flat_map(|byte| [byte >> 4, byte & 15]);
            let digits: String = digits.map(|digit| b"0123456789ABCDEF"[digit as usize] as char).collect();
            write!(f, "\"0x{digits}\"")?;
        } else if ty.len() > 0 {
            write_elements(f, stored, stored.shape(), 0)?;
        }
        write!(f, "> : {}", Mlir(ty))
    }
}

fn write_elements(f: &mut fmt::Formatter<'_>, tensor: &Tensor, shape: &[usize], row: usize) -> fmt::Result {
    let Some((&count, inner)) = shape.split_first() else {
        return element(tensor.dtype(), tensor.bits_at(row)).fmt(f);
    };
    let rows = (0..count).map(|i| fmt::from_fn(move |f| write_elements(f, tensor, inner, row * count + i)));
    write!(f, "[{}]", joined(rows))
}

/// One element of a constant, from its representation.
pub(super) fn element(dtype: DType, bits: u128) -> impl Display {
    fmt::from_fn(move |f| match dtype.kind() {
        Kind::Bool => (bits != 0).fmt(f),
        Kind::Unsigned => bits.fmt(f),
        Kind::Signed => ((bits as i128) << (128 - dtype.bits()) >> (128 - dtype.bits())).fmt(f),
        Kind::Float => f.write_str(&float(dtype, bits as u64)),
        Kind::Complex => {
            let (part, width) = (dtype.real(), dtype.real().bits());
            let (real, imaginary) = (bits % (1 << width), bits >> width);
            write!(f, "({},{})", float(part, real as u64), float(part, imaginary as u64))
        }
    })
}

/// The shortest decimal of at least seven digits that reads back exactly, or else the bits.
fn float(dtype: DType, bits: u64) -> String {
    let format = FloatFormat::of(dtype).expect("a float type");
    let value = format.decode(bits);
    let decimals = (6..=16).take_while(|_| value.is_finite()).map(|digits| format!("{value:.digits$e}"));
    let mut exact = decimals.filter(|text| text.parse().is_ok_and(|read| format.encode(read) == bits));
    match exact.next().as_deref().and_then(|text| text.split_once('e')) {
        Some((mantissa, exponent)) => {
            let (sign, magnitude) = exponent.strip_prefix('-').map_or(('+', exponent), |rest| ('-', rest));
            format!("{mantissa}e{sign}{magnitude:0>2}")
        }
        None => format!("0x{bits:0width$X}", width = dtype.size() * 2),
    }
}
