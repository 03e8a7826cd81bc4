//! Keys that a person gives on a page.
