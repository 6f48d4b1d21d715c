//! NumPy's `.npy` format, versions 1 to 3.

use std::path::Path;

use crate::frontend::common::*;
use crate::saving::write_atomically;
use crate::tensor::transpose;
use tracelo_runtime::error::io_error;
use tracelo_runtime::tensor::Buffer;

const MAGIC: &[u8] = b"\x93NUMPY";
/// The data starts at a multiple of this many bytes.
const ALIGNMENT: usize = 64;
/// The code that NumPy writes for JAX's `bfloat16`: two opaque bytes.
const BF16_CODE: &str = "V2";
/// The code that NumPy writes for each of JAX's types of one byte or less.
const OPAQUE_BYTE_CODE: &str = "V1";

impl Array {
    /// Reads a `.npy` file of any version, byte order and memory order.
    pub fn load_npy(path: impl AsRef<Path>) -> Result<Self> {
        Self::read_npy(path.as_ref(), None)
    }

    /// [`load_npy`](Self::load_npy) for a file that may hold 8-bit floats or narrower numbers. The format records those
    /// as opaque bytes, which are read as `dtype`. A file that names its dtype keeps it.
    pub fn load_npy_as(path: impl AsRef<Path>, dtype: DType) -> Result<Self> {
        Self::read_npy(path.as_ref(), Some(dtype))
    }

    fn read_npy(path: &Path, expected: Option<DType>) -> Result<Self> {
        let bytes = std::fs::read(path).map_err(|error| io_error("read", path, error))?;
        decode(&bytes, expected, |why| malformed!("cannot read {} as .npy: {why}", path.display()))
    }

    /// Writes a `.npy` file. An existing file is replaced only if all goes well.
    #[track_caller]
    pub fn save_npy(&self, path: impl AsRef<Path>) -> Result<()> {
        let tensor = self.tensor()?;
        write_atomically(path.as_ref(), |file| encode(tensor, file))
    }
}

pub(super) fn decode(
    bytes: &[u8],
    expected: Option<DType>,
    malformed: impl FnOnce(String) -> Error,
) -> Result<Array> {
    let (header, mut ty, data) = parse(bytes, expected).map_err(malformed)?;
    let mut buffer = Buffer::copy_of(data)?;
    if header.descr.starts_with('>') {
        buffer.bytes_mut().chunks_exact_mut(ty.dtype.real().size()).for_each(<[u8]>::reverse);
    }
    let mut order: Dims = (0..ty.rank()).collect();
    if header.fortran_order {
        ty.shape.reverse();
        order.reverse();
    }
    Ok(Array::from_tensor(transpose(&Tensor::from_raw(ty, buffer), &order)?))
}

pub(super) fn encode(tensor: &Tensor, file: &mut dyn std::io::Write) -> std::io::Result<()> {
    let (code, comma) = (type_code(tensor.dtype()), if tensor.shape().len() == 1 { "," } else { "" });
    let shape = tensor.shape().iter().format(", ");
    let text = format!("{{'descr': '<{code}', 'fortran_order': False, 'shape': ({shape}{comma})}}");
    // Version 1 has two bytes for the header's length, and version 2 has four.
    let (version, width) = if text.len() + ALIGNMENT + 1 < 1 << 16 { (1, 2) } else { (2, 4) };
    let start = MAGIC.len() + 2 + width;
    // As NumPy does, this leaves at least one space before the line end.
    let length = (start + text.len() + 2).next_multiple_of(ALIGNMENT) - start;
    let padded = text.bytes().pad_using(length - 1, |_| b' ').collect_vec();
    file.write_all(&[MAGIC, &[version, 0], &length.to_le_bytes()[..width], &padded, b"\n"].concat())?;
    file.write_all(tensor.bytes())
}

/// Whether the format has a code for this dtype alone.
pub(super) fn is_named(dtype: DType) -> bool {
    type_code(dtype) != OPAQUE_BYTE_CODE
}

fn type_code(dtype: DType) -> String {
    let letter = match dtype.kind() {
        _ if dtype == DType::BF16 => return BF16_CODE.into(),
        Kind::Bool => 'b',
        Kind::Signed if dtype.bits() >= 8 => 'i',
        Kind::Unsigned if dtype.bits() >= 8 => 'u',
        Kind::Float if dtype.bits() >= 16 => 'f',
        Kind::Complex => 'c',
        Kind::Signed | Kind::Unsigned | Kind::Float => return OPAQUE_BYTE_CODE.into(),
    };
    format!("{letter}{}", dtype.size())
}

