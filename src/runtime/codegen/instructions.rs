//! LLVM's instructions as methods. A scalar or a literal operand is spread over the other operands' lanes.

use super::writer::{BOOL, I32, I64, Reg, Scalar, Ty, Writer, list};

/// A register, or a literal that takes the type of the operand beside it.
pub(super) trait Operand: Copy {
    fn like(self, writer: &mut Writer, scalar: Scalar) -> Reg;
}

impl Operand for Reg {
    fn like(self, _: &mut Writer, _: Scalar) -> Reg {
        self
    }
}

impl Operand for i64 {
    fn like(self, writer: &mut Writer, scalar: Scalar) -> Reg {
        writer.constant(scalar.times(1), self as u64)
    }
}

impl Operand for f64 {
    fn like(self, writer: &mut Writer, scalar: Scalar) -> Reg {
        let bits = if scalar == Scalar::F64 { self.to_bits() } else { (self as f32).to_bits().into() };
        writer.constant(scalar.times(1), bits)
    }
}

macro_rules! binary_instructions {
    ($($name:ident)*) => {$(
        pub fn $name(&mut self, x: Reg, y: impl Operand) -> Reg {
            self.binary(stringify!($name), x, y)
        }
    )*};
}

impl Writer {
    binary_instructions!(sub and or xor shl lshr ashr fadd fsub fmul fdiv);

    pub fn constant(&mut self, ty: Ty, bits: u64) -> Reg {
        let bits = bits & (u64::MAX >> (64 - ty.scalar.bits()));
        let element = match ty.scalar {
            BOOL => (bits != 0).to_string(),
            Scalar::Int(_) => bits.to_string(),
            _ => format!("{bits:#X}"),
        };
        let mut constant = match (ty.lanes, ty.scalar) {
            (1, BOOL) => self.pure(ty, &[], format_args!("llvm.mlir.constant({element}) : i1")),
            (1, _) => self.pure(ty, &[], format_args!("llvm.mlir.constant({element} : {ty}) : {ty}")),
            _ => self.pure(ty, &[], format_args!("llvm.mlir.constant(dense<{element}> : {ty}) : {ty}")),
        };
        constant.known = Some(bits);
        constant
    }

    pub fn int(&mut self, value: i64) -> Reg {
        value.like(self, I64)
    }

    /// The vector whose lane `i` is `lane(i)`.
    pub fn table<T: std::fmt::Display>(&mut self, ty: Ty, lane: impl Fn(usize) -> T) -> Reg {
        self.pure(
            ty,
            &[],
            format_args!("llvm.mlir.constant(dense<[{}]> : {ty}) : {ty}", list((0..ty.lanes).map(lane))),
        )
    }

    pub fn spread(&mut self, x: Reg, lanes: usize) -> Reg {
        let ty = x.ty.scalar.times(lanes);
        match x.known {
            _ if x.ty == ty => x,
            Some(bits) => self.constant(ty, bits),
            None => {
                let (empty, first) = (self.constant(ty, 0), 0.like(self, I32));
                let one = self.pure(
                    ty,
                    &[x],
                    format_args!("llvm.insertelement {x}, {empty}[{first} : i32] : {ty}"),
                );
                self.shuffle(one, one, (0..lanes).map(|_| 0))
            }
        }
    }

    pub fn matched<const N: usize>(&mut self, operands: [Reg; N]) -> [Reg; N] {
        let lanes = operands.iter().map(|operand| operand.ty.lanes).max().unwrap_or(1);
        operands.map(|operand| self.spread(operand, lanes))
    }

    /// Picks lanes out of `x` followed by `y`. Picking one lane gives a scalar.
    pub fn shuffle(&mut self, x: Reg, y: Reg, picks: impl IntoIterator<Item = usize>) -> Reg {
        let picks: Vec<usize> = picks.into_iter().collect();
        let ty = x.ty.scalar.times(picks.len());
        if let [pick] = picks[..] {
            let lane = (pick as i64).like(self, I32);
            return self.pure(ty, &[x], format_args!("llvm.extractelement {x}[{lane} : i32] : {}", x.ty));
        }
        self.pure(ty, &[x, y], format_args!("llvm.shufflevector {x}, {y} [{}] : {}", list(picks), x.ty))
    }

