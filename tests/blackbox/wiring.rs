//! The presets tell agents of the MCP connections.
