//! Finds known texts, the *needles*, in bytes, however each of their characters is escaped.
//!
//! Encoders disagree on which characters to escape, so no list of whole spellings is complete. Each
//! character is matched separately instead: as itself, or as `%2F`, `\u002f`, `\/` or `&#47;`.
//!
//! [`Finder`] searches one text, and [`StreamSearch`] a text that arrives in chunks.

mod escapes;
mod finder;
mod needle;
mod prefilter;
mod stream;

pub(crate) use escapes::{unescape, xml_entity};
pub(crate) use finder::{Finder, Match};
pub(crate) use needle::{Encoding, Needle};
pub(crate) use stream::{HoldBack, Part, Scanned, StreamSearch};
