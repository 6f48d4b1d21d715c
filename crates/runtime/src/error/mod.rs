//! The one error type, shared by every layer.

#[macro_use]
mod macros;
mod location;

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;

pub use location::{Location, is_printable, printable};

/// The result of anything in Tracelo that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What a user's closure returns. Its error becomes the [`source`](std::error::Error::source) of the call's.
pub type HostResult<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// What went wrong, and where in the user's code or file.
///
/// ```
/// # use tracelo_runtime::{ErrorKind, Program};
/// let error = Program::load("missing.tracelo").unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::Io);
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
    /// An error shares this with every error that is made by amending it, so that they can be told to be the same.
    identity: Arc<()>,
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
    /// A [`Cancellation`](crate::Cancellation) has stopped the call.
    Cancelled,
    /// More memory is needed than the system has.
    OutOfMemory,
    /// The operating system refused a read or a write.
    Io,
    /// A PJRT plugin reports an error of its own.
    Plugin,
    /// A fault in Tracelo or in a library under it.
    Internal,
}

impl Error {
    /// The thread of a `thread_map` that failed; of the outermost, if maps nest.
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

/// How Tracelo's own crates make and amend an error. As a trait, it stays out of the public type's methods.
pub trait ErrorDetails {
    fn new(kind: ErrorKind, message: impl Into<String>) -> Self;
    /// Gives the error a location, unless it has one already.
    fn at(self, location: &Location) -> Self;
    fn caused_by(self, source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self;
    /// Returns the text without the location.
    fn message(&self) -> &str;
    /// Puts `context` before the message.
    fn within(self, context: &str) -> Self;
    fn reworded(self, reword: fn(&str) -> String) -> Self;
    fn in_thread(self, thread: usize) -> Self;
    fn with_others(self, others: Vec<Error>) -> Self;
    /// Whether the two are one error, which may have been amended on its way.
    fn is(&self, other: &Self) -> bool;
}

impl ErrorDetails for Error {
    fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let (message, location) = (message.into(), Location::Unknown);
        Self(Arc::new(Details {
            kind,
            message,
            location,
            source: None,
            thread: None,
            others: Vec::new(),
            identity: Arc::new(()),
        }))
    }

    fn at(mut self, location: &Location) -> Self {
        if self.0.location == Location::Unknown {
            Arc::make_mut(&mut self.0).location = location.clone();
        }
        self
    }

    fn caused_by(mut self, source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Arc::make_mut(&mut self.0).source = Some(source.into().into());
        self
    }

    fn message(&self) -> &str {
        &self.0.message
    }

    fn within(mut self, context: &str) -> Self {
        Arc::make_mut(&mut self.0).message.insert_str(0, &format!("{context}: "));
        self
    }

    fn reworded(mut self, reword: fn(&str) -> String) -> Self {
        Arc::make_mut(&mut self.0).message = reword(self.message());
        self
    }

    fn in_thread(mut self, thread: usize) -> Self {
        Arc::make_mut(&mut self.0).thread = Some(thread);
        self.within(&format!("in thread {thread}"))
    }

    fn with_others(mut self, others: Vec<Error>) -> Self {
        Arc::make_mut(&mut self.0).others.extend(others);
        self
    }

    fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0.identity, &other.0.identity)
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

pub fn io_error(verb: &str, path: &Path, error: std::io::Error) -> Error {
    error!(Io, "cannot {verb} {}: {error}", path.display()).caused_by(error)
}

pub fn callback_failed(error: Box<dyn std::error::Error + Send + Sync>) -> Error {
    error!(Callback, "the callback failed: {error}").caused_by(error)
}

/// Runs `code`, which messages call `what`, and turns its panic into an error of `kind`.
pub fn guarded<T>(kind: ErrorKind, what: fmt::Arguments, code: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(code)).unwrap_or_else(|payload| {
        let text =
            payload.downcast_ref::<&str>().copied().or(payload.downcast_ref::<String>().map(String::as_str));
        Err(Error::new(kind, format!("{what} panicked: {}", text.unwrap_or("its payload is not text"))))
    })
}
