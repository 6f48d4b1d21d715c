//! Makes MLIR's attributes, types and locations, and remembers what each was made of.

use melior::ir::attribute::{
    ArrayAttribute, BoolAttribute, DenseI64ArrayAttribute, DictionaryAttribute, FlatSymbolRefAttribute,
    FloatAttribute, IntegerAttribute, StringAttribute, TypeAttribute,
};
use melior::ir::r#type::{FunctionType, IntegerType, RankedTensorType, TupleType};
use melior::ir::{self as mlir, Attribute, AttributeLike, Identifier, TypeLike};
use melior::{Context, StringRef};
use mlir_sys as sys;

use super::Purpose;
use crate::common::*;
use crate::ir::*;
use crate::lower::attribute::{Attr, Named};
use crate::lower::read::parse_integer;
use crate::lower::spelling::Mlir;

pub(super) type NamedAttributes<'c> = Vec<(Identifier<'c>, Attribute<'c>)>;

/// What MLIR's attributes, types and locations stand for, by address. MLIR keeps one immutable copy of each, so the
/// reader can look them up here, and has to decode only those that a pass has made.
#[derive(Default)]
pub(in crate::lower) struct Meanings<'p> {
    pub attributes: FxHashMap<usize, Attr<'p>>,
    pub types: FxHashMap<usize, Type>,
    pub locations: FxHashMap<usize, Location>,
}

pub(super) struct Interner<'c, 'p, 'w> {
    context: &'c Context,
    pub purpose: Purpose,
    /// The weights that resources point at. They must outlive the context.
    lent: &'w mut Vec<Tensor>,
    /// MLIR interns these too, but its look-ups cost more than making an op.
    types: FxHashMap<&'p Type, mlir::Type<'c>>,
    locations: FxHashMap<&'p Location, mlir::Location<'c>>,
    /// One line of the user's makes many ops in a row, and hashing the name of its file for each would be slow.
    latest_location: Option<(&'p Location, mlir::Location<'c>)>,
    pub meanings: Meanings<'p>,
    /// The size of the constants that MLIR has copied.
    copied_bytes: usize,
}

impl<'c, 'p, 'w> Interner<'c, 'p, 'w> {
    pub fn new(context: &'c Context, purpose: Purpose, lent: &'w mut Vec<Tensor>) -> Self {
        let (types, locations, meanings) = Default::default();
        Self { context, purpose, lent, types, locations, latest_location: None, meanings, copied_bytes: 0 }
    }

    /// Roughly how much memory MLIR keeps for what has been made.
    pub fn bytes(&self) -> usize {
        const BYTES_PER_ENTRY: usize = 256;
        let Meanings { attributes, types, locations } = &self.meanings;
        self.copied_bytes + BYTES_PER_ENTRY * (attributes.len() + types.len() + locations.len())
    }

