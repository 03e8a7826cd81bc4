//! The masks that a sandbox needs at some moment.

use std::collections::BTreeMap;

use launcher::MaskMount;

/// Covers, each with its reason.
pub type Masks = BTreeMap<MaskMount, &'static str>;
