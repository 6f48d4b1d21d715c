//! The file that holds a compiled program.
//!
//! It is a magic word, a version, blobs, an [`Index`] of them, that index's offset, and the CRC-32 of all before it.
//! Numbers are little-endian. Each blob starts on a cache line, so weights are used where they lie. The index and the
//! plans are CBOR, under the names that their types have here and in [`execute`](crate::execute): these never change.

mod channel;
mod describe;
mod index;
mod read;
mod write;

pub use channel::Channel;
pub use describe::describe;
pub use index::{Action, Callback, Callee, EntryRecord, Index, PlanRecord, Span, Variant};
pub use read::{File, is_compiled};
pub use write::Writer;

const MAGIC: &[u8; 8] = b"TRCLOAOT";
const VERSION: u32 = 1;