    pub fn named(&mut self, entries: Named<'p>) -> Result<NamedAttributes<'c>> {
        let context = self.context;
        entries
            .into_iter()
            .map(|(name, value)| Ok((Identifier::new(context, &name), self.attribute(value)?)))
            .collect()
    }

    pub fn attribute(&mut self, attr: Attr<'p>) -> Result<Attribute<'c>> {
        let made = self.new_attribute(&attr)?;
        let address = made.to_raw().ptr.addr();
        // Text may spell one attribute in several ways, so a decoded form is the better record.
        if !matches!(attr, Attr::Text(_)) || !self.meanings.attributes.contains_key(&address) {
            self.meanings.attributes.insert(address, attr);
        }
        Ok(made)
    }

    fn new_attribute(&mut self, attr: &Attr<'p>) -> Result<Attribute<'c>> {
        let context = self.context;
        let made = match attr {
            Attr::Unit => Some(Attribute::unit(context)),
            Attr::Bool(value) => Some(BoolAttribute::new(context, *value).into()),
            Attr::Number { digits, ty } => self.number(digits, ty.unwrap_or_default()),
            Attr::String(text) => Some(StringAttribute::new(context, text).into()),
            Attr::Symbol(name) => Some(FlatSymbolRefAttribute::new(context, name).into()),
            Attr::Ints(items) => Some(DenseI64ArrayAttribute::new(context, items).into()),
            Attr::Bools(items) => {
                let items = items.iter().map(|&item| i32::from(item)).collect_vec();
                // SAFETY: MLIR copies that many items.
                unsafe {
                    let raw =
                        sys::mlirDenseBoolArrayGet(context.to_raw(), items.len() as isize, items.as_ptr());
                    Attribute::from_option_raw(raw)
                }
            }
            Attr::Dense(literal) => self.constant(literal)?,
            Attr::List(items) => {
                let items: Vec<_> = items.iter().map(|item| self.attribute(item.clone())).try_collect()?;
                Some(ArrayAttribute::new(context, &items).into())
            }
            Attr::Dictionary(entries) => {
                Some(DictionaryAttribute::new(context, &self.named(entries.clone())?).into())
            }
            Attr::Signature(params, results) => {
                let [params, results] =
                    [params, results].map(|all| all.iter().map(|ty| self.new_type(ty)).collect_vec());
                Some(TypeAttribute::new(FunctionType::new(context, &params, &results).into()).into())
            }
            Attr::Enum { .. } | Attr::Record { .. } | Attr::Layouts(_) => {
                let text = attr.to_string();
                let own = text.trim_start_matches("#stablehlo");
                self.opaque("stablehlo", own.strip_prefix('.').unwrap_or(&own[1..own.len() - 1]))
            }
            Attr::Text(_) => None,
        };
        // The IR carries the attributes that it does not interpret as text, and a number may be spelled by its bits.
        let made = made.or_else(|| Attribute::parse(context, &attr.to_string()));
        // What this release of MLIR cannot read need not stop a module that only our own reader will see.
        let stand_in = || self.opaque("tracelo", &format!("carried<{attr}>"));
        made.or_else(|| stand_in().filter(|_| self.purpose == Purpose::Reading)).ok_or_else(|| {
            malformed!("MLIR rejects the attribute {:.80}", attr.to_string().escape_debug().to_string())
        })
    }

    fn number(&self, digits: &str, ty: &str) -> Option<Attribute<'c>> {
        let dtype = DType::from_mlir_name(ty)?;
        let ty = self.element_type(dtype);
        match dtype.kind() {
            Kind::Signed | Kind::Unsigned => {
                Some(IntegerAttribute::new(ty, parse_integer(digits)? as i64).into())
            }
            Kind::Float => Some(FloatAttribute::new(self.context, ty, digits.parse().ok()?).into()),
            Kind::Bool | Kind::Complex => None,
        }
    }

    /// Makes an attribute of an unregistered dialect, of which MLIR holds only the spelling.
    fn opaque(&self, dialect: &str, data: &str) -> Option<Attribute<'c>> {
        let (dialect, none) = (StringRef::new(dialect).to_raw(), mlir::Type::none(self.context).to_raw());
        // SAFETY: MLIR copies both strings.
        unsafe {
            let (length, start) = (data.len() as isize, data.as_ptr().cast());
            Attribute::from_option_raw(sys::mlirOpaqueAttrGet(
                self.context.to_raw(),
                dialect,
                length,
                start,
                none,
            ))
        }
    }

    fn constant(&mut self, literal: &Literal) -> Result<Option<Attribute<'c>>> {
        let (dtype, ty) = (literal.ty().dtype, self.new_type(&literal.ty().clone().into()).to_raw());
        if literal.weights().is_some() && self.purpose != Purpose::Writing {
            return self.resource(literal, ty);
        }
        let stored = literal.stored()?;
        let bytes = if literal.ty().len() == 0 { &[] } else { stored.bytes() };
        self.copied_bytes += bytes.len();
        // SAFETY: the type is a static tensor type. MLIR gets all its elements or one, and copies them.
        unsafe {
            let raw =
                |bytes: &[u8]| sys::mlirDenseElementsAttrRawBufferGet(ty, bytes.len(), bytes.as_ptr().cast());
            Ok(Attribute::from_option_raw(match dtype.bits() {
                1 => {
                    let flags = bytes.iter().map(|&flag| i32::from(flag)).collect_vec();
                    sys::mlirDenseElementsAttrBoolGet(ty, flags.len() as isize, flags.as_ptr())
                }
                // MLIR gives a narrow element a byte too, but wants the spare bits clear.
                bits @ ..8 => raw(&bytes.iter().map(|byte| byte & ((1 << bits) - 1)).collect_vec()),
                _ => raw(bytes),
            }))
        }
    }

