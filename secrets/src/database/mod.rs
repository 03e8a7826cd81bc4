//! A secret that is the URL of a database. Its password is the value, and the rest says where that goes.

mod engine;
mod options;
mod url;

pub use engine::Engine;
pub use options::{TlsMode, TlsOptions};
pub use url::Database;
