//! Reads JSON, with the comments and trailing commas that many tools allow.

use jsonc_parser::tokens::Token;
use jsonc_parser::{Scanner, ScannerOptions};

use super::nesting::Nesting;
use crate::keyfile::masker::{Escape, Masker, Quoting};

pub(super) fn read(masker: &mut Masker<'_>, mut nesting: Nesting) -> Option<()> {
    let mut scanner = Scanner::new(masker.text, &ScannerOptions::default());

    // For each open bracket, whether it is a map's.
    let (mut maps, mut expects_name) = (Vec::new(), false);
    while let Some(token) = scanner.scan().ok()? {
        let (start, end) = (scanner.token_start(), scanner.token_end());
        match token {
            Token::CommentLine(_) => masker.comment(start + 2..end),
            Token::CommentBlock(_) => masker.comment(start + 2..end - 2),
            Token::OpenBrace | Token::OpenBracket => {
                nesting.open()?;
                expects_name = token == Token::OpenBrace;
                maps.push(expects_name);
            }
            Token::CloseBrace | Token::CloseBracket => {
                maps.pop().filter(|is_map| *is_map == (token == Token::CloseBrace))?;
                nesting.close()?;
                expects_name = false;
            }
            _ if maps.is_empty() => return None,
            Token::Comma => expects_name = maps.last() == Some(&true),
            Token::String(name) if expects_name => {
                nesting.name_at(masker, &name, start + 1..end - 1);
                expects_name = false;
            }
            Token::Word(name) if expects_name => {
                nesting.name(name);
                expects_name = false;
            }
            Token::Word(_) => return None,
            Token::String(value) => {
                let is_double = masker.text[start..].starts_with('"');
                let quoting =
                    if is_double { Quoting::Escaped(Escape::Json) } else { Quoting::Plain };
                nesting.value(masker, start + 1..end - 1, &value, quoting);
            }
            Token::Number(value) => nesting.value(masker, start..end, value, Quoting::Number),
            Token::Colon | Token::Boolean(_) | Token::Null => {}
        }
    }
    maps.is_empty().then_some(())
}
