//! Reads the XML of Maven's and NuGet's settings: elements, attributes, text and comments.

use std::ops::Range;

use common::text::place_in;

use super::lines::skip_space;
use super::nesting::Nesting;
use crate::keyfile::kind::Strictness;
use crate::keyfile::masker::{Escape, Masker, Quoting};

const ENTITIES: [(&str, &str); 5] =
    [("&lt;", "<"), ("&gt;", ">"), ("&quot;", "\""), ("&apos;", "'"), ("&amp;", "&")];

pub(super) fn read(masker: &mut Masker<'_>) -> Option<()> {
    let (text, mut nesting, mut at) = (masker.text, Nesting::new(), 0);
    while let Some(start) = skip_space(text, at) {
        let rest = &text[start..];
        let between = |open: &str, close: &str| {
            let inner = rest.strip_prefix(open)?;
            Some(place_in(text, &inner[..inner.find(close)?]))
        };
        at = if rest.starts_with("<!--") {
            let comment = between("<!--", "-->")?;
            report_comment(masker, comment.clone());
            comment.end + "-->".len()
        } else if rest.starts_with("<![CDATA[") {
            let data = between("<![CDATA[", "]]>")?;
            nesting.name("value");
            nesting.value(masker, data.clone(), &text[data.clone()], Quoting::Plain);
            data.end + "]]>".len()
        } else if rest.starts_with("<?") {
            between("<?", "?>")?.end + "?>".len()
        } else if rest.starts_with("</") {
            nesting.close()?;
            between("</", ">")?.end + 1
        } else if rest.starts_with('<') {
            read_start_tag(masker, &mut nesting, start + 1)?
        } else {
            let content = place_in(text, rest[..rest.find('<')?].trim_end());
            report(masker, &mut nesting, "value", content.clone());
            content.end
        };
    }
    nesting.is_at_top().then_some(())
}

/// Reads from after the `<`, and returns where the tag ends.
fn read_start_tag(masker: &mut Masker<'_>, nesting: &mut Nesting, start: usize) -> Option<usize> {
    let text = masker.text;
    let mut at = start + text[start..].find(|c: char| c.is_whitespace() || "/>".contains(c))?;
    // A document type could define entities that hold keys.
    nesting.name(Some(&text[start..at]).filter(|name| !name.starts_with('!'))?);
    nesting.open()?;
    loop {
        let rest = text[at..].trim_start();
        if let Some(after) = rest.strip_prefix("/>") {
            return nesting.close().map(|()| text.len() - after.len());
        } else if let Some(after) = rest.strip_prefix('>') {
            return Some(text.len() - after.len());
        }
        let (name, quoted) = rest.split_once('=').filter(|(name, _)| !name.contains(['<', '>']))?;
        let quoted = quoted.trim_start();
        let quote = quoted.chars().next().filter(|c| "\"'".contains(*c))?;
        let value = place_in(text, quoted[1..].split_once(quote)?.0);
        at = value.end + 1;
        report(masker, nesting, name.trim_end(), value);
    }
}

fn report(masker: &mut Masker<'_>, nesting: &mut Nesting, name: &str, range: Range<usize>) {
    let written = masker.text[range.clone()].to_owned();
    let value = ENTITIES.iter().fold(written, |value, (entity, sign)| value.replace(entity, sign));
    nesting.name(name);
    nesting.value(masker, range, &value, Quoting::Escaped(Escape::Xml));
}

/// A comment often holds elements that are switched off, such as `<password>…</password>`.
fn report_comment(masker: &mut Masker<'_>, range: Range<usize>) {
    let (text, mut nesting) = (masker.text, Nesting::new());
    for part in text[range].split('<') {
        let (tag, content) = part.split_once('>').unwrap_or((part, ""));
        let (name, value) = match (tag.split('"').nth(1), tag.split_once("value=\"")) {
            (Some(key), Some((before, rest))) => {
                masker.other_text("", place_in(text, before), Strictness::Tokens);
                (key, rest.rsplit_once('"').map_or(rest, |(value, _)| value))
            }
            _ => {
                masker.comment(place_in(text, tag));
                (tag.strip_prefix('/').map_or(tag, |_| ""), content.trim())
            }
        };
        if !value.is_empty() {
            report(masker, &mut nesting, name, place_in(text, value));
        }
        if !content.trim().is_empty() && value != content.trim() {
            masker.comment(place_in(text, content));
        }
    }
}
