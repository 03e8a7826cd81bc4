//! The masks that a sandbox needs at some moment.

use std::collections::BTreeMap;

use launcher::Cover;

/// Covers, each with its reason.
pub type Found = BTreeMap<Cover, &'static str>;
