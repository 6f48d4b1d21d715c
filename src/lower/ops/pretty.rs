//! The pretty form of each op that has one. The reader and the printer both follow this table.

use super::DOT_LISTS;
use crate::ir::*;

/// `name <layout, with the clauses> {other attributes} : <types>`.
#[derive(Clone, Copy)]
pub(in crate::lower) struct Pretty {
    pub layout: Layout,
    pub clauses: &'static [Clause],
    pub types: TypeList,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::lower) enum Layout {
    /// `%a, %b, label = value`.
    Plain,
    /// `(%a, label = value)`.
    Parenthesized,
    /// `{attributes} %a, %b`.
    AttributesFirst,
    /// `@symbol(%a, %b)`, with the symbol in the given attribute.
    Call(&'static str),
    /// `"name" %a, %b`.
    Composite,
    /// `dense<1> : type`.
    Constant,
    /// `%a, dense<1> : type`.
    CheckConstant,
    /// `LT, %a, %b, FLOAT`.
    Compare,
    /// `%a [0:4, 1:9:2]`.
    Slice,
    /// `%a[0]`.
    Index,
    /// `(%a, %b) dim_numbers = ..., window = {clauses}`.
    Convolution,
    /// `(%a init: %b) applies op across dimensions = [0]`, or with a `reducer` region.
    Reduce,
    /// `(%i = %a) : types cond {...} do {...}`.
    While,
}

/// `label = value`, which stands for an attribute.
pub(in crate::lower) struct Clause {
    pub label: &'static str,
    pub attribute: &'static str,
    pub spelling: Spelling,
}

#[derive(Clone, Copy)]
pub(in crate::lower) enum Spelling {
    /// A number, a boolean, a list of them, or a string.
    Bare,
    /// The case of an enum of this family.
    Case(&'static str),
    /// A list of precisions.
    Precisions,
    /// `[[1, 2], [3, 4]]`.
    Pairs,
    /// `[0] x [1]`: two fields of a `#stablehlo.dot`, and whether to print them when empty.
    DotAxes([&'static str; 2], bool),
    /// `<...>`: a `#stablehlo.dot_algorithm` without its name.
    Algorithm,
    /// `e5m10`: the attribute, and `mantissa_bits`.
    FloatFormat,
}

/// The short form of an op's signature, which may replace `(operands) -> results`. Each variant says what is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::lower) enum TypeList {
    Functional,
    /// The one type of every operand and the result.
    Same,
    /// The complex result's type. Both operands have the type of its real part.
    Complex,
    /// The predicate's type, then the one type of the other operands and the result.
    Select,
    /// The result's tuple type, whose elements are the operands' types.
    Tuple,
    /// The operands' types, which the results have too.
    Pairwise,
    /// The operands' types; there is no result.
    Operands,
    /// The one type of every operand; there is no result.
    SameOperands,
    /// `operands -> results`, without parentheses.
    Arrow,
}

macro_rules! clauses {
    ($($label:literal $attribute:literal $($spelling:expr)?),*) => {
        &[$(Clause { label: $label, attribute: $attribute, spelling: [$($spelling,)? Spelling::Bare][0] }),*]
    };
}

/// The clauses inside a convolution's `window = {...}`.
pub(in crate::lower) const WINDOW_CLAUSES: &[Clause] = clauses![
    "stride" "window_strides",
    "pad" "padding" Spelling::Pairs,
    "lhs_dilate" "lhs_dilation",
    "rhs_dilate" "rhs_dilation",
    "reverse" "window_reversal"
];

const DOT_CLAUSES: &[Clause] = clauses![
    "batching_dims" "dot_dimension_numbers" Spelling::DotAxes([DOT_LISTS[0], DOT_LISTS[1]], false),
    "contracting_dims" "dot_dimension_numbers" Spelling::DotAxes([DOT_LISTS[2], DOT_LISTS[3]], true),
    "precision" "precision_config" Spelling::Precisions,
    "algorithm" "algorithm" Spelling::Algorithm
];

impl Pretty {
    pub fn of(name: &str) -> Option<Self> {
        use Layout::*;
        use Spelling::*;
        use TypeList::*;
        macro_rules! form {
            ($layout:expr, $types:expr $(, $($clause:tt)*)?) => {
                Self { layout: $layout, clauses: const { clauses![$($($clause)*)?] }, types: $types }
            };
        }
        let elementwise = || UnaryOp::from_name(name).is_some() || BinaryOp::from_name(name).is_some();
        Some(match name.split_once('.')? {
            ("stablehlo" | "chlo" | "arith" | "sdy", "constant") => form!(Constant, Same),
            ("stablehlo" | "func" | "sdy", "return") => form!(AttributesFirst, Operands),
            ("func", "call") => form!(Call("callee"), Functional),
            ("chlo", "top_k") => form!(Parenthesized, Arrow, "k" "k", "is_stable" "is_stable"),
            ("chlo", op) if elementwise() || op == "tan" || op == "mulhi" || op.starts_with("broadcast_") => {
                form!(Plain, Arrow)
            }
            ("check", "expect_eq_const" | "expect_almost_eq_const") => {
                form!(CheckConstant, SameOperands, "tolerance" "tolerance")
            }
            ("check", "expect_eq" | "expect_almost_eq") => {
                form!(Plain, SameOperands, "tolerance" "tolerance")
            }
            ("check", "expect_close") => form!(Plain, Operands,
                "max_ulp_difference" "max_ulp_difference", "min_ulp_difference" "min_ulp_difference"),
            ("stablehlo", op) => match op {
                "complex" => form!(Plain, Complex),
                "is_finite" | "bitcast_convert" | "reshape" | "dynamic_update_slice" => {
                    form!(Plain, Functional)
                }
                "dynamic_pad" | "dynamic_reshape" => form!(Plain, Functional),
                "uniform_quantize" | "uniform_dequantize" => form!(Plain, Same),
                "real_dynamic_slice" => form!(Plain, Functional),
                "einsum" | "unary_einsum" => form!(Plain, Functional, "config" "einsum_config"),
                "clamp" | "fma" | "convert" | "after_all" | "create_token" => form!(Plain, Same),
                "replica_id" | "partition_id" => form!(Plain, Same),
                "select" => form!(Plain, Select),
                "tuple" => form!(Plain, Tuple),
                "optimization_barrier" => form!(AttributesFirst, Pairwise),
                "compare" => form!(Compare, Functional),
                "slice" => form!(Slice, Functional),
                "get_tuple_element" => form!(Index, Functional),
                "custom_call" => form!(Call("call_target_name"), Functional),
                "composite" => form!(Composite, Functional),
                "convolution" => form!(Convolution, Functional),
                "reduce" => form!(Reduce, Functional),
                "while" => form!(While, Pairwise),
                "iota" => form!(Plain, Same, "dim" "iota_dimension"),
                "dynamic_iota" => form!(Plain, Functional, "dim" "iota_dimension"),
                "reduce_precision" => form!(Plain, Same, "format" "exponent_bits" FloatFormat),
                "broadcast" => form!(Plain, Functional, "sizes" "broadcast_sizes"),
                "broadcast_in_dim" | "dynamic_broadcast_in_dim" => {
                    form!(Plain, Functional, "dims" "broadcast_dimensions")
                }
                "transpose" => form!(Plain, Functional, "dims" "permutation"),
                "reverse" => form!(Plain, Same, "dims" "dimensions"),
                "pad" => form!(Plain, Functional,
                    "low" "edge_padding_low", "high" "edge_padding_high", "interior" "interior_padding"),
                "concatenate" | "get_dimension_size" | "set_dimension_size" => {
                    form!(Plain, Functional, "dim" "dimension")
                }
                "dynamic_slice" => form!(Plain, Functional, "sizes" "slice_sizes"),
                "dot" | "dot_general" => Self { layout: Plain, clauses: DOT_CLAUSES, types: Functional },
                "fft" => form!(Plain, Functional, "type" "fft_type" Case("fft_type"), "length" "fft_length"),
                "cholesky" => form!(Plain, Same, "lower" "lower"),
                "rng" => form!(Plain, Functional, "distribution" "rng_distribution" Case("rng_distribution")),
                "rng_bit_generator" => {
                    form!(Plain, Functional, "algorithm" "rng_algorithm" Case("rng_algorithm"))
                }
                _ if elementwise() => form!(Plain, Same),
                _ => return None,
            },
            _ => return None,
        })
    }
}
