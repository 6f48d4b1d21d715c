//! NumPy's `.npy` format, versions 1 to 3.

use std::path::Path;

use ndarray_npy::npy::header::{Header, Layout};

use crate::common::*;
use crate::frontend::Array;
use crate::saving::write_atomically;
use tracelo_runtime::error::io_error;
use tracelo_runtime::tensor::{Buffer, transpose};

const MAGIC: &[u8] = b"\x93NUMPY";
/// What NumPy writes for the `bfloat16` of JAX: two opaque bytes.
const BF16_CODE: &str = "V2";
/// What it writes for each of JAX's types of one byte or less.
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
    if header.type_descriptor.as_string().is_some_and(|code| code.starts_with('>')) {
        buffer.bytes_mut().chunks_exact_mut(ty.dtype.real().size()).for_each(<[u8]>::reverse);
    }
    let mut order: Dims = (0..ty.rank()).collect();
    if header.layout.is_fortran() {
        ty.shape.reverse();
        order.reverse();
    }
    Ok(Array::from_tensor(transpose(&Tensor::from_raw(ty, buffer), &order)?))
}

pub(super) fn encode(tensor: &Tensor, file: &mut dyn std::io::Write) -> std::io::Result<()> {
    let type_descriptor = py_literal::Value::String(format!("<{}", type_code(tensor.dtype())));
    let header = Header { type_descriptor, layout: Layout::Standard, shape: tensor.shape().to_vec() };
    header.write(&mut *file).map_err(std::io::Error::other)?;
    file.write_all(tensor.bytes())
}

/// Whether a file says that it holds this dtype.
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
        code => (DType::ALL.iter().copied().find(|&dtype| type_code(dtype) == code))
            .ok_or_else(|| format!("its dtype, {descr:?}, is not a number type that Tracelo has")),
    }
}

/// The header, and the array that it describes.
fn parse(file: &[u8], expected: Option<DType>) -> Result<(Header, TensorType, &[u8]), String> {
    let (length, rest) = match file.strip_prefix(MAGIC).ok_or("it does not start as one does")? {
        [1, _, a, b, rest @ ..] => (u32::from_le_bytes([*a, *b, 0, 0]), rest),
        [2 | 3, _, a, b, c, d, rest @ ..] => (u32::from_le_bytes([*a, *b, *c, *d]), rest),
        _ => return Err("its version is unknown".into()),
    };
    let (text, data) = rest.split_at_checked(length as usize).ok_or("its header is cut off")?;
    // The parser takes any Python literal, in time exponential in its nesting.
    if text.iter().filter(|byte| b"([{".contains(byte)).count() > 2 {
        return Err("its descr is not a plain dtype".into());
    }
    // NumPy also reads a header without its line end, and the `L` that Python 2 wrote after some integers.
    let text: Vec<u8> =
        text.trim_ascii().iter().copied().filter(|&byte| byte != b'L').chain(*b"\n").collect();
    let framed = [MAGIC, &[3, 0], &(text.len() as u32).to_le_bytes(), &text].concat();
    let header = Header::from_reader(&mut &framed[..])
        .map_err(|error| format!("{:.200}", error.to_string().escape_debug().to_string()))?;
    let code = header.type_descriptor.as_string().ok_or("its dtype is not a number type")?;
    let ty = TensorType::new(dtype_of(code, expected)?, &header.shape);
    if !ty.is_addressable() || ty.bytes() != data.len() {
        return Err(format!("its {} bytes of data are not a {ty}", data.len()));
    }
    Ok((header, ty, data))
}
