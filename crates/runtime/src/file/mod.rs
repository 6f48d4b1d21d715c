//! The file that holds a compiled program.
//!
//! It is a magic word, a version, blobs, an [`Index`] of them, that index's offset, and the CRC-32 of all before it.
//! Numbers are little-endian. Each blob starts on a cache line, so weights are used where they lie. The index and the
//! plans are CBOR, and `schema` defines all their records.

mod channel;
mod describe;
mod load;
mod read;
mod schema;
mod trees;
mod write;

pub use channel::Channel;
pub use describe::describe;
pub(crate) use load::Loaded;
pub use read::{File, is_compiled};
pub use schema::{Action, Callback, Callee, EntryRecord, Index, Span, Variant};
pub use trees::{Skeleton, Trees};
pub use write::Writer;

use schema::VERSION;

const MAGIC: &[u8; 8] = b"TRCLOAOT";
