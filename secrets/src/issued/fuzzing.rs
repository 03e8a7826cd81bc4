//! What the target in `fuzz/` calls in place of a store.

use super::audience;
use super::fields::Document;
use super::jwt::Jwt;
use super::shape::{self, Expectation};

/// Returns the tokens in `body`, and the body with `replacement` for each.
pub fn replace_tokens(
    body: &[u8],
    is_token_request: bool,
    replacement: &str,
) -> Option<(Vec<String>, Vec<u8>)> {
    let document = Document::parse(body)?;
    let found = shape::find_tokens(&document, Expectation { is_token_request, key_field: None });
    let tokens = Vec::from_iter(found.iter().map(|token| token.field.value.to_string()));
    shape::account(&document);
    for jwt in tokens.iter().filter_map(|token| Jwt::parse(token)) {
        audience::named_hosts(&document, Some(&jwt));
        jwt.lookalike(&[]).ok()?;
    }
    let rewritten = document.rewrite(|field| tokens.contains(&field.value).then_some(replacement));
    Some((tokens, rewritten))
}
