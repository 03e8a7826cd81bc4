//! Keeps secrets between runs, in one directory: an SQLite database, and the key that encrypts the
//! values in it. Start with [`Store`].
//!
//! A name means at most one secret in each project, and at most one for all projects. A project's
//! own secret wins over the secret for all.
//!
//! The tables, the JSON in them and the files' names are released formats. To change one, add a
//! migration in `schema.rs`.

mod cipher;
mod database;
mod entry;
mod error;
mod fingerprint;
mod history;
mod projects;
mod records;
mod schema;
mod tokens;

pub use database::{Durability, Store};
pub use entry::{Entry, Excess, OutOfScope};
pub use error::{Damage, Error, StoreFile};
pub use fingerprint::Fingerprint;
pub use history::Attempt;
pub use projects::Projects;
pub use records::StoredSecret;
pub(crate) use tokens::token_version;