fn dtype_of(descr: &str, expected: Option<DType>) -> Result<DType, String> {
    match descr.trim_start_matches(['<', '>', '|', '=']) {
        OPAQUE_BYTE_CODE => expected.filter(|&dtype| type_code(dtype) == OPAQUE_BYTE_CODE).ok_or_else(|| {
            "it does not say which type its one-byte elements have; name a narrow one with `load_npy_as`"
                .into()
        }),
        // No NumPy reads this back, but it is what saving JAX's `float8_e5m2` writes.
        "f1" => Ok(DType::F8E5M2),
        code => (DType::ALL.iter().copied().find(|&dtype| type_code(dtype) == code)).ok_or_else(|| {
            format!("its dtype, {:?}, is not a number type that Tracelo has", format!("{descr:.40}"))
        }),
    }
}

/// Splits a file into its header, the type that the header gives, and the data.
fn parse(file: &[u8], expected: Option<DType>) -> Result<(Header<'_>, TensorType, &[u8]), String> {
    let (length, rest) = match file.strip_prefix(MAGIC).ok_or("it does not start as one does")? {
        [1, _, a, b, rest @ ..] => (u32::from_le_bytes([*a, *b, 0, 0]), rest),
        [2 | 3, _, a, b, c, d, rest @ ..] => (u32::from_le_bytes([*a, *b, *c, *d]), rest),
        _ => return Err("its version is unknown".into()),
    };
    let (text, data) = rest.split_at_checked(length as usize).ok_or("its header is cut off")?;
    let header = Header::parse(str::from_utf8(text).map_err(|_| "its header is not text")?)?;
    let ty = TensorType::new(dtype_of(header.descr, expected)?, &header.shape);
    if !ty.is_addressable() || ty.bytes() != data.len() {
        return Err(format!("its {} bytes of data are not a {ty}", data.len()));
    }
    Ok((header, ty, data))
}

/// The entries of the Python dictionary that starts a file: `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3)}`.
struct Header<'a> {
    descr: &'a str,
    fortran_order: bool,
    shape: Dims,
}

impl<'a> Header<'a> {
    fn parse(text: &'a str) -> Result<Self, &'static str> {
        const NO_DICTIONARY: &str = "its header is not a dictionary of descr, fortran_order and shape";
        let mut rest = between(text, '{', '}').ok_or(NO_DICTIONARY)?.trim();
        let (mut descr, mut fortran_order, mut shape) = (None, None, None);
        while !rest.is_empty() {
            let (key, after) = rest.split_once(':').ok_or(NO_DICTIONARY)?;
            // A value ends at the first comma that is outside a tuple.
            let skip = after.find(')').filter(|_| after.trim_start().starts_with('(')).unwrap_or(0);
            let end = after[skip..].find(',').map_or(after.len(), |at| skip + at);
            let value = after[..end].trim();
            match (quoted(key).ok_or(NO_DICTIONARY)?, value) {
                ("descr", _) => descr = Some(quoted(value).ok_or("its descr is not a plain dtype")?),
                ("fortran_order", "True" | "False") => fortran_order = Some(value == "True"),
                ("fortran_order", _) => return Err("its fortran_order is neither True nor False"),
                ("shape", _) => shape = Some(extents(value).ok_or("its shape is not a tuple of extents")?),
                _ => return Err(NO_DICTIONARY),
            }
            rest = after.get(end + 1..).unwrap_or("").trim();
        }
        let ((descr, fortran_order), shape) = descr.zip(fortran_order).zip(shape).ok_or(NO_DICTIONARY)?;
        Ok(Self { descr, fortran_order, shape })
    }
}

fn between(text: &str, open: char, close: char) -> Option<&str> {
    text.trim().strip_prefix(open)?.strip_suffix(close)
}

fn quoted(text: &str) -> Option<&str> {
    between(text, '\'', '\'').or_else(|| between(text, '"', '"'))
}

/// Reads a tuple of Python's integers, to which Python 2 may have appended an `L`.
fn extents(text: &str) -> Option<Dims> {
    let extent = |text: &str| {
        let text = text.trim().trim_end_matches('L').replace('_', "").to_lowercase();
        let prefixed = [("0x", 16), ("0o", 8), ("0b", 2), ("", 10)];
        prefixed
            .into_iter()
            .find_map(|(prefix, radix)| usize::from_str_radix(text.strip_prefix(prefix)?, radix).ok())
    };
    let list = between(text, '(', ')')?.trim();
    (list.is_empty() || list.contains(',')).then(|| list.split_terminator(',').map(extent).collect())?
}
