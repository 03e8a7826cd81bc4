//! Carries bytes between two sockets without interpreting them.

mod copy;
mod tunnel;

pub(crate) use copy::{Traffic, copy};
pub(crate) use tunnel::{Greeting, Tunnel};