    pub fn binary(&mut self, name: &str, x: Reg, y: impl Operand) -> Reg {
        let y = y.like(self, x.ty.scalar);
        let [x, y] = self.matched([x, y]);
        self.pure(x.ty, &[x, y], format_args!("llvm.{name} {x}, {y} : {}", x.ty))
    }

    pub fn add(&mut self, x: Reg, y: impl Operand) -> Reg {
        let y = y.like(self, x.ty.scalar);
        match (x.known, y.known) {
            (Some(a), Some(b)) if x.ty == y.ty => self.constant(x.ty, a.wrapping_add(b)),
            (_, Some(0)) if y.ty.lanes == 1 => x,
            (Some(0), _) if x.ty.lanes == 1 => y,
            _ => self.binary("add", x, y),
        }
    }

    pub fn mul(&mut self, x: Reg, y: impl Operand) -> Reg {
        let y = y.like(self, x.ty.scalar);
        match (x.known, y.known) {
            (Some(a), Some(b)) if x.ty == y.ty => self.constant(x.ty, a.wrapping_mul(b)),
            (_, Some(1)) if y.ty.lanes == 1 => x,
            _ => self.binary("mul", x, y),
        }
    }

    pub fn not(&mut self, x: Reg) -> Reg {
        self.xor(x, -1)
    }

    pub fn fneg(&mut self, x: Reg) -> Reg {
        self.pure(x.ty, &[x], format_args!("llvm.fneg {x} : {}", x.ty))
    }

    pub fn icmp(&mut self, predicate: &str, x: Reg, y: impl Operand) -> Reg {
        self.comparison("icmp", predicate, x, y)
    }

    pub fn fcmp(&mut self, predicate: &str, x: Reg, y: impl Operand) -> Reg {
        self.comparison("fcmp", predicate, x, y)
    }

    fn comparison(&mut self, name: &str, predicate: &str, x: Reg, y: impl Operand) -> Reg {
        let y = y.like(self, x.ty.scalar);
        let [x, y] = self.matched([x, y]);
        self.pure(
            BOOL.times(x.ty.lanes),
            &[x, y],
            format_args!("llvm.{name} \"{predicate}\" {x}, {y} : {}", x.ty),
        )
    }

    /// `replacement` where `condition` holds, and `x` elsewhere.
    pub fn select(&mut self, condition: Reg, replacement: impl Operand, x: Reg) -> Reg {
        let replacement = replacement.like(self, x.ty.scalar);
        let [c, a, b] = self.matched([condition, replacement, x]);
        self.pure(b.ty, &[c, a, b], format_args!("llvm.select {c}, {a}, {b} : {}, {}", c.ty, b.ty))
    }

    pub fn cast(&mut self, name: &str, x: Reg, to: Scalar) -> Reg {
        let ty = to.times(x.ty.lanes);
        if ty == x.ty { x } else { self.pure(ty, &[x], format_args!("llvm.{name} {x} : {} to {ty}", x.ty)) }
    }

    pub fn bitcast(&mut self, x: Reg, to: Scalar) -> Reg {
        self.cast("bitcast", x, to)
    }

    /// The integer with the same bits.
    pub fn bits(&mut self, x: Reg) -> Reg {
        self.bitcast(x, x.ty.scalar.as_int())
    }

    pub fn resize(&mut self, x: Reg, to: Scalar, signed: bool) -> Reg {
        let widening = if signed { "sext" } else { "zext" };
        self.cast(if to.bits() < x.ty.scalar.bits() { "trunc" } else { widening }, x, to)
    }

    /// An intrinsic whose operands and result have one type.
    pub fn intrinsic<const N: usize>(&mut self, name: &str, operands: [Reg; N]) -> Reg {
        let operands = self.matched(operands);
        let (ty, types) = (operands[0].ty, list(operands.map(|operand| operand.ty)));
        self.pure(ty, &operands, format_args!("llvm.intr.{name}({}) : ({types}) -> {ty}", list(operands)))
    }

    pub fn intrinsic_with(&mut self, name: &str, x: Reg, y: impl Operand) -> Reg {
        let y = y.like(self, x.ty.scalar);
        self.intrinsic(name, [x, y])
    }

