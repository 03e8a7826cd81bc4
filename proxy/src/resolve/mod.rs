//! Resolves names as a program on the host would, by the host's settings as they are now.

mod name_servers;
mod nss;
mod resolver;
mod settings_file;

pub(crate) use name_servers::{Records, Search};
pub use nss::serve_as_resolver_helper;
pub(crate) use resolver::{Resolver, interface_addresses};
