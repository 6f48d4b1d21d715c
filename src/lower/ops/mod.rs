//! Each op as MLIR sees it: a name with named attributes, and for some a pretty form.

mod carried;
mod decode;
mod encode;
mod fields;
mod pretty;

pub(super) use carried::{TYPED_FFI, check_carried, layout};
pub(super) use decode::{Declared, decode, lists, precision};
pub(super) use encode::Generic;
pub(super) use fields::{Fault, Fields, FromAttr};
pub(super) use pretty::{Clause, Layout, Pretty, Spelling, TypeList, WINDOW_CLAUSES};

use crate::ir::*;

/// The names that `gather` or `scatter` has for the parts of [`IndexingDims`](crate::ir::IndexingDims).
pub(super) struct IndexingNames {
    pub attribute: &'static str,
    pub record: &'static str,
    /// The names of the lists of axes, in the order of that struct's fields.
    pub lists: [&'static str; 5],
}

impl IndexingNames {
    /// The names of all the record's fields.
    pub fn fields(&self) -> Vec<&'static str> {
        [&self.lists[..], &["index_vector_dim"]].concat()
    }
}

pub(super) const GATHER: IndexingNames = IndexingNames {
    attribute: "dimension_numbers",
    record: "gather",
    lists: [
        "offset_dims",
        "collapsed_slice_dims",
        "operand_batching_dims",
        "start_indices_batching_dims",
        "start_index_map",
    ],
};

pub(super) const SCATTER: IndexingNames = IndexingNames {
    attribute: "scatter_dimension_numbers",
    record: "scatter",
    lists: [
        "update_window_dims",
        "inserted_window_dims",
        "input_batching_dims",
        "scatter_indices_batching_dims",
        "scatter_dims_to_operand_dims",
    ],
};

pub(super) const DOT_LISTS: [&str; 4] = [
    "lhs_batching_dimensions",
    "rhs_batching_dimensions",
    "lhs_contracting_dimensions",
    "rhs_contracting_dimensions",
];

pub(super) const ALGORITHM_FIELDS: [&str; 7] = [
    "lhs_precision_type",
    "rhs_precision_type",
    "accumulation_type",
    "lhs_component_count",
    "rhs_component_count",
    "num_primitive_operations",
    "allow_imprecise_accumulation",
];

/// Whether `field` is unknown in the dimension numbers `#stablehlo.<record><...>`, whichever op has them.
pub(super) fn is_stray_field(record: &str, field: &str) -> bool {
    match [GATHER, SCATTER].iter().find(|names| names.record == record) {
        Some(names) => !names.fields().contains(&field),
        None => record == "dot" && !DOT_LISTS.contains(&field),
    }
}

/// The names of an op's attributes for its base and window dilations.
type DilationNames = [&'static str; 2];

const WINDOW_DILATIONS: DilationNames = ["base_dilations", "window_dilations"];
const CONV_DILATIONS: DilationNames = ["lhs_dilation", "rhs_dilation"];

/// The checks that have a `custom_call` target. They are written in that form, because any consumer can parse it.
fn check_targets() -> [(&'static str, Closeness); 3] {
    [
        ("check.expect_eq", Closeness::Equal),
        ("check.expect_close", Closeness::Ulps { min: 0, max: 3 }),
        ("check.expect_almost_eq", Closeness::Absolute(Float::new(1e-3))),
    ]
}
