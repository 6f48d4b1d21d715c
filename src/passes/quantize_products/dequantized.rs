//! Recognizes an array that is narrow numbers, scaled: `(values - zero) * scale + offset`, however it was spelled.

use tracelo_runtime::execute::routines::WeightValues;

use super::ranges::{Range, unbounded, whole_numbers};
use super::views::{Arrangement, Runs, Viewed, runs};
use crate::common::*;
use crate::ir::*;

/// Values and zero points are stored as bytes, and their differences are at most this too, which bounds a product's sums.
const WIDEST: i64 = 255;
/// The formula has fewer ops than this, so a longer chain is not followed.
const DEEPEST: usize = 6;

/// What is known of a body's values.
pub(super) struct Facts<'a> {
    pub body: &'a Body,
    ranges: Vec<Option<Range>>,
    runs: Vec<Runs>,
}

/// Whole numbers: those of an `array`, which lie in a `range`, plus a `shift`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Integers {
    pub array: Viewed,
    pub range: Range,
    pub shift: i64,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Narrow {
    /// Integers, less their zero points if those differ from place to place.
    Integers { values: Integers, zeros: Option<Integers> },
    /// `bf16` or `f16`.
    Floats(Viewed),
}

/// Each part has the whole array's shape. The arithmetic is in `f32`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Dequantized {
    pub narrow: Narrow,
    pub scale: Option<Viewed>,
    /// The offset, and whether it is subtracted.
    pub offset: Option<(Viewed, bool)>,
}

impl Integers {
    /// The range of the numbers themselves.
    pub fn shifted(&self) -> Range {
        self.range.map(|end| end + self.shift)
    }

    /// Emits the numbers less `base`, in a type that holds those differences.
    pub fn emit(&self, b: &mut Builder, rewriter: &Rewriter, base: i64, dtype: DType) -> Value {
        let array = self.array.emit(b, rewriter);
        // A float would saturate where an integer wraps.
        let whole = if b.tensor(array).dtype.is_float() { b.convert(array, DType::I32) } else { array };
        let (narrow, addend) = (b.convert(whole, dtype), self.shift - base);
        if addend == 0 {
            return narrow;
        }
        let addend = b.constant(Literal::splat(
            Tensor::from_bits(dtype, addend as u128 & u128::MAX >> (128 - dtype.bits())),
            b.shape(narrow),
        ));
        b.binary(BinaryOp::Add, narrow, addend)
    }
}

impl Narrow {
    pub fn array(&self) -> &Viewed {
        match self {
            Self::Integers { values, .. } => &values.array,
            Self::Floats(array) => array,
        }
    }

    /// Returns the narrowest of the routine's types that holds the values.
    pub fn kind(&self, body: &Body) -> WeightValues {
        match self {
            Self::Integers { values: Integers { range: [low, high], .. }, .. } => {
                let holds = |kind: &WeightValues| high - low < 1 << kind.bits();
                WeightValues::ALL.into_iter().find(holds).expect("they fit a byte")
            }
            Self::Floats(array) if body.tensor(array.source).dtype == DType::BF16 => WeightValues::Bf16,
            Self::Floats(_) => WeightValues::F16,
        }
    }
}

impl Dequantized {
    pub fn zeros(&self) -> Option<&Integers> {
        if let Narrow::Integers { zeros, .. } = &self.narrow { zeros.as_ref() } else { None }
    }

    pub fn is_integer(&self) -> bool {
        matches!(self.narrow, Narrow::Integers { .. })
    }

    /// The parts that neighbours may share.
    pub fn shared_parts(&self) -> impl Iterator<Item = &Viewed> {
        self.zeros()
            .map(|it| &it.array)
            .into_iter()
            .chain(&self.scale)
            .chain(self.offset.as_ref().map(|it| &it.0))
    }
}

impl<'a> Facts<'a> {
    pub fn of(body: &'a Body) -> Self {
        Self { body, ranges: whole_numbers(body), runs: runs(body) }
    }

    pub fn runs(&self, array: &Viewed) -> Runs {
        array.runs(self.body, &self.runs)
    }

    /// Returns how many neighbours along a product's depth share an element of `part`.
    pub fn run(&self, part: &Viewed, arrangement: &Arrangement) -> usize {
        arrangement.run(part.shape(self.body), &self.runs(part))
    }

    /// Returns how many share all but their values.
    pub fn group(&self, array: &Dequantized, arrangement: &Arrangement) -> usize {
        let depth = arrangement.shape(array.narrow.array().shape(self.body))
            [arrangement.order.len() - arrangement.contracted];
        array.shared_parts().map(|part| self.run(part, arrangement)).fold(depth, num_integer::gcd)
    }

    /// `reader` is the type that an op makes of the value. If the formula's result is rounded to that narrow float, so is the op's,
    /// and the first rounding is left out.
    pub fn dequantized(&self, value: Value, reader: DType) -> Option<Dequantized> {
        let array = Viewed::of(self.body, value);
        let unrounded = || match (self.unconverted(&array), self.operands(&array)) {
            (Some(wide), _) => self.formula(&wide, DEEPEST).filter(Dequantized::is_integer),
            (_, Some((BinaryOp::Mul, [x, y]))) => {
                Some(Dequantized { narrow: self.centred(&x)?, scale: Some(y), offset: None })
            }
            _ => None,
        };
        let is_rounded = matches!(reader, DType::BF16 | DType::F16) && self.dtype(&array) == reader;
        is_rounded.then(unrounded).flatten().or_else(|| self.formula(&array, DEEPEST))
    }

