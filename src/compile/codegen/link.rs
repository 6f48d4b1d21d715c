//! Links LLVM's objects into one image, which runs at any page-aligned address once its imports are filled in.
//!
//! Kernels refer only to their constants and to a few library functions, each of which gets a stub that jumps through an
//! address beside it. The relocations are those of the ELF ABIs for x86-64 and for AArch64.

use object::elf::*;
use object::read::elf::{ElfFile64, ElfSection64};
use object::{Architecture, LittleEndian, Object, ObjectSection, ObjectSymbol};
use object::{RelocationFlags, RelocationTarget, SectionFlags};

use crate::common::*;
use tracelo_runtime::execute::{Symbols, library_function};

/// `jmp [rip + 2]`, and two bytes that are never run.
const X86_STUB: [u8; 8] = [0xff, 0x25, 2, 0, 0, 0, 0xcc, 0xcc];
/// `ldr x16, .+8` and `br x16`.
const AARCH64_STUB: [u8; 8] = [0x50, 0, 0, 0x58, 0, 0x02, 0x1f, 0xd6];

#[derive(Default)]
pub(crate) struct Image {
    pub bytes: Vec<u8>,
    pub symbols: Symbols,
}

fn failure(reason: impl fmt::Display) -> Error {
    internal!("linking kernels failed: {reason}")
}

/// Links the objects. The image lists the functions of these `names`, in this order.
pub(super) fn link(objects: &[Vec<u8>], names: impl Iterator<Item = String>) -> Result<Image> {
    let (mut image, mut functions) = (Image::default(), FxHashMap::default());
    for object in objects {
        image.add(&ElfFile64::parse(&object[..]).map_err(failure)?, &mut functions)?;
    }
    let place =
        |name: String| functions.get(&name).copied().ok_or_else(|| failure(format!("{name} is missing")));
    image.symbols.functions = names.map(place).try_collect()?;
    Ok(image)
}

impl Image {
    fn add(
        &mut self,
        object: &ElfFile64<LittleEndian>,
        functions: &mut FxHashMap<String, usize>,
    ) -> Result<()> {
        let is_needed = |section: &ElfSection64<LittleEndian>| {
            matches!(section.flags(), SectionFlags::Elf { sh_flags } if sh_flags & u64::from(SHF_ALLOC) != 0)
                && section.name() != Ok(".eh_frame")
        };
        let mut starts = FxHashMap::default();
        for section in object.sections().filter(is_needed) {
            let data = section.data().map_err(failure)?;
            starts.insert(section.index(), self.append(data, section.align() as usize));
        }
        let mut places = FxHashMap::default();
        for symbol in object.symbols() {
            let name = symbol.name().map_err(failure)?;
            if let Some(start) = symbol.section_index().and_then(|section| starts.get(&section)) {
                let place = start + symbol.address() as usize;
                places.insert(symbol.index(), place);
                functions.extend(symbol.is_global().then(|| (name.into(), place)));
            } else if symbol.is_undefined() && !name.is_empty() {
                places.insert(symbol.index(), self.stub(name, object.architecture())?);
            }
        }
        for section in object.sections().filter(is_needed) {
            for (offset, relocation) in section.relocations() {
                let (RelocationTarget::Symbol(symbol), RelocationFlags::Elf { r_type }) =
                    (relocation.target(), relocation.flags())
                else {
                    return Err(failure("a relocation has no symbol"));
                };
                let target = *places.get(&symbol).ok_or_else(|| failure("a symbol has no place"))? as i64;
                let target = target + relocation.addend();
                let place = starts[&section.index()] + offset as usize;
                let word = self.bytes[place..].first_chunk_mut().expect("a relocation lies in its section");
                let refused = || failure(format!("cannot apply relocation {r_type}"));
                let patched = patched(u32::from_le_bytes(*word), r_type, place as i64, target);
                *word = patched.ok_or_else(refused)?.to_le_bytes();
            }
        }
        Ok(())
    }

    fn append(&mut self, bytes: &[u8], alignment: usize) -> usize {
        let start = self.bytes.len().next_multiple_of(alignment.max(1));
        self.bytes.resize(start, 0);
        self.bytes.extend_from_slice(bytes);
        start
    }

    fn stub(&mut self, name: &str, architecture: Architecture) -> Result<usize> {
        require!(library_function(name).is_some(), failure(format!("the runtime has no function {name:?}")));
        let jump = if architecture == Architecture::Aarch64 { AARCH64_STUB } else { X86_STUB };
        let start = self.append(&[jump, [0; 8]].concat(), 16);
        self.symbols.imports.push((name.into(), start + jump.len()));
        Ok(start)
    }
}

/// Applies a relocation, so that the word at `place` refers to `target`. One `match` serves both architectures, because
/// their numbers for these relocations do not overlap.
fn patched(word: u32, kind: u32, place: i64, target: i64) -> Option<u32> {
    let signed = |value: i64, bits: u32| {
        (value >> (bits - 1) == value >> 63).then_some(value as u32 & (u32::MAX >> (32 - bits)))
    };
    let low_bits =
        |scale: u32| (target % (1 << scale) == 0).then_some(word | (target as u32 & 0xfff) >> scale << 10);
    match kind {
        R_X86_64_PC32 | R_X86_64_PLT32 | R_AARCH64_PREL32 => signed(target - place, 32),
        R_AARCH64_CALL26 | R_AARCH64_JUMP26 => Some(word | signed((target - place) >> 2, 26)?),
        R_AARCH64_ADR_PREL_PG_HI21 => {
            let pages = signed((target >> 12) - (place >> 12), 21)?;
            Some(word | (pages & 3) << 29 | pages >> 2 << 5)
        }
        R_AARCH64_ADD_ABS_LO12_NC | R_AARCH64_LDST8_ABS_LO12_NC => low_bits(0),
        R_AARCH64_LDST16_ABS_LO12_NC => low_bits(1),
        R_AARCH64_LDST32_ABS_LO12_NC => low_bits(2),
        R_AARCH64_LDST64_ABS_LO12_NC => low_bits(3),
        R_AARCH64_LDST128_ABS_LO12_NC => low_bits(4),
        _ => None,
    }
}
