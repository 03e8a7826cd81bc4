//! Calls of tools in Lens.
