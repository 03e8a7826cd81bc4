//! The stages of a [`Sandbox`](crate::Sandbox), in the order that it passes through them.

/// The namespaces and their pid 1 exist.
pub enum Created {}

/// Pid 1 has been told to set up the network.
pub enum Networked {}

/// Pid 1 has been told to build the root directory.
pub enum Mounted {}

/// Pid 1 has been told which paths to mask.
pub enum Masked {}

/// Every layer is in force, and the command has not started.
pub enum Confined {}

/// The command has started.
pub enum Running {}
