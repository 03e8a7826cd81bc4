//! Finding and replacing the tokens in a response.
//!
//! Input: whether the request had a grant, where to split the body, and the body.

use secrets::fuzzing::replace_tokens;
use secrets::{Sniffed, Sniffer};
use serde_json::Value;

use crate::input::Input;

/// It has what each of the formats must escape.
const LOOKALIKE: &str = "look+alike/\"&<1>";

pub fn check(data: &[u8]) -> Option<()> {
    let mut input = Input(data);
    let ([has_grant, ..], cuts, body) = (input.flags(), input.cuts(), input.0);
    let (mut sniffer, mut length) = (Sniffer::default(), 0);
    let mut verdicts = cuts.pieces(body).map(|piece| {
        length += piece.len();
        sniffer.sniff(&body[..length])
    });
    let verdict = verdicts.find(|verdict| *verdict != Sniffed::Incomplete);

    let (tokens, rewritten) = replace_tokens(body, has_grant, LOOKALIKE)?;
    if tokens.is_empty() {
        assert_eq!(rewritten, body);
    }
    let (left, _) = replace_tokens(&rewritten, true, "").expect("it is still a document");
    assert!(
        left.iter().all(|token| token == LOOKALIKE || !tokens.contains(token)),
        "a token is left"
    );
    if let Ok(Value::Object(before)) = serde_json::from_slice(body) {
        assert_eq!(verdict, Some(Sniffed::Complete), "in pieces");
        let after: Value = serde_json::from_slice(&rewritten).expect("it is still JSON");
        for (name, value) in before.iter().filter(|(_, value)| !value.is_object()) {
            let is_token =
                value.as_str().is_some_and(|text| tokens.iter().any(|token| token == text));
            assert_eq!(after[name], if is_token { LOOKALIKE.into() } else { value.clone() });
        }
        if let Some(token) = before
            .get("access_token")
            .and_then(Value::as_str)
            .filter(|text| has_grant && text.len() >= 8)
        {
            assert!(tokens.iter().any(|found| found == token), "the token is missed");
        }
    }
    Some(())
}
