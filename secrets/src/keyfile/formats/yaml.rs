//! Reads YAML.

use std::ops::Range;

use common::text::place_in;
use granit_parser::{Event, Parser, ScalarStyle};

use super::lines::line_end;
use super::nesting::Nesting;
use crate::keyfile::masker::{Masker, Quoting};

/// What an open collection takes next.
#[derive(Clone, Copy, PartialEq)]
enum Next {
    Name,
    Value,
    Item,
}

pub(super) fn read(masker: &mut Masker<'_>) -> Option<()> {
    let text = masker.text;
    let (mut nesting, mut open, mut read_until) = (Nesting::new(), Vec::new(), 0);
    for event in Parser::new_from_str(text) {
        let (event, span) = event.ok()?;
        let next = open.last().copied();
        if event.is_node()
            && let Some(last @ (Next::Name | Next::Value)) = open.last_mut()
        {
            *last = if *last == Next::Name { Next::Value } else { Next::Name };
        }
        match event {
            Event::MappingStart { .. } => {
                nesting.open()?;
                open.push(Next::Name);
            }
            Event::SequenceStart { .. } => {
                nesting.open()?;
                open.push(Next::Item);
            }
            Event::MappingEnd { .. } | Event::SequenceEnd { .. } => {
                nesting.close()?;
                open.pop();
            }
            Event::Scalar { value, style, .. } => {
                let written = text.get(span.byte_range()?)?.trim();
                if written.is_empty() || value.is_empty() {
                    continue;
                }
                let mut range = place_in(text, written);
                let is_quoted = matches!(
                    style,
                    ScalarStyle::SingleQuoted { .. } | ScalarStyle::DoubleQuoted { .. }
                );
                if is_quoted {
                    range = range.start + 1..range.start + written.rfind(['"', '\''])?;
                }
                report_comments(masker, read_until..range.start)?;
                read_until = range.end;
                let is_keyword = !is_quoted && ["true", "false", "null", "~"].contains(&written);
                match next {
                    Some(Next::Name) => nesting.name_at(masker, &value, range),
                    Some(_) if is_keyword => {}
                    Some(_) => nesting.value(masker, range, value.trim_end(), Quoting::Plain),
                    // A text that is not a map or a list may be a bare key.
                    None => return None,
                }
            }
            _ => {}
        }
    }
    report_comments(masker, read_until..text.len())
}

/// Between two scalars, each `#` starts a comment.
fn report_comments(masker: &mut Masker<'_>, Range { mut start, end }: Range<usize>) -> Option<()> {
    while let Some(len) = masker.text.get(start..end)?.find('#') {
        let comment = start + len..line_end(&masker.text[..end], start + len);
        start = comment.end;
        masker.comment(comment);
    }
    Some(())
}
