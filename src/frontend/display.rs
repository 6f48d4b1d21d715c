//! Prints arrays as JAX does.

use crate::frontend::common::*;
use crate::tensor::row_major_strides;
use tracelo_runtime::tensor::Codec;

const PREFIX: &str = "Array(";
const LINE_WIDTH: usize = 75;
/// Larger arrays show only the edges of each axis, unless the format has `#`.
const LARGEST_IN_FULL: usize = 1000;
const EDGE: usize = 3;

/// `Array([0, 1, 2], dtype=int32)`. A precision sets the digits of floats, and `{:#}` prints every element.
impl fmt::Display for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tensor = match &self.repr {
            Repr::Concrete(storage) if let Ok(tensor) = storage.host() => tensor,
            Repr::Concrete(storage) => {
                let TensorType { dtype, shape } = storage.ty();
                return write!(f, "{PREFIX}shape={shape:?}, dtype={})", numpy_name(*dtype));
            }
            Repr::Traced(tracer) => return write!(f, "Traced({})", spelled(&tracer.ty.to_string())),
            Repr::Packed(it) => return write!(f, "Packed({:?}, {})", it.dtype.name(), describe(&it.parts)),
            Repr::Poisoned(error) => return write!(f, "Poisoned({error})"),
        };
        let elide = tensor.ty().len() > LARGEST_IN_FULL && !f.alternate();
        let mut printer = Printer { tensor, elide, precision: f.precision(), width: 0, text: PREFIX.into() };
        let mut details = format!("dtype={})", numpy_name(tensor.dtype()));
        if tensor.ty().len() == 0 {
            printer.text += "[]";
        } else {
            // The first pass finds the width to which the second aligns.
            printer.block(0, 0);
            printer.text.truncate(PREFIX.len());
            printer.block(0, 0);
        }
        if elide || tensor.ty().len() == 0 {
            details = format!("shape={:?}, {details}", tensor.shape());
        }
        printer.separate(details.len(), PREFIX.len());
        write!(f, "{}{details}", printer.text)
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}")
    }
}

/// Prints the elements on one line, without the dtype.
pub(super) fn one_line(tensor: &Tensor, precision: Option<usize>) -> String {
    if tensor.ty().len() == 0 {
        return "[]".into();
    }
    let elide = tensor.ty().len() > LARGEST_IN_FULL;
    let mut printer = Printer { tensor, elide, precision, width: 0, text: String::new() };
    printer.block(0, 0);
    printer.text.split_whitespace().join(" ").replace("[ ", "[")
}

fn numpy_name(dtype: DType) -> String {
    let bits = dtype.bits();
    match dtype.kind() {
        Kind::Bool => "bool".into(),
        Kind::Signed => format!("int{bits}"),
        Kind::Unsigned => format!("uint{bits}"),
        Kind::Complex => format!("complex{bits}"),
        Kind::Float => dtype.mlir_name().replacen('f', "float", 1).replacen('E', "_e", 1).to_lowercase(),
    }
}

struct Printer<'a> {
    tensor: &'a Tensor,
    elide: bool,
    precision: Option<usize>,
    width: usize,
    text: String,
}

impl Printer<'_> {
    fn block(&mut self, axis: usize, start: usize) {
        let shape = self.tensor.shape();
        let Some(&size) = shape.get(axis) else { return self.element(start) };
        let (stride, inner_axes) = (row_major_strides(shape)[axis], shape.len() - axis - 1);
        let (head, tail) = if self.elide && size > 2 * EDGE { (EDGE, size - EDGE) } else { (size, size) };
        let indices = (0..head).map(Some).chain((head < tail).then_some(None)).chain((tail..size).map(Some));
        let indent = PREFIX.len() + axis + 1;
        self.text.push('[');
        for index in indices {
            match (index, inner_axes) {
                (Some(0), _) => {}
                (_, 0) => self.separate(self.width + 1, indent),
                _ => self.text += &format!(",{}{:indent$}", "\n".repeat(inner_axes.min(2)), ""),
            }
            match index {
                Some(index) => self.block(axis + 1, start + index * stride),
                None => self.text += "...",
            }
        }
        self.text.push(']');
    }

    fn element(&mut self, position: usize) {
        let _floats = tracelo_runtime::system::StandardFloats::enter();
        let (codec, bits) = (Codec::new(self.tensor.dtype()), self.tensor.bits_at(position));
        let text = match (self.precision, codec.kind) {
            (Some(digits), Kind::Float) => format!("{:.digits$}", codec.real(bits)),
            (Some(digits), Kind::Complex) => format!("{:.digits$}", codec.complex(bits)),
            _ => codec.show(bits),
        };
        self.width = self.width.max(text.len());
        self.text += &format!("{text:>0$}", self.width);
    }

    /// Writes a comma, and starts a new line if `next` more characters do not fit.
    fn separate(&mut self, next: usize, indent: usize) {
        let column = self.text.len() - self.text.rfind('\n').map_or(0, |newline| newline + 1);
        self.text += &if column + 2 + next > LINE_WIDTH { format!(",\n{:indent$}", "") } else { ", ".into() };
    }
}
