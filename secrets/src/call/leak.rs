//! Refuses a request that carries a real value to a host that is not that value's own.
//!
//! The command is given no value, but may come across one, as in a log or in git's history. This stops
//! an agent that passes it on. It cannot stop a program that disguises the value first.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use http::request::Parts;
use netpolicy::Target;

use super::head::any_text;
use super::state::Call;
use crate::vault::{KnownValue, KnownValues};
use crate::websocket::{FrameCodec, Sender};
use crate::{MaskedKey, Name, Value, Vault};

/// The most that is kept of a stream, to find a value that spans two chunks.
const MAX_TAIL_BYTES: usize = 16 << 10;

/// Why a request with a real value in it is blocked.
#[derive(Clone, Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum LeakRefusal {
    #[error("the request holds the real value of {0}, and this is not one of that secret's hosts")]
    Secret(Name),
    #[error("the request holds the real value of {key}, which is masked; {step}", key = .0, step = way_to_show(.0))]
    Masked(Arc<MaskedKey>),
}

/// The smallest change to the policy that shows a masked value.
fn way_to_show(key: &MaskedKey) -> String {
    match key.variable() {
        Some(name) => {
            format!("if it is no secret, add pass = [\"{name}\"] under [env] in the policy")
        }
        None => "if that file holds no secret, list it in unhide under [filesystem]".into(),
    }
}

/// Searches one request, and the WebSocket that may follow it.
///
/// It holds nothing back. If it held back the start of a value, a host could tell the command how much
/// of a guess was right. So only the chunk that completes a value is refused.
pub struct LeakCheck {
    vault: Arc<Vault>,
    known: Arc<KnownValues>,
    target: Target,
    /// The end of the stream so far.
    tail: Vec<u8>,
    /// `None` once a frame could not be read, as when the WebSocket is compressed.
    frames: Option<FrameCodec>,
}

impl Call {
    /// Returns the check for this request, or `None` if every known value may go to its host.
    pub fn leak_check(&self) -> Option<LeakCheck> {
        let (known, target) = (self.vault.known_values()?, self.request.target.as_ref()?);
        let host = self.host_secrets();
        let is_for_host = |value: &KnownValue| matches!(value, KnownValue::Secret { is_withheld: false, index, .. } if host.indices.binary_search(index).is_ok());
        (!known.values.iter().all(is_for_host)).then(|| LeakCheck {
            vault: self.vault.clone(),
            known,
            target: target.clone(),
            tail: Vec::new(),
            frames: Some(FrameCodec::new(Sender::Client)),
        })
    }
}

impl LeakCheck {
    /// Checks the URL and the headers, before any placeholder is swapped.
    pub fn check_head(&self, head: &Parts) -> Result<(), LeakRefusal> {
        any_text(head, |text| self.check(text).err()).map_or(Ok(()), Err)
    }

    /// Checks a complete text.
    pub fn check(&self, text: &[u8]) -> Result<(), LeakRefusal> {
        let mut found = self.known.finder.find_all(text);
        found.find_map(|found| self.refusal(&self.known.values[found.tag])).map_or(Ok(()), Err)
    }

    /// Checks a body's next chunk. Call it before that chunk is sent.
    pub fn push(&mut self, chunk: &[u8]) -> Result<(), LeakRefusal> {
        let kept_len = self.known.finder.max_match_len().min(MAX_TAIL_BYTES);
        self.tail.extend(&chunk[..chunk.len().min(kept_len)]);
        self.check(&self.tail)?;
        if chunk.len() > kept_len {
            self.check(chunk)?;
            self.tail.clear();
            self.tail.extend(&chunk[chunk.len() - kept_len..]);
        }
        self.tail.drain(..self.tail.len().saturating_sub(kept_len));
        Ok(())
    }

    /// Checks the next bytes from a WebSocket's client. Call it before they are sent.
    pub fn push_frames(&mut self, bytes: &[u8]) -> Result<(), LeakRefusal> {
        let Some(mut frames) = self.frames.take() else { return Ok(()) };
        frames.feed(bytes);
        loop {
            match frames.read() {
                Ok(Some(piece)) if piece.is_control() => self.check(&piece.payload)?,
                Ok(Some(piece)) => self.push(&piece.payload)?,
                Ok(None) => break self.frames = Some(frames),
                Err(_) => break,
            }
        }
        Ok(())
    }

    fn refusal(&self, found: &KnownValue) -> Option<LeakRefusal> {
        let (value, refusal) = match found {
            KnownValue::Masked(masked) if masked.is_visible.load(Ordering::Relaxed) => return None,
            KnownValue::Masked(masked) => (&masked.value, LeakRefusal::Masked(masked.key.clone())),
            KnownValue::Secret { is_withheld, index, value } => {
                let vault = self.vault.and_withheld().nth(usize::from(*is_withheld))?;
                (value, LeakRefusal::Secret(vault.secrets[*index].spec.name.clone()))
            }
        };
        (!self.may_go_to_host(value)).then_some(refusal)
    }

    /// Several secrets can share a value, and each has its own hosts.
    fn may_go_to_host(&self, value: &Value) -> bool {
        let secrets = self.vault.and_withheld().flat_map(Vault::live).map(|(_, secret)| secret);
        let mut of_host = secrets.filter(|secret| secret.spec.is_for(&self.target));
        of_host
            .any(|secret| secret.values().iter().any(|own| own.expose().contains(value.expose())))
    }
}
