//! Signs a call's request again for AWS, if one of its host's placeholders has signed it.

use http::request::Parts;

use super::state::Call;
use crate::Place;
use crate::sigv4::{SignatureFault, SignedRequest, Signer, SigningRefusal, version_2_key_id};

impl Call {
    /// Returns the request's AWS signature, if the host has a secret that may sign.
    pub(super) fn signature_to_replace(&self, head: &Parts) -> Option<SignedRequest> {
        if self.swaps_in(&Place::SigV4) { SignedRequest::parse(head) } else { None }
    }

    /// Sets `self.signer` if a placeholder has signed the request. A request that was signed with
    /// some other key is left alone.
    pub(super) fn identify_signer(
        &mut self,
        head: &Parts,
        authority: &str,
        body: Option<&[u8]>,
    ) -> Result<(), SigningRefusal> {
        if version_2_key_id(head).is_some_and(|id| self.starts_with_placeholder_of_host(&id)) {
            return Err(SignatureFault::Version2.into());
        }
        if !self.host_has_secrets() {
            return Ok(());
        }
        let Some(signed) = SignedRequest::parse(head) else { return Ok(()) };
        let placeholders = self
            .secrets_of_host()
            .filter(|(index, _)| self.may_swap(*index, &Place::SigV4))
            .map(|(index, secret)| (index, secret.placeholder.as_str()));
        match Signer::identify(&signed, head, authority, body, placeholders)? {
            Some(signer) => {
                // Before the check, so that a refusal is logged with the secret's name.
                self.want(signer.secret, &Place::SigV4);
                signer.check(&signed)?;
                self.signer = Some(signer);
                Ok(())
            }
            None if self.starts_with_placeholder_of_host(&signed.key_id) => {
                Err(Signer::why_unidentified(&signed).into())
            }
            None => Ok(()),
        }
    }

    /// Replaces the signature with a real one, or with a marker if the secret is not acquired yet.
    pub(super) fn sign(&mut self, head: &mut Parts, authority: &str) -> Result<(), SigningRefusal> {
        let Some(signer) = &mut self.signer else { return Ok(()) };
        match self.acquired.get(&signer.secret) {
            Some(value) => self.derived.push(signer.sign(head, authority, value)?),
            None => signer.mark(head, &self.vault.secrets[signer.secret].spec.name)?,
        }
        Ok(())
    }

    fn starts_with_placeholder_of_host(&self, text: &str) -> bool {
        let found = self.placeholders.find_at_start(text.as_bytes());
        found.is_some_and(|found| self.secrets_of_host().any(|(index, _)| index == found.tag))
    }
}
