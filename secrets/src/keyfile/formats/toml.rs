//! Reads TOML.

use std::borrow::Cow;

use toml_parser::decoder::ScalarKind;
use toml_parser::parser::{Event, EventKind, RecursionGuard, parse_document};
use toml_parser::{ParseError, Source};

use super::nesting::{MAX_DEPTH, Nesting};
use crate::keyfile::masker::{Masker, Quoting};

pub(super) fn read(masker: &mut Masker<'_>) -> Option<()> {
    let source = Source::new(masker.text);
    let (mut events, mut error) = (Vec::<Event>::new(), None::<ParseError>);
    let mut guard = RecursionGuard::new(&mut events, MAX_DEPTH as u32);
    parse_document(&source.lex().into_vec(), &mut guard, &mut error);
    let mut nesting = Nesting::new();
    for event in events {
        let (start, end) = (event.span().start(), event.span().end());
        let mut decoded = Cow::Borrowed("");
        match event.kind() {
            _ if error.is_some() => return None,
            EventKind::Comment => masker.comment(start..end),
            EventKind::StdTableOpen | EventKind::ArrayTableOpen => nesting = Nesting::new(),
            EventKind::StdTableClose
            | EventKind::ArrayTableClose
            | EventKind::InlineTableOpen
            | EventKind::ArrayOpen => nesting.open()?,
            EventKind::InlineTableClose | EventKind::ArrayClose => nesting.close()?,
            EventKind::SimpleKey => {
                source.get(event)?.decode_key(&mut decoded, &mut error);
                nesting.name(&decoded);
            }
            EventKind::Scalar => match source.get(event)?.decode_scalar(&mut decoded, &mut error) {
                _ if error.is_some() => return None,
                ScalarKind::String => {
                    let is_long =
                        ["\"\"\"", "'''"].iter().any(|q| masker.text[start..end].starts_with(q));
                    let quotes = if is_long { 3 } else { 1 };
                    nesting.value(masker, start + quotes..end - quotes, &decoded, Quoting::Plain);
                }
                ScalarKind::Integer(_) => {
                    nesting.value(masker, start..end, &decoded, Quoting::Number)
                }
                _ => {}
            },
            _ => {}
        }
    }
    error.is_none().then_some(())
}
