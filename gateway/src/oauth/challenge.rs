//! Reads the response with which a server asks for a login.

use http::header::WWW_AUTHENTICATE;
use http::{HeaderMap, StatusCode};
use http_auth::ChallengeParser;

#[derive(Default)]
pub struct Challenge {
    /// The URL of the server's protected resource metadata.
    pub metadata: Option<String>,
    pub scope: Option<String>,
    /// True if the token is valid, and is not good for this request.
    pub wants_more_scope: bool,
}

impl Challenge {
    /// Returns `None` if no login would help.
    pub fn of(status: StatusCode, headers: &HeaderMap) -> Option<Self> {
        let texts = headers.get_all(WWW_AUTHENTICATE).iter().flat_map(|value| value.to_str());
        let mut challenges =
            texts.flat_map(|text| ChallengeParser::new(text).map_while(Result::ok));
        let bearer = challenges.find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"));
        let parameter = |wanted: &str| {
            let mut parameters = bearer.iter().flat_map(|challenge| &challenge.params);
            parameters
                .find(|(name, _)| name.eq_ignore_ascii_case(wanted))
                .map(|(_, value)| value.to_unescaped())
        };
        let wants_more_scope = status == StatusCode::FORBIDDEN
            && parameter("error").is_some_and(|error| error == "insufficient_scope");
        (status == StatusCode::UNAUTHORIZED || wants_more_scope).then(|| Self {
            metadata: parameter("resource_metadata"),
            scope: parameter("scope"),
            wants_more_scope,
        })
    }
}
