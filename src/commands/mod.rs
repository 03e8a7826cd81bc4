//! The commands besides `run`.

pub mod allow;
pub mod lens;
pub mod policy;
mod runs;
pub mod secret;
mod show;
mod test;
