//! The types that a GGUF file gives its tensors.

use tracelo_runtime::DType;

#[derive(Clone, Copy)]
pub(super) enum Storage {
    Plain(DType),
    /// Each run of `values` along the last axis takes `bytes`.
    Blocks {
        values: usize,
        bytes: usize,
    },
}

/// Returns the name of the type with this number, and how it is stored. The numbers are those of `ggml_type`.
pub(super) fn tensor_type(number: u32) -> Option<(&'static str, Storage)> {
    let blocks = |values, bytes| Storage::Blocks { values, bytes };
    Some(match number {
        0 => ("F32", Storage::Plain(DType::F32)),
        1 => ("F16", Storage::Plain(DType::F16)),
        2 => ("Q4_0", blocks(32, 18)),
        3 => ("Q4_1", blocks(32, 20)),
        6 => ("Q5_0", blocks(32, 22)),
        7 => ("Q5_1", blocks(32, 24)),
        8 => ("Q8_0", blocks(32, 34)),
        10 => ("Q2_K", blocks(256, 84)),
        11 => ("Q3_K", blocks(256, 110)),
        12 => ("Q4_K", blocks(256, 144)),
        13 => ("Q5_K", blocks(256, 176)),
        14 => ("Q6_K", blocks(256, 210)),
        15 => ("Q8_K", blocks(256, 292)),
        16 => ("IQ2_XXS", blocks(256, 66)),
        17 => ("IQ2_XS", blocks(256, 74)),
        18 => ("IQ3_XXS", blocks(256, 98)),
        19 => ("IQ1_S", blocks(256, 50)),
        20 => ("IQ4_NL", blocks(32, 18)),
        21 => ("IQ3_S", blocks(256, 110)),
        22 => ("IQ2_S", blocks(256, 82)),
        23 => ("IQ4_XS", blocks(256, 136)),
        24 => ("I8", Storage::Plain(DType::I8)),
        25 => ("I16", Storage::Plain(DType::I16)),
        26 => ("I32", Storage::Plain(DType::I32)),
        27 => ("I64", Storage::Plain(DType::I64)),
        28 => ("F64", Storage::Plain(DType::F64)),
        29 => ("IQ1_M", blocks(256, 56)),
        30 => ("BF16", Storage::Plain(DType::BF16)),
        34 => ("TQ1_0", blocks(256, 54)),
        35 => ("TQ2_0", blocks(256, 66)),
        39 => ("MXFP4", blocks(32, 17)),
        40 => ("NVFP4", blocks(64, 36)),
        41 => ("Q1_0", blocks(128, 18)),
        _ => return None,
    })
}