    pub fn clamp(&mut self, x: Reg, min: i64, max: i64) -> Reg {
        let raised = self.intrinsic_with("smax", x, min);
        self.intrinsic_with("smin", raised, max)
    }

    /// `x * y + z`, rounded once.
    pub fn fma(&mut self, x: Reg, y: impl Operand, z: impl Operand) -> Reg {
        let operands = [x, y.like(self, x.ty.scalar), z.like(self, x.ty.scalar)];
        self.intrinsic("fma", operands)
    }

    /// Whether any lane is true.
    pub fn any(&mut self, mask: Reg) -> Reg {
        if mask.ty.lanes == 1 {
            return mask;
        }
        let word = Scalar::Int(mask.ty.lanes as u8).times(1);
        let packed = self.pure(word, &[mask], format_args!("llvm.bitcast {mask} : {} to {word}", mask.ty));
        self.icmp("ne", packed, 0)
    }

    pub fn both(&mut self, a: Option<Reg>, b: Option<Reg>) -> Option<Reg> {
        a.into_iter().chain(b).reduce(|a, b| self.and(a, b))
    }

    /// The address of an element, or of one for each lane of `index`. It may point anywhere.
    pub fn address(&mut self, base: Reg, index: Reg, element: Scalar) -> Reg {
        if index.known == Some(0) && index.ty.lanes == 1 {
            return base;
        }
        let ty = Scalar::Pointer.times(index.ty.lanes);
        self.pure(
            ty,
            &[base, index],
            format_args!("llvm.getelementptr {base}[{index}] : (!llvm.ptr, {}) -> {ty}, {element}", index.ty),
        )
    }

    /// Reads consecutive elements, or one from each lane of `address`. Only lanes in `mask` touch memory.
    /// Memory that is `settled` does not change while the address is in scope.
    pub fn load(&mut self, ty: Ty, address: Reg, mask: Option<Reg>, settled: bool) -> Reg {
        let mask = mask.or((address.ty.lanes > 1).then(|| self.constant(BOOL.times(ty.lanes), 1)));
        let text = match mask {
            None => format!("llvm.load {address} {{alignment = 1 : i64}} : !llvm.ptr -> {ty}"),
            Some(mask) => {
                let (name, zero) =
                    (if address.ty.lanes > 1 { "gather" } else { "load" }, self.constant(ty, 0));
                let types = format!("({}, {}, {ty}) -> {ty}", address.ty, mask.ty);
                format!("llvm.intr.masked.{name} {address}, {mask}, {zero} {{alignment = 1 : i32}} : {types}")
            }
        };
        match settled {
            true => self.pure(ty, &[address, mask.unwrap_or(address)], format_args!("{text}")),
            false => self.impure(ty, format_args!("{text}")),
        }
    }

    pub fn store(&mut self, value: Reg, address: Reg, mask: Option<Reg>) {
        let ty = value.ty;
        match mask.or((address.ty.lanes > 1).then(|| self.constant(BOOL.times(ty.lanes), 1))) {
            None => self.effect(format_args!(
                "llvm.store {value}, {address} {{alignment = 1 : i64}} : {ty}, !llvm.ptr"
            )),
            Some(mask) => {
                let name = if address.ty.lanes > 1 { "scatter" } else { "store" };
                let types = format!("{ty}, {} into {}", mask.ty, address.ty);
                self.effect(format_args!(
                    "llvm.intr.masked.{name} {value}, {address}, {mask} {{alignment = 1 : i32}} : {types}"
                ));
            }
        }
    }

    /// Asks for the cache line `distance` elements from `address`, which need not be valid.
    pub fn prefetch(&mut self, address: Reg, distance: i64, element: Scalar) {
        let distance = self.int(distance);
        let address = self.address(address, distance, element);
        self.effect(format_args!("\"llvm.intr.prefetch\"({address}) <{{rw = 0 : i32, hint = 2 : i32, cache = 1 : i32}}> : (!llvm.ptr) -> ()"));
    }

    pub fn copy(&mut self, from: Reg, to: Reg, bytes: impl Operand) {
        let bytes = bytes.like(self, I64);
        let types = "(!llvm.ptr, !llvm.ptr, i64) -> ()";
        self.effect(format_args!(
            "\"llvm.intr.memcpy\"({to}, {from}, {bytes}) <{{isVolatile = false}}> : {types}"
        ));
    }
}