    /// Returns the operands of the op that makes an array. Those of a commutative one come with the one that repeats less first.
    pub fn operands(&self, array: &Viewed) -> Option<(BinaryOp, [Viewed; 2])> {
        let &Inst { op: Op::Binary(op), ref operands, .. } = self.body.definition(array.source)? else {
            return None;
        };
        let mut operands = [operands[0], operands[1]];
        if op.is_commutative() {
            operands.sort_by_key(|it| self.runs[it.index()].iter().product::<usize>());
        }
        Some((op, operands.map(|it| array.instead(self.body, it))))
    }

    /// Returns what an array was converted from.
    pub fn unconverted(&self, array: &Viewed) -> Option<Viewed> {
        let inst = self.body.definition(array.source).filter(|inst| matches!(inst.op, Op::Convert(_)))?;
        Some(array.instead(self.body, inst.operands[0]))
    }

    pub fn dtype(&self, array: &Viewed) -> DType {
        self.body.tensor(array.source).dtype
    }

    /// Whole numbers that a constant holds as `f32` are not narrow until they have been converted.
    pub fn is_stored_wide(&self, array: &Viewed) -> bool {
        self.body.literal(array.source).is_some() && self.dtype(array) == DType::F32
    }

    /// Whether the op that makes an array gives whole numbers, and neither wraps nor rounds.
    fn is_exact(&self, array: &Viewed) -> bool {
        let (range, inst) = (self.ranges[array.source.index()], self.body.definition(array.source));
        let computes = |inst: &&Inst| !inst.operands.is_empty();
        range.is_some()
            && inst.filter(computes).is_some_and(|inst| unbounded(self.body, inst, &self.ranges) == range)
    }

    /// Follows whole numbers back through conversions and added constants, to where they are stored or unpacked.
    pub fn integers(&self, array: &Viewed) -> Option<Integers> {
        let (mut array, mut shift) = (array.clone(), 0);
        while self.is_exact(&array) {
            let constant =
                |it: &Viewed| self.ranges[it.source.index()].filter(|it| it[0] == it[1]).map(|it| it[0]);
            (array, shift) = match (self.unconverted(&array), self.operands(&array)) {
                (Some(wide), _) if self.is_stored_wide(&wide) => break,
                (Some(narrow), _) => (narrow, shift),
                (_, Some((BinaryOp::Add, [x, y]))) if let Some(y) = constant(&y) => (x, shift + y),
                (_, Some((BinaryOp::Sub, [x, y]))) if let Some(y) = constant(&y) => (x, shift - y),
                _ => break,
            };
        }
        let range = self.ranges[array.source.index()].filter(|[low, high]| high - low <= WIDEST)?;
        Some(Integers { array, range, shift })
    }

    fn formula(&self, array: &Viewed, budget: usize) -> Option<Dequantized> {
        let inner = |it: &Viewed| self.formula(it, budget.checked_sub(1)?);
        let bare = |narrow: Narrow| Dequantized { narrow, scale: None, offset: None };
        if let Some(integers) = self.centred(array) {
            return Some(bare(integers));
        } else if matches!(self.dtype(array), DType::BF16 | DType::F16) {
            return Some(bare(Narrow::Floats(array.clone())));
        } else if self.dtype(array) != DType::F32 {
            return None;
        } else if let Some(narrow) = self.unconverted(array) {
            return inner(&narrow).filter(|it| !it.is_integer());
        }
        let (op, [x, y]) = self.operands(array)?;
        let x = inner(&x).filter(|it| it.is_integer() && it.offset.is_none())?;
        match (op, &x.scale) {
            (BinaryOp::Mul, None) => Some(Dequantized { scale: Some(y), ..x }),
            (BinaryOp::Add | BinaryOp::Sub, _) => {
                Some(Dequantized { offset: Some((y, op == BinaryOp::Sub)), ..x })
            }
            _ => None,
        }
    }

    fn centred(&self, array: &Viewed) -> Option<Narrow> {
        let is_small = |[low, high]: Range| -WIDEST <= low && high <= WIDEST;
        self.ranges[array.source.index()].filter(|&range| is_small(range))?;
        let mut difference = array.clone();
        while let Some(narrow) = self.unconverted(&difference).filter(|_| self.is_exact(&difference)) {
            difference = narrow;
        }
        if let Some((BinaryOp::Sub, [x, y])) =
            self.operands(&difference).filter(|_| self.is_exact(&difference))
            && let (Some(values), Some(zeros)) = (self.integers(&x), self.integers(&y))
            && zeros.range[0] < zeros.range[1]
        {
            return Some(Narrow::Integers { values, zeros: Some(zeros) });
        }
        Some(Narrow::Integers { values: self.integers(array)?, zeros: None })
    }
}