    fn resource(&mut self, literal: &Literal, ty: sys::MlirType) -> Result<Option<Attribute<'c>>> {
        let lent = (self.purpose != Purpose::Reading).then(|| literal.stored()).transpose()?;
        let bytes = lent.as_ref().map_or(&[][..], Tensor::bytes);
        let name = format!("weights_{}", self.meanings.attributes.len());
        // SAFETY: the blob is marked as immutable, and `self.lent` keeps its memory for longer than the context lives.
        let made = unsafe {
            Attribute::from_option_raw(sys::mlirUnmanagedDenseResourceElementsAttrGet(
                ty,
                StringRef::new(&name).to_raw(),
                bytes.as_ptr().cast_mut().cast(),
                bytes.len(),
                literal.ty().dtype.real().size(),
                false,
                None,
                std::ptr::null_mut(),
            ))
        };
        self.lent.extend(lent);
        Ok(made)
    }

    pub fn ty(&mut self, ty: &'p Type) -> mlir::Type<'c> {
        if let Some(&known) = self.types.get(ty) {
            return known;
        }
        let made = self.new_type(ty);
        self.meanings.types.insert(made.to_raw().ptr.addr(), ty.clone());
        *self.types.entry(ty).or_insert(made)
    }

    fn new_type(&self, ty: &Type) -> mlir::Type<'c> {
        match ty {
            Type::Tensor(tensor) => {
                let shape: SmallVec<[u64; 4]> = tensor.shape.iter().map(|&extent| extent as u64).collect();
                RankedTensorType::new(&shape, self.element_type(tensor.dtype), None).into()
            }
            Type::Tuple(parts) => {
                TupleType::new(self.context, &parts.iter().map(|part| self.new_type(part)).collect_vec())
                    .into()
            }
            Type::Token => {
                let [dialect, name] = ["stablehlo", "token"].map(|text| StringRef::new(text).to_raw());
                // SAFETY: MLIR copies both strings.
                unsafe { mlir::Type::from_raw(sys::mlirOpaqueTypeGet(self.context.to_raw(), dialect, name)) }
            }
            // No traced program has one, and its elements may be of an unregistered dialect.
            Type::Open(_) => mlir::Type::parse(self.context, &Mlir(ty).to_string())
                .expect("MLIR reads the types that we print"),
        }
    }

    fn element_type(&self, dtype: DType) -> mlir::Type<'c> {
        let float = match dtype {
            DType::F4E2M1FN => sys::mlirFloat4E2M1FNTypeGet,
            DType::F6E2M3FN => sys::mlirFloat6E2M3FNTypeGet,
            DType::F6E3M2FN => sys::mlirFloat6E3M2FNTypeGet,
            DType::F8E3M4 => sys::mlirFloat8E3M4TypeGet,
            DType::F8E4M3 => sys::mlirFloat8E4M3TypeGet,
            DType::F8E4M3FN => sys::mlirFloat8E4M3FNTypeGet,
            DType::F8E4M3FNUZ => sys::mlirFloat8E4M3FNUZTypeGet,
            DType::F8E4M3B11FNUZ => sys::mlirFloat8E4M3B11FNUZTypeGet,
            DType::F8E5M2 => sys::mlirFloat8E5M2TypeGet,
            DType::F8E5M2FNUZ => sys::mlirFloat8E5M2FNUZTypeGet,
            DType::F8E8M0FNU => sys::mlirFloat8E8M0FNUTypeGet,
            DType::BF16 => sys::mlirBF16TypeGet,
            DType::F16 => sys::mlirF16TypeGet,
            DType::F32 | DType::C64 => sys::mlirF32TypeGet,
            DType::F64 | DType::C128 => sys::mlirF64TypeGet,
            _ => {
                let bits = dtype.bits() as u32;
                return match dtype.kind() {
                    Kind::Bool | Kind::Signed => IntegerType::new(self.context, bits).into(),
                    Kind::Unsigned => IntegerType::unsigned(self.context, bits).into(),
                    Kind::Float | Kind::Complex => unreachable!("{dtype} is missing from the list above"),
                };
            }
        };
        // SAFETY: the context is alive, and a complex type's part is a float.
        unsafe {
            let real = float(self.context.to_raw());
            mlir::Type::from_raw(if dtype.is_complex() { sys::mlirComplexTypeGet(real) } else { real })
        }
    }

    pub fn location(&mut self, location: &'p Location) -> mlir::Location<'c> {
        if let Some((_, made)) = self.latest_location.filter(|latest| latest.0 == location) {
            return made;
        }
        let made = *self.locations.entry(location).or_insert_with(|| {
            let made = match location.position() {
                Some((file, line, column)) => {
                    mlir::Location::new(self.context, file, line as usize, column as usize)
                }
                None => mlir::Location::unknown(self.context),
            };
            let made = location.op_name().map_or(made, |name| mlir::Location::name(self.context, name, made));
            self.meanings.locations.insert(made.to_raw().ptr.addr(), location.clone());
            made
        });
        self.latest_location.insert((location, made)).1
    }
}
