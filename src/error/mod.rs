//! The one error type, shared by every layer.

/// An [`Error`] of some [`ErrorKind`], with a formatted message.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => { $crate::Error::new($crate::ErrorKind::$kind, format!($($message)+)) };
}

// The common kinds.
macro_rules! invalid { ($($message:tt)+) => { error!(InvalidArgument, $($message)+) } }
macro_rules! type_error { ($($message:tt)+) => { error!(Type, $($message)+) } }
macro_rules! malformed { ($($message:tt)+) => { error!(Syntax, $($message)+) } }
macro_rules! unsupported { ($($message:tt)+) => { error!(Unsupported, $($message)+) } }
macro_rules! internal { ($($message:tt)+) => { error!(Internal, $($message)+) } }

/// Unless the condition holds, leaves the function with a formatted message, or with an error.
macro_rules! require {
    ($condition:expr, $message:literal $($rest:tt)*) => { require!($condition, format!($message $($rest)*)) };
    ($condition:expr, $error:expr $(,)?) => {{
        let holds: bool = $condition;
        if !holds {
            return Err($error.into());
        }
    }};
}

mod location;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

pub(crate) use location::{Location, is_printable};

/// The result of anything in Tracelo that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, and where in the user's code or file.
///
/// ```
/// # use tracelo::prelude::*;
/// let error = jit(|x: Array| x.matmul(&x)).call(ones([2, 3], DType::F32)).unwrap_err();
/// assert_eq!(error.kind(), tracelo::ErrorKind::Type);
/// assert!(error.location().is_some());
/// ```
// `Debug` is as readable as `Display`, since it is what `unwrap` and a failing `main` print.
#[derive(Clone, derive_more::Debug)]
#[debug("{self}")]
pub struct Error(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    location: Location,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
    thread: Option<usize>,
    others: Vec<Error>,
}

/// The cause of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Text or a file that cannot be read as what it should be.
    Syntax,
    /// Shapes, dtypes or attributes that an op does not accept.
    Type,
    /// A value that a function does not accept.
    InvalidArgument,
    /// Valid input that is beyond what Tracelo does.
    Unsupported,
    /// An assertion in a test module does not hold, or the search for NaNs has found one.
    CheckFailed,
    /// A user's closure returned an error, which is the source, or panicked.
    Callback,
    /// More memory is needed than the system has.
    OutOfMemory,
    /// The operating system refused a read or a write.
    Io,
    /// A PJRT plugin reports an error of its own.
    Plugin,
    /// A fault in Tracelo or in a library under it.
    Internal,
}

impl ErrorKind {
    /// The inverse of `as usize`.
    pub(crate) fn numbered(number: usize) -> Self {
        use ErrorKind::*;
        let kinds =
            [Syntax, Type, InvalidArgument, Unsupported, CheckFailed, Callback, OutOfMemory, Io, Plugin];
        kinds.into_iter().find(|&kind| kind as usize == number).unwrap_or(Internal)
    }
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let (message, location) = (message.into(), Location::Unknown);
        Self(Arc::new(Details { kind, message, location, source: None, thread: None, others: Vec::new() }))
    }

    /// Places the error, unless it has a place already.
    pub(crate) fn at(mut self, location: &Location) -> Self {
        if self.0.location == Location::Unknown {
            Arc::make_mut(&mut self.0).location = location.clone();
        }
        self
    }

    pub(crate) fn caused_by(mut self, source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Arc::make_mut(&mut self.0).source = Some(source.into().into());
        self
    }

    /// The text without its place.
    pub(crate) fn message(&self) -> &str {
        &self.0.message
    }

    /// Puts `context` before the message.
    pub(crate) fn within(mut self, context: &str) -> Self {
        Arc::make_mut(&mut self.0).message.insert_str(0, &format!("{context}: "));
        self
    }

    pub(crate) fn in_thread(mut self, thread: usize) -> Self {
        Arc::make_mut(&mut self.0).thread = Some(thread);
        self.within(&format!("in thread {thread}"))
    }

    pub(crate) fn with_others(mut self, others: Vec<Error>) -> Self {
        Arc::make_mut(&mut self.0).others.extend(others);
        self
    }

    /// Whether the two are clones of one error.
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// The thread of a [`thread_map`](crate::host::thread_map) that failed; of the outermost, if maps nest.
    pub fn thread(&self) -> Option<usize> {
        self.0.thread
    }

    /// The failures of the other threads, in the order in which they came.
    pub fn others(&self) -> &[Error] {
        &self.0.others
    }

    /// The cause.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The file, line and column that the error is about.
    pub fn location(&self) -> Option<(&str, u32, u32)> {
        self.0.location.position()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.location().is_some() {
            write!(f, "{}: ", self.0.location)?;
        }
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}

pub(crate) fn io_error(verb: &str, path: &Path, error: std::io::Error) -> Error {
    error!(Io, "cannot {verb} {}: {error}", path.display()).caused_by(error)
}
