//! Checks a request as its client made it, and rewrites it into the request that the host gets.

use bytes::Bytes;
use http::request::Parts;

use super::refusal::Refusal;
use super::state::Call;
use super::write_back::Strictness;
use crate::sigv4::is_signed_in_chunks;

/// How much of a request's body must be read before the head can be sent.
#[derive(Clone, Copy, PartialEq)]
pub enum BodyNeed {
    /// None of it.
    Nothing,
    /// All of it if it is short, so that nothing has been sent if the write-back check refuses it.
    WholeIfShort,
    /// All of it if possible, because it may be an upload of scrubbed content. A server that
    /// does not check lengths would store the start of a body that is cut off.
    WholeToCheck,
    /// All of it if possible, because swapping may change its length, which the head gives.
    WholeToResize,
    /// All of it if it is short, even if its length is not known, because it may ask for tokens.
    TokenRequest,
    /// All of it, because its hash is part of an AWS signature.
    Whole,
    /// None of it, but it is signed in chunks of up to 1 MB, and each chunk is held in memory
    /// whole.
    Chunks,
}

impl Call {
    /// Says how much of the body to read before [`Call::check_credentials`].
    pub fn body_need(&self, head: &Parts) -> BodyNeed {
        if let Some(signed) = self.signature_to_replace(head) {
            match signed.declared_payload(head) {
                None => return BodyNeed::Whole,
                Some(payload) if is_signed_in_chunks(&payload) => return BodyNeed::Chunks,
                Some(_) => {}
            }
        }
        let is_token_request = self.may_be_token_request(head);
        let has_length = head.headers.contains_key(http::header::CONTENT_LENGTH);
        if self.body_syntax(head).is_some() && (has_length || !is_token_request) {
            return BodyNeed::WholeToResize;
        }
        match self.write_back_strictness() {
            Some(Strictness::Anywhere) => BodyNeed::WholeToCheck,
            _ if is_token_request => BodyNeed::TokenRequest,
            None => BodyNeed::Nothing,
            Some(_) => BodyNeed::WholeIfShort,
        }
    }

    /// Finds out whether a placeholder has signed the request, and refuses a foreign credential on
    /// an exclusive host. The request must still be as its client made it. `authority` is its
    /// `Host`, and `body` is given if it was read whole.
    pub fn check_credentials(
        &mut self,
        head: &Parts,
        authority: &str,
        body: Option<&[u8]>,
    ) -> Result<(), Refusal> {
        self.identify_signer(head, authority, body)?;
        self.note_token_request(head, body);
        self.refuse_misdirected_token(head)?;
        if self.is_exclusive() {
            self.check_exclusive(head)?;
        }
        Ok(())
    }

    /// Swaps the request's placeholders and signs it again. `body` is given if it was read whole.
    ///
    /// A secret that has not been acquired is noted as wanted, and its placeholder becomes the
    /// marker `[secret:NAME]`. After a refusal the request may hold values, and must be dropped.
    pub fn rewrite(
        &mut self,
        head: &mut Parts,
        authority: &str,
        body: &mut Option<Bytes>,
    ) -> Result<(), Refusal> {
        self.derived.clear();
        if let Some(body) = body {
            self.swap_token_fields(head, body);
            self.swap_body(head, body)?;
        }
        self.swap_headers(&mut head.headers)?;
        self.swap_uri(&mut head.uri)?;
        // Signing comes last, because the signature covers what the swaps have written.
        Ok(self.sign(head, authority)?)
    }
}
