//! The commands besides `run`.

pub mod allow;
pub mod lens;
pub mod policy;
mod runs;
mod show;
mod test;
